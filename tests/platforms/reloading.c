/* Allocates through a library and through code of no file, while other threads load and unload libraries. Its arguments
   are the build of `plugin.c`, a library that cannot be loaded, and two that can. It prints how often it has done each. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define OWN __attribute__((noipa)) static

enum { LOADS = 600, THREADS = 2, LARGE = 2 };

/* Sets up a frame, and calls its argument. */
#ifdef __aarch64__
static const unsigned compiled[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
static const unsigned char compiled[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif

static const char *unloadable;
static _Atomic int finished;
static void *volatile block;

OWN void from_library(void) { block = realloc(block, 8); }

OWN void from_no_file(void) { block = realloc(block, 9); }

/* musl frees the record of a library only if it fails to load. */
OWN void *reload(void *path) {
    for (int i = 0; i < LOADS; i++) {
        if (dlopen(unloadable, RTLD_NOW)) abort();
        dlclose(dlopen(path, RTLD_NOW));
    }
    finished++;
    return NULL;
}

/* From here on each block has pages of its own, so that reading a record which the loader has freed is fatal. */
static void unmap_what_is_freed(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1), mallopt(M_MMAP_THRESHOLD, 0);
    while (malloc_usable_size(malloc(24)) < 4000) {}
#endif
}

int main(int count, char **arguments) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, compiled, sizeof compiled), __builtin___clear_cache(code, code + sizeof compiled);
    unloadable = arguments[2], block = malloc(9);
    unmap_what_is_freed();
    for (int i = 0; i < THREADS; i++) pthread_create(&(pthread_t){0}, NULL, reload, arguments[3 + i]);
    long calls = 0;
    do {
        void *loaded = dlopen(arguments[1], RTLD_NOW);
        void (**shapes)(unsigned long, const void *, void (*)(void)) = dlsym(loaded, "shapes");
        for (int i = 0; i < 2000 && (i == 0 || finished < THREADS); i++, calls++) {
            shapes[LARGE](0, NULL, from_library);
            ((void (*)(void (*)(void)))code)(from_no_file);
        }
        dlclose(loaded);
    } while (finished < THREADS);
    printf("%ld\n", calls);
}
