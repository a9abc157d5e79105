/* An allocator that a signal handler may interrupt anywhere, as a shared library. It never uses an address again. */
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

static _Alignas(16) char arena[1 << 30];
static atomic_size_t used;

void *malloc(size_t size) { return arena + atomic_fetch_add(&used, (size | 15) + 1); }
void *calloc(size_t count, size_t size) { return arena + atomic_fetch_add(&used, (count * size | 15) + 1); }
void free(void *block) {}

void *realloc(void *block, size_t size) {
    void *moved = arena + atomic_fetch_add(&used, (size | 15) + 1);
    return block ? memmove(moved, block, size) : moved;
}
