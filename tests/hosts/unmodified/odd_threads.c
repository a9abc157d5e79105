/* Threads that are cancelled, have odd stacks, or work while they end: `odd_threads SCENARIO`. Build it with -O0. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void kept(size_t bytes) { assert(malloc(bytes)); }

static void *run(void *(*work)(void *), void *argument, pthread_attr_t *attributes) {
    pthread_t thread;
    void *result;
    assert(!pthread_create(&thread, attributes, work, argument) && !pthread_join(thread, &result));
    return result;
}

/* The profiler reads a file to describe a library with a relative path. */
static void *allocates_while_doomed(void *in_library) {
    pthread_cancel(pthread_self());
    ((void (*)(void))in_library)();
    kept(4096);
    pthread_testcancel();
    return NULL;
}

static void *exits_while_doomed(void *unused) {
    pthread_cancel(pthread_self());
    exit(0);
}

/* The folder has this file built as a library. */
static void cancelled(const char *folder) {
    assert(!chdir(folder));
    void *library = dlopen("./program", RTLD_NOW);
    assert(library && run(allocates_while_doomed, dlsym(library, "in_library"), NULL) == PTHREAD_CANCELED);
    run(exits_while_doomed, NULL, NULL);
    abort();
}

void in_library(void) { free(malloc(1)); }

static _Atomic int reads;

static void *reads_until_cancelled(void *file) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (char byte;; reads++) read(*(int *)file, &byte, 1);
}

static void nap(void) { usleep(20000); }

static void cancelled_anywhere(void) {
    int file = open("/dev/zero", O_RDONLY);
    for (int round = 0; round < 300; round++) {
        pthread_t thread;
        reads = 0;
        assert(!pthread_create(&thread, NULL, reads_until_cancelled, &file));
        while (reads < 100) usleep(100);
        assert(!pthread_cancel(thread) && !pthread_join(thread, NULL));
    }
    nap(), kept(4096);
}

/* Like the coroutines of most libraries, it tells unwinders that nothing has called it. */
void on_stack(void *top, void (*work)(void));
__asm__(".pushsection .text; on_stack: .cfi_startproc; .cfi_undefined rip;"
        "push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; call *%rsi; mov %rbx, %rsp; pop %rbx; ret;"
        ".cfi_endproc; .popsection");

enum { STACK_BYTES = 1 << 20 };

static void *outlives_coroutine(void *stacks) {
    on_stack((char *)stacks + STACK_BYTES, in_library);
    munmap(stacks, STACK_BYTES);
    kept(4096);
    return NULL;
}

static void unguarded(void) {
    char *stacks = mmap(NULL, 2 * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + STACK_BYTES, STACK_BYTES);
    run(outlives_coroutine, stacks, &attributes);
}

static long resident_kib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    assert(fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
    return pages * 4;
}

static _Atomic int started, finished;

static void *only_computes(void *last) {
    while (started < (long)last) sched_yield();
    finished++;
    return NULL;
}

/* glibc's cache has room for one such stack, so each thread frees another's thread-locals as its very last act. */
static void detached(void) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, 32 << 20);
    long before = 0;
    for (long round = 1; round <= 400; round++) {
        for (pthread_t thread; started < 8 * round; started++)
            assert(!pthread_create(&thread, &attributes, only_computes, (void *)(8 * round)));
        while (finished < started) usleep(100);
        if (round == 100) before = resident_kib();
    }
    printf("%ld\n", resident_kib() - before);
    kept(4096);
}

static pthread_key_t key;

static void in_each_round(void *block) {
    free(block);
    kept(1024);
    pthread_setspecific(key, malloc(1));
}

static void *leaves_a_value(void *unused) { return pthread_setspecific(key, malloc(1)), NULL; }

static void destructors(void) {
    free(malloc(1));
    pthread_key_create(&key, in_each_round);
    run(leaves_a_value, NULL, NULL);
}

int main(int argc, char **argv) {
    assert(argc > 1);
    if (!strcmp(argv[1], "cancelled")) cancelled(argv[2]);
    if (!strcmp(argv[1], "cancelled_anywhere")) cancelled_anywhere();
    if (!strcmp(argv[1], "unguarded")) unguarded();
    if (!strcmp(argv[1], "detached")) detached();
    if (!strcmp(argv[1], "destructors")) destructors();
}
