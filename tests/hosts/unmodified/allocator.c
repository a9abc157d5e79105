/* An allocator that, like jemalloc, serves C++ new without calling malloc. It hands out the C library's blocks. */
#include <stddef.h>

void *__libc_malloc(size_t size);

void *malloc(size_t size) { return __libc_malloc(size); }
void *operator_new(size_t size) __asm__("_Znwm");
void *operator_new(size_t size) { return __libc_malloc(size); }
