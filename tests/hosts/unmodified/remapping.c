/* An allocator whose realloc maps memory, as jemalloc's may, and is slow. Meanwhile the old address is the next
 * thread's that asks for 1111 bytes. */
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_realloc(void *, size_t);

static void *_Atomic released;

void *malloc(size_t size) {
    if (size != 1111) return __libc_malloc(size);
    while (!released) usleep(100);
    return released;
}

void *realloc(void *block, size_t size) {
    if (size != 12345) return __libc_realloc(block, size);
    void *moved = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    released = block;
    usleep(200000);
    return moved;
}
