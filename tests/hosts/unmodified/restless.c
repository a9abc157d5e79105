// Threads that keep moving the only pointers to their blocks, and one that waits, while the heap is scanned.
// Each line of input loses one more block, and is answered with what the program has noticed of the scans.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int disturbances;
static void **older, **unforked, **wiped;

static void on_child(int signal) { disturbances++; }
static void on_tick(int signal) {}

static void *juggle(void *unused) {
    void **table = calloc(64, sizeof *table);
    for (unsigned turn = 0;; turn++) {
        unsigned at = turn % 64;
        free(table[at]), table[at] = calloc(1, 1 + turn % 90);
        // For a moment this pointer is in a vector register alone.
        __asm__ volatile("movq (%0), %%xmm5; movq $0, (%0); pause; pause; movq %%xmm5, (%0)" : : "r"(&table[63 - at]) : "xmm5", "memory");
        table = realloc(table, 64 * sizeof *table + turn % 5 * 70000);
        if (turn % 256 == 0) usleep(100);
    }
}

static void *wait_for_nothing(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    struct epoll_event event;
    for (int set = epoll_create1(0);; disturbances++) epoll_wait(set, &event, 1, -1);
}

static int channel[2];
static char message[1 << 20];

static void *write_message(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    disturbances += write(channel[1], message, sizeof message) != sizeof message;
    close(channel[1]);
    return NULL;
}

static void *end_at_once(void *unused) { return unused; }

static void *start_threads(void *unused) {
    for (pthread_t thread;; usleep(300)) pthread_create(&thread, NULL, end_at_once, NULL), pthread_join(thread, NULL);
}

__attribute__((noinline)) void lose_one(void) { calloc(1, 12345); }

__attribute__((noinline)) void keep_behind_older(void) { older[5] = calloc(1, 777), *unforked = calloc(1, 777), *wiped = calloc(1, 777); }

__attribute__((noinline)) static void wipe(void) {
    char bytes[16 << 10];
    explicit_bzero(bytes, sizeof bytes);
}

int main(void) {
    older = calloc(10, sizeof *older);
    unforked = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(unforked, 4096, MADV_DONTFORK);
    wiped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(wiped, 4096, MADV_WIPEONFORK);
    signal(SIGCHLD, on_child), signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
    pthread_t thread;
    void *(*works[])(void *) = {juggle, juggle, wait_for_nothing, start_threads};
    for (int at = 0; at < 4; at++) pthread_create(&thread, NULL, works[at], NULL);
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (!*unforked && strstr(line, "lose")) keep_behind_older();
        if (strstr(line, "lose")) lose_one();
        if (strstr(line, "write")) pipe(channel), pthread_create(&thread, NULL, write_message, NULL), read(channel[0], line, 1);
        while (strstr(line, "read") && read(channel[0], message, 4096) > 0) {}
        wipe();
        int has_child = waitpid(-1, NULL, WNOHANG | __WALL) != -1 || errno != ECHILD;
        printf("%d disturbances, %d children\n", disturbances, has_child);
    }
}
