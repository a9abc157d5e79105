/* An allocator inside the executable, which has to be patched. On Arm, its entries begin with each kind of instruction
   that cannot simply be copied. */
#include <stddef.h>
#include <string.h>

static char arena[16 << 20];
__attribute__((visibility("hidden"))) size_t used;

__attribute__((noipa)) static void *carve(size_t alignment, size_t size) {
    size_t start = ((size_t)arena + used + sizeof(size_t) + alignment - 1) & -alignment;
    used = start + size - (size_t)arena;
    ((size_t *)start)[-1] = size;
    return (void *)start;
}

__attribute__((used)) static void *take(size_t size, const size_t *must_be_used) {
    return must_be_used == &used ? carve(16, size) : NULL;
}

__attribute__((used)) static void *take_zeroed(size_t count, size_t size) { return carve(16, count * size); }

__attribute__((used)) static void give(void *block) { *(volatile char *)block; }

__attribute__((used)) static void *resize(void *block, size_t size) {
    size_t old = block ? ((size_t *)block)[-1] : 0;
    return memcpy(carve(16, size), block, old < size ? old : size);
}

void *aligned_alloc(size_t alignment, size_t size) { return carve(alignment, size); }
void *memalign(size_t alignment, size_t size) { return carve(alignment, size); }
void *valloc(size_t size) { return carve(65536, size); }
int posix_memalign(void **place, size_t alignment, size_t size) { return *place = carve(alignment, size), 0; }

#ifdef __aarch64__
#define ENTRY(name, code) __asm__(".text\n.balign 4\n.globl " name "\n.type " name ", %function\n" name ":\n" code "\n.size " name ", . - " name)
ENTRY("malloc", "adrp x1, used; add x1, x1, :lo12:used; b take");
ENTRY("calloc", "b take_zeroed");
ENTRY("free", "cbz x0, 1f; b give; 1: ret");
ENTRY("realloc", "tbz x1, 63, 1f; mov x0, 0; ret; 1: b resize");
#else
void *malloc(size_t size) { return take(size, &used); }
void *calloc(size_t count, size_t size) { return take_zeroed(count, size); }
void *realloc(void *block, size_t size) { return resize(block, size); }
void free(void *block) {
    if (block) give(block);
}
#endif
