/* A program to preload into, which does the same with every C library. It is built with `library.c`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN __attribute__((noipa)) static
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

extern void *made_by_constructor;

OWN void load_level(void) {
    for (int i = 0; i < 100; i++) KEEP(malloc(1000));
}

OWN void churn(void) {
    for (int i = 0; i < 5000; i++) free(calloc(6, 8));
}

OWN void grow(void) {
    void *block = NULL;
    for (size_t size = 16; size <= 65536; size *= 2) block = realloc(block, size);
    free(block);
    KEEP(0);
}

OWN void align(void) {
    void *block;
    KEEP(aligned_alloc(64, 640));
    KEEP(memalign(128, 1280));
    KEEP(posix_memalign(&block, 256, 2560));
    KEEP(valloc(5120));
}

OWN void burst(void) {
    free(malloc(4 << 20));
    KEEP(0);
}

OWN void duplicate(void) { KEEP(strdup("eleven long")); }

OWN void format(void) {
    char *text;
    KEEP(asprintf(&text, "%d", 1234567));
}

OWN int compare(const void *one, const void *other) {
    static int is_first = 1;
    if (is_first) KEEP(malloc(31));
    is_first = 0;
    return *(const int *)one - *(const int *)other;
}

OWN void sort(void) {
    int numbers[] = {5, 3, 9, 1, 7, 2, 8};
    qsort(numbers, 7, sizeof *numbers, compare);
    KEEP(0);
}

OWN void handle(int signal) { KEEP(malloc(41)); }

OWN void interrupt(void) {
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    KEEP(0);
}

OWN void once(void) { KEEP(malloc(51)); }

OWN void *in_thread(void *unused) {
    static pthread_once_t flag = PTHREAD_ONCE_INIT;
    pthread_once(&flag, once);
    return unused;
}

OWN void at_the_end(void) { KEEP(malloc(61)); }

OWN void map(void) { KEEP(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); }

OWN void in_child(void) { KEEP(malloc(71)); }

/* musl puts some of these in the spare ends of libraries' pages. The child allocates only if all are as they were. */
OWN int fork_with_blocks(void) {
    enum { COUNT = 500 };
    static char *blocks[COUNT];
    for (int i = 0; i < COUNT; i++) blocks[i] = memset(malloc(8 * i + 1), 'x', 8 * i + 1);
    if (fork()) return 1;
    for (int i = 0; i < COUNT; i++) {
        for (int at = 0; at <= 8 * i; at++)
            if (blocks[i][at] != 'x') abort();
        free(blocks[i]);
    }
    return 0;
}

OWN void spin(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC;)
        for (int i = 0; i < 1000000; i++) KEEP(i);
}

static pthread_mutex_t assets = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t is_held;

OWN void *save_game(void *unused) {
    pthread_mutex_lock(&assets);
    pthread_barrier_wait(&is_held);
    usleep(500000);
    pthread_mutex_unlock(&assets);
    return unused;
}

OWN void look_up_asset(void) {
    pthread_t thread;
    pthread_barrier_init(&is_held, NULL, 2);
    pthread_create(&thread, NULL, save_game, NULL);
    pthread_barrier_wait(&is_held);
    pthread_mutex_lock(&assets);
    pthread_join(thread, NULL);
}

OWN void from_library(void) { KEEP(malloc(81)); }

static const char *library;

/* While libraries come and go on one thread, another allocates through one that stays. */
OWN void *reload(void *unused) {
    for (int i = 0; i < 300; i++) dlclose(dlopen(i % 2 ? "libm.so.6" : "libresolv.so.2", RTLD_NOW));
    return unused;
}

OWN void call_library(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, reload, NULL);
    for (int i = 0; i < 300; i++) {
        void *loaded = dlopen(library, RTLD_NOW);
        void (**shapes)(unsigned long, const void *, void (*)(void)) = dlsym(loaded, "shapes");
        shapes[i % 4](i, NULL, from_library);
        dlclose(loaded);
    }
    /* So many that some lie between the segments of an old loader. */
    for (int i = 0; i < 40; i++) {
        char copy[4096];
        snprintf(copy, sizeof copy, "%s.%d", library, i);
        void (**shapes)(unsigned long, const void *, void (*)(void)) = dlsym(dlopen(copy, RTLD_NOW), "shapes");
        shapes[i % 4](i, NULL, from_library);
    }
    pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
    pthread_t thread;
    KEEP(made_by_constructor);
    if (!strcmp(arguments[1], "heap")) {
        load_level(), churn(), grow(), align(), burst();
    } else if (!strcmp(arguments[1], "callbacks")) {
        library = arguments[2];
        duplicate(), format(), sort(), interrupt(), map(), call_library();
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_join(thread, NULL);
        atexit(at_the_end);
        printf("%ld\n", sysconf(_SC_PAGESIZE));
    } else if (!strcmp(arguments[1], "family")) {
        if (fork_with_blocks() == 0) return in_child(), 0;
        wait(NULL);
        execl(arguments[0], "known", "heap", "2", "3", "4", "5", "6", "7", "8", "9", NULL);
    } else if (!strcmp(arguments[1], "spin")) {
        spin(), look_up_asset();
    } else if (!strcmp(arguments[1], "owner")) {
        Dl_info owner;
        puts(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &owner) ? owner.dli_fname : "no file");
    }
    return count > 9 && strcmp(arguments[9], "9");
}
