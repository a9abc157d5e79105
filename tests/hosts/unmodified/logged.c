/* Threads that hand blocks to each other until SIGKILL comes: `logged LOG SEED MICROSECONDS`. Each writes an event to
 * the log, which is a shared mapping of a file, before it makes it. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 6, EVENTS = 1 << 16, SLOTS = 256 };

/* A size of 0 stands for no block. */
typedef struct { uint64_t freed_owner, freed_size, size; } Event;
typedef struct { _Atomic int64_t live, peak; } Bound;
typedef struct { uint64_t owner, size; } Block;

static struct {
    /* With each block from the end of its allocation to the start of its free, and from the start to the end. */
    Bound least, most;
    struct { _Atomic uint64_t begun, done; Event events[EVENTS]; } threads[THREADS];
} *log_;

static Block *_Atomic slots[SLOTS];
static unsigned seed;
static pthread_barrier_t ready;

static void change(Bound *bound, int64_t bytes) {
    int64_t live = bound->live += bytes, peak = bound->peak;
    while (live > peak && !atomic_compare_exchange_weak(&bound->peak, &peak, live)) {}
}

#define OWNER(n) static Block *owner_##n(Block *old, size_t size) { return old ? realloc(old, size) : malloc(size); }
OWNER(0) OWNER(1) OWNER(2) OWNER(3) OWNER(4) OWNER(5)
static Block *(*const owners[THREADS])(Block *, size_t) = {owner_0, owner_1, owner_2, owner_3, owner_4, owner_5};

static void *work(void *argument) {
    uintptr_t self = (uintptr_t)argument;
    unsigned dice = seed * THREADS + self;
    Block *block = NULL;
    pthread_barrier_wait(&ready);
    for (int count = 0; count < EVENTS; count++) {
        block = atomic_exchange(&slots[rand_r(&dice) % SLOTS], block);
        uint64_t size = block && rand_r(&dice) % 2 ? 0 : sizeof(Block) + rand_r(&dice) % (16 << rand_r(&dice) % 12);
        Event event = {block ? block->owner : 0, block ? block->size : 0, size};
        log_->threads[self].events[count] = event;
        log_->threads[self].begun++;
        change(&log_->least, -event.freed_size);
        change(&log_->most, size);
        if (size) *(block = owners[self](block, size)) = (Block){self, size};
        else free(block), block = NULL;
        change(&log_->most, -event.freed_size);
        change(&log_->least, size);
        log_->threads[self].done++;
    }
    for (;;) pause();
}

int main(int argc, char **argv) {
    assert(argc == 4);
    int file = open(argv[1], O_RDWR | O_CREAT, 0600);
    assert(!ftruncate(file, sizeof *log_));
    log_ = mmap(NULL, sizeof *log_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    seed = atoi(argv[2]);
    pthread_t thread;
    timer_t timer;
    assert(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer));
    pthread_barrier_init(&ready, NULL, THREADS + 1);
    for (uintptr_t self = 0; self < THREADS; self++) assert(!pthread_create(&thread, NULL, work, (void *)self));
    pthread_barrier_wait(&ready);
    while (log_->threads[0].done < 10) usleep(100);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = atol(argv[3]) * 1000}, NULL);
    for (;;) pause();
}
