// Calls each entry of an allocator, and prints how many blocks that was and how many bytes stay. Build it with -O0.
// JEMALLOC, TCMALLOC or MIMALLOC adds that allocator's own calls, and PREFIXED uses jemalloc beside glibc.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <malloc.h>
#include <new>
#include <pthread.h>

using Size = std::size_t;
static thread_local Size blocks, bytes;

static void *made(void *block) { return blocks++, block ? block : (abort(), block); }
static void kept(Size size, void *block) { made(block), bytes += size; }

#ifdef PREFIXED
#define JE(name) _rjem_##name
#else
#define JE(name) name
#endif

extern "C" {
void *_rjem_malloc(Size), *JE(mallocx)(Size, int), *JE(rallocx)(void *, Size, int);
void _rjem_free(void *), JE(dallocx)(void *, int), JE(sdallocx)(void *, Size, int);
Size JE(xallocx)(void *, Size, Size, int);
void *tc_malloc(Size), *tc_calloc(Size, Size), *tc_realloc(void *, Size), *tc_new(Size), *tc_memalign(Size, Size);
void tc_free(void *), tc_free_sized(void *, Size), tc_delete(void *);
void *mi_malloc(Size), *mi_zalloc(Size), *mi_calloc(Size, Size), *mi_realloc(void *, Size), *mi_new(Size);
void *mi_malloc_aligned(Size, Size), *mi_recalloc(void *, Size, Size), *mi_strdup(const char *), *mi_heap_new();
void *mi_heap_malloc(void *, Size), *mi_heap_realloc(void *, void *, Size), mi_free(void *), mi_heap_destroy(void *);
}

struct alignas(128) Wide {
    char bytes[256];
};

static void exercise([[maybe_unused]] void *heap) {
    void *block;
    for (Size size : {1, 8, 24, 100, 5000, 300000}) {
        kept(size, malloc(size));
        free(made(calloc(size, 3)));
        kept(size * 9, realloc(made(realloc(nullptr, size)), size * 9));
        kept(size * 2, reallocarray(made(malloc(size)), size, 2));
        kept(size, posix_memalign(&block, 64, size) ? nullptr : block);
        free(made(aligned_alloc(32, size * 32)));
        free(made(memalign(4096, size)));
        kept(size, new char[size]);
        delete[] (char *)made(new (std::nothrow) char[size]);
        ::operator delete(made(::operator new(size)), size);
#ifdef JEMALLOC
        kept(size, JE(mallocx)(size, 0));
        JE(sdallocx)(made(JE(mallocx)(size, 0)), size, 0);
        JE(dallocx)(made(JE(rallocx)(made(JE(mallocx)(size, 0)), size * 5, 0)), 0);
        kept(size, JE(xallocx)(block = made(JE(mallocx)(size + 1, 0)), size, 0, 0) >= size ? block : nullptr);
#ifdef PREFIXED
        kept(size, _rjem_malloc(size));
        _rjem_free(made(_rjem_mallocx(size, 0)));
#else
        sdallocx(made(malloc(size)), size, 0);
#endif
#endif
#ifdef TCMALLOC
        kept(size * 2, tc_realloc(made(tc_malloc(size)), size * 2));
        tc_free(made(malloc(size)));
        free(made(tc_calloc(2, size)));
        tc_free_sized(made(tc_malloc(size)), size);
        tc_delete(made(tc_new(size)));
        kept(size, tc_memalign(256, size));
#endif
#ifdef MIMALLOC
        kept(size * 4, mi_realloc(made(mi_malloc(size)), size * 4));
        kept(size * 6, mi_recalloc(made(mi_calloc(2, size)), 6, size));
        mi_free(made(malloc(size)));
        free(made(mi_zalloc(size)));
        kept(size, mi_malloc_aligned(size, 512));
        mi_free(made(mi_new(size)));
        kept(4, mi_strdup("abc"));
        kept(size * 3, mi_heap_realloc(heap, made(mi_heap_malloc(heap, size)), size * 3));
#endif
    }
    kept(6, strdup("hello"));
    kept(sizeof(Wide), new Wide);
    delete (Wide *)made(new Wide);
}

static void *begin(void *) {
#ifdef MIMALLOC
    exercise(mi_heap_new());
#else
    exercise(nullptr);
#endif
    return nullptr;
}

int main(int, char **arguments) {
    // A `new` that throws must leave the thread recording.
    try {
        volatile Size huge = Size(-1) / 4;
        if (!strcmp(arguments[1], "throw") && new char[huge]) abort();
    } catch (const std::bad_alloc &) {
    }
#ifdef MIMALLOC
    if (!strcmp(arguments[1], "destroy")) mi_heap_destroy(mi_heap_new());
#endif
    if (!strcmp(arguments[1], "wait")) puts("ready"), fflush(stdout), getchar();
    pthread_t thread;
    pthread_create(&thread, nullptr, begin, nullptr);
    pthread_join(thread, nullptr);
    begin(nullptr);
    printf("%zu %zu\n", 2 * blocks, 2 * bytes);
}
