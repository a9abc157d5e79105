/* A dlsym that allocates, as glibc's did before 2.34. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *block = calloc(1, 32);
    if (!block) write(1, "!", 1);
    free(block);
    return real(handle, name);
}
