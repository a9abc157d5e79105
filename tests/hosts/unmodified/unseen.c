/* Programs that hold much memory outside the heap, innocently or not. The first argument picks one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
#define THREADS 48

void *volatile kept;
static char zeroed[64 * MIB];
static pthread_barrier_t all_deep;

static void *map(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

#ifdef THREAD_LOCALS
static __thread char of_thread[THREAD_LOCALS];
#endif

#ifdef POOL
#include <heapline.h>
#endif

#ifdef THREAD_LIMIT
/* Takes the C library's place, as a limit on processes would. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    static int started;
    typeof(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");
    return ++started > THREAD_LIMIT ? EAGAIN : next(thread, attributes, run, argument);
}
#endif

static void *go_deep(void *unused) {
    char frame[MIB];
    kept = memset(frame, 1, sizeof frame);
    pthread_barrier_wait(&all_deep);
    pause();
}

static void start_threads(int has_guards) {
    pthread_barrier_init(&all_deep, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        if (!has_guards) pthread_attr_setstack(&attributes, map(2 * MIB), 2 * MIB);
        pthread_create(&thread, &attributes, go_deep, NULL);
    }
    pthread_barrier_wait(&all_deep);
}

/* The allocator keeps the pages, because one block in each of them stays. */
static void fragment(void) {
    static void *blocks[64 * 1024];
    for (int i = 0; i < 64 * 1024; i++) blocks[i] = memset(malloc(1000), 1, 1000);
    for (int i = 0; i < 64 * 1024; i++)
        if (i % 64) free(blocks[i]);
}

static volatile int interruptions;

static void allocate_in_handler(int signal) {
    /* A size of its own keeps this out of the cache that the interrupted call is using. */
    free(malloc(500));
    interruptions++;
}

static void be_interrupted(void) {
    free(malloc(500));
    free(malloc(10));
    signal(SIGALRM, allocate_in_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    while (interruptions < 200) free(malloc(10));
    signal(SIGALRM, SIG_IGN);
    printf("%d\n", interruptions);
}

int main(int count, char **arguments) {
#define IS(name) (!strcmp(arguments[1], name))
    kept = malloc(100);
    if (IS("mapped")) memset(map(64 * MIB), 1, 64 * MIB);
    if (IS("break")) memset(sbrk(64 * MIB), 1, 64 * MIB);
    if (IS("reserved")) kept = map(1024 * MIB);
    if (IS("globals") || IS("mapped-beside-globals")) memset(zeroed, 1, sizeof zeroed);
    if (IS("mapped-beside-globals")) memset(map(64 * MIB), 1, 64 * MIB);
    if (IS("stacks")) start_threads(1);
    if (IS("own-stacks")) start_threads(0);
    if (IS("fragments")) fragment();
    if (IS("tiny-blocks"))
        for (int i = 0; i < 600000; i++) kept = malloc(1);
    if (IS("interrupted")) be_interrupted();
    if (IS("deepbind")) dlopen(arguments[2], RTLD_NOW | RTLD_DEEPBIND);
    if (IS("dlmopen")) return !dlmopen(LM_ID_NEWLM, arguments[2], RTLD_NOW);
    if (IS("dlopen")) return !dlopen(arguments[2], RTLD_NOW);
    if (IS("exec")) execv(arguments[2], arguments + 2);
    if (IS("spawn") && !fork()) execv(arguments[2], arguments + 2);
    if (IS("spawn")) wait(NULL);
    if (IS("daemon")) daemon(1, 0);
    if (IS("forks-away")) {
        int ends[2];
        pipe(ends);
        if (!fork()) close(ends[1]), read(ends[0], ends, 1);
    }
#ifdef THREAD_LOCALS
    kept = memset(of_thread, 1, sizeof of_thread);
#endif
#ifdef POOL
    kept = memset(map(64 * MIB), 1, 64 * MIB);
    heapline_pool_alloc("arena", (uintptr_t)kept, 64 * MIB, NULL);
#endif
    return 0;
}
