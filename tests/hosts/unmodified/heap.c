/* A program that knows nothing of Heapline: `heap SCENARIO [ARGUMENT]`. It checks what the C library promises.
 * What a test counts is allocated in functions of its own name. Build it with -O0 -fno-builtin. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define PAGE 4096
static volatile size_t huge = SIZE_MAX / 2;

static void *aligned(void *block, size_t alignment) {
    assert(block && (uintptr_t)block % alignment == 0);
    return block;
}

static void kept(void) {
    void *block;
    assert(malloc(1) && realloc(NULL, 2) && calloc(2, 2) && malloc(0));
    assert(posix_memalign(&block, 64, 8) == 0 && aligned(block, 64));
    aligned(aligned_alloc(16, 16), 16);
    aligned(memalign(256, 32), 256);
    aligned(valloc(64), PAGE);
    aligned(pvalloc(128), PAGE);
    assert(reallocarray(NULL, 16, 16) && realloc(malloc(7), 512));
}

static void refused(void) {
    void *block = malloc(1000), *none = NULL;
    errno = 0;
    assert(!calloc(huge, 4) && errno == ENOMEM);
    errno = 0;
    assert(!reallocarray(block, huge, 4) && errno == ENOMEM);
    errno = 0;
    assert(!realloc(block, huge) && errno == ENOMEM);
    assert(!malloc(huge) && posix_memalign(&none, 3, 8) == EINVAL && !none);
}

static void freed(void) {
    assert(!realloc(malloc(100), 0));
    free(NULL);
    for (int round = 0; round < 20000; round++) {
        errno = EDOM;
        free(malloc(10));
        assert(errno == EDOM);
    }
}

static char *map(void *at, size_t pages, int flags) {
    char *start = mmap(at, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    assert(start != MAP_FAILED);
    return start;
}

static char *holed(void) { return map(NULL, 100, 0); }
static void patched(char *at) { map(at, 3, MAP_FIXED); }
static void grown(char *start) { assert(mremap(start, 2 * PAGE, 40 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED); }

static void mappings(void) {
    char *start = holed();
    patched(start + 30 * PAGE);
    assert(!munmap(start, PAGE) && !munmap(start + 10 * PAGE, 5 * PAGE - 1) && !munmap(start + 90 * PAGE, 10 * PAGE));
    assert(munmap(start + 1, PAGE) == -1 && errno == EINVAL);
    grown(map(NULL, 2, 0));
    assert(!munmap(map(NULL, 7, 0), 7 * PAGE));
    FILE *file = fopen("/proc/self/exe", "r");
    assert(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fileno(file), 0) != MAP_FAILED);
    assert(mmap(start + 50 * PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fileno(file), 0) != MAP_FAILED);
}

static jmp_buf escape;

static void descend(int depth) {
    free(malloc(8));
    if (depth == 0) longjmp(escape, 1);
    descend(depth - 1);
}

static void after_jumps(void) { assert(malloc(777)); }

static void jumps(void) {
    for (volatile int round = 0; round < 1000; round++)
        if (!setjmp(escape)) descend(5);
    after_jumps();
}

static void *load_plugins(void *folder) {
    for (int index = 0; index < 70; index++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d.so", (char *)folder, index);
        void *plugin = dlopen(path, RTLD_NOW);
        assert(plugin);
        ((void (*)(void))dlsym(plugin, "use_thread_local"))();
        if (index % 7 == 0) dlclose(plugin);
    }
    return NULL;
}

/* Loads two libraries in turn at one address, and calls each often enough for its stack to become a known one. */
static void replace_plugins(char **paths) {
    void (*first)(void) = NULL;
    for (int round = 0; round < 5; round++) {
        void *plugin = dlopen(paths[round % 2], RTLD_NOW);
        void (*use)(void) = dlsym(plugin, "use_thread_local");
        if (!first) first = use;
        assert(use && use == first);
        for (int call = 0; call < 1000; call++) use();
        dlclose(plugin);
    }
}

static void spin(void) {
    while (clock() < CLOCKS_PER_SEC / 4)
        for (volatile int turn = 0; turn < 100000; turn++) {}
}

/* With sampling every 4 or 64 KiB: far below that, around it, and in a cycle whose length divides it. */
static void small(void) { assert(malloc(48)); }
static void large(void) { assert(malloc(50000)); }
static void giant(void) { assert(malloc(65536)); }
static void beat(void) { assert(malloc(4032)); }
static void offbeat(void) { assert(malloc(64)); }
static void resized(void) { assert(realloc(realloc(malloc(3000), 9000), 1000)); }
static void churned(void) { free(malloc(2000)); }

static void repeat(int times, void (*first)(void), void (*second)(void)) {
    while (times--) first(), second();
}

int main(int argc, char **argv) {
    assert(argc > 1);
    if (!strcmp(argv[1], "family")) kept(), refused(), freed();
    if (!strcmp(argv[1], "mappings")) mappings();
    if (!strcmp(argv[1], "jumps")) jumps();
    if (!strcmp(argv[1], "replaced")) replace_plugins(argv + 2);
    if (!strcmp(argv[1], "spin")) spin();
    if (!strcmp(argv[1], "plugins")) {
        pthread_t thread;
        assert(!pthread_create(&thread, NULL, load_plugins, argv[2]) && !pthread_join(thread, NULL));
        load_plugins(argv[2]);
    }
    if (!strcmp(argv[1], "patterns")) {
        repeat(500000, small, small);
        repeat(1000, large, giant);
        repeat(100000, beat, offbeat);
        repeat(50000, resized, churned);
    }
}
