/* Touches known numbers of pages in each way that a program can. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define OPEN (PROT_READ | PROT_WRITE)

static char table[8 * MIB];
static pthread_barrier_t deep;

static char *touched(char *start, long bytes) {
    assert(start != MAP_FAILED);
    madvise((void *)((long)start & ~4095L), bytes + 4096, MADV_NOHUGEPAGE);
    return memset(start, 1, bytes);
}

static void say_and_wait(void) {
    char line[32];
    write(1, line, sprintf(line, "%d\n", getpid()));
    while (read(0, line, 1) > 0) {}
}

static void *recurse(void *unused) {
    char frame[3 * MIB];
    memset(frame, 1, sizeof frame);
    pthread_barrier_wait(&deep);
    for (;;) pause();
}

static void half_used_mapping(void) { touched(mmap(NULL, 12 * MIB, OPEN, ANONYMOUS, -1, 0), 6 * MIB); }
static char *reserve(void) { return mmap(NULL, 1024 * MIB, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0); }
static void commit(char *start) {
    mprotect(start, 8 * MIB, OPEN);
    mprotect(start + 7 * MIB, MIB, PROT_NONE);
    touched(start, 5 * MIB);
}
static void *survivor(void) { return memset(malloc(120), 1, 120); }
static void *short_lived(void) { return memset(malloc(16248), 1, 16248); }

/* 16 MiB, of which one small block is left on every fourth page. */
static void fragment(void) {
    void *blocks[1024];
    for (int at = 0; at < 1024; at++) blocks[at] = short_lived(), survivor();
    for (int at = 0; at < 1024; at++) free(blocks[at]);
}

static void everything(const char *path, int reads_zeros) {
    pthread_t thread;
    touched(malloc(40 * MIB), 10 * MIB);
    /* Beside that block's mapping, and by no call that can be seen. */
    touched((char *)syscall(SYS_mmap, NULL, 7 * MIB, OPEN, ANONYMOUS, -1, 0), 7 * MIB);
    half_used_mapping();
    commit(reserve());
    memset(table, 1, 2 * MIB);
    touched(mmap(NULL, 9 * MIB, OPEN, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 9 * MIB);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    ftruncate(file, 4 * MIB);
    touched(mmap(NULL, 4 * MIB, OPEN, MAP_SHARED, file, 0), 4 * MIB);
    pthread_barrier_init(&deep, NULL, 2);
    pthread_create(&thread, NULL, recurse, NULL);
    pthread_barrier_wait(&deep);
    fragment();
    /* A page that has only been read is the kernel's page of zeros, and not resident. */
    volatile char *zeros = mmap(NULL, 32 * MIB, OPEN, ANONYMOUS, -1, 0);
    for (long at = 0; reads_zeros && at < 32 * MIB; at += 4096) zeros[at];
    say_and_wait();
}

static void worker_leak(long bytes) { touched(malloc(bytes), bytes); }
static void parent_table(void) { touched(malloc(16 * MIB), 16 * MIB); }

static void become(char *line, const char *title) {
    char *end = line;
    for (int arguments = 0; arguments < 3; arguments++) end += strlen(end) + 1;
    memset(line, 0, end - line);
    strcpy(line, title);
}

/* Three workers have 32 MiB in common and 16 MiB from their parent, and leak the given MiB each. */
static void workers(char **arguments) {
    long bytes = atol(arguments[2]) * MIB;
    char *common = touched(mmap(NULL, 32 * MIB, OPEN, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 32 * MIB);
    parent_table();
    for (int worker = 0; worker < 3; worker++) {
        if (fork() != 0) continue;
        become(arguments[0], "pool: <b>worker");
        touched(common, 32 * MIB);
        worker_leak(bytes);
        say_and_wait();
        exit(0);
    }
    while (wait(NULL) > 0) {}
}

/* Three children leak 8 MiB each, one after the other. */
static void in_turn(void) {
    for (int child = 0; child < 3; child++) {
        if (fork() == 0) worker_leak(8 * MIB), exit(0);
        wait(NULL);
    }
}

int main(int count, char **arguments) {
    if (!strcmp(arguments[1], "everything")) everything(arguments[2], count > 3);
    if (!strcmp(arguments[1], "workers")) workers(arguments);
    if (!strcmp(arguments[1], "in_turn")) in_turn();
}
