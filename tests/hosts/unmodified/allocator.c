/* An allocator that, like jemalloc, serves C++ new without calling malloc. It hands out the next one's blocks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

static void *pass_on(size_t size) {
    static void *(*next)(size_t);
    return (next = next ? next : dlsym(RTLD_NEXT, "malloc"))(size);
}

void *malloc(size_t size) { return pass_on(size); }
void *operator_new(size_t size) __asm__("_Znwm");
void *operator_new(size_t size) { return pass_on(size); }
