/* Records one block in each of more pools than a run may have. It finds the function in the preloaded library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

int main(void) {
    void (*pool_alloc)(const char *, uint64_t, uint64_t, const char *) = dlsym(RTLD_DEFAULT, "heapline_pool_alloc");
    for (int pool = 0; pool < 1500; pool++) {
        char name[32];
        snprintf(name, sizeof name, "level %d", pool);
        pool_alloc(name, pool, 10, NULL);
    }
}
