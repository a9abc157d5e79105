/* Programs that wait: `waiting SCENARIO [FOLDER]`. Each `wants_` function prints its name and its wait in nanoseconds. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HOLD_US 50000
#define TIMED(call) do { long began = now(); call; printf("%s %ld\n", __func__, now() - began); } while (0)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;
static int ends[2];
static volatile int is_taken, is_ready;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void hold(void) { is_taken = 1; usleep(HOLD_US); }
static void *holds_mutex(void *_) { pthread_mutex_lock(&mutex); hold(); pthread_mutex_unlock(&mutex); return 0; }
static void *holds_rwlock(void *_) { pthread_rwlock_wrlock(&rwlock); hold(); pthread_rwlock_unlock(&rwlock); return 0; }
static void *posts_late(void *_) { hold(); sem_post(&semaphore); return 0; }
static void *writes_late(void *_) { hold(); write(ends[1], "\n", 1); return 0; }

static void *signals_late(void *_) {
    hold();
    pthread_mutex_lock(&mutex);
    is_ready = 1;
    pthread_mutex_unlock(&mutex);
    pthread_cond_signal(&condition);
    return 0;
}

static void engine_mutex_lock(void) { pthread_mutex_lock(&mutex); }
static void wants_mutex(void) { TIMED(engine_mutex_lock()); pthread_mutex_unlock(&mutex); }
static void wants_rwlock(void) { TIMED(pthread_rwlock_rdlock(&rwlock)); pthread_rwlock_unlock(&rwlock); }
static void wants_semaphore(void) { TIMED(sem_wait(&semaphore)); }
static void wants_pipe(void) { TIMED(read(ends[0], &(char){0}, 1)); }
static void wants_line(void) { FILE *file = fdopen(ends[0], "r"); TIMED(fgets((char[8]){0}, 8, file)); }
static void wants_socket(void) { TIMED(recv(ends[0], &(char){0}, 1, 0)); }
static void wants_poll(void) { TIMED(poll(&(struct pollfd){ends[0], POLLIN}, 1, -1)); }
static void wants_rest(void) { TIMED(nanosleep(&(struct timespec){0, HOLD_US * 1000}, 0)); }
static void wants_unseen(void) { TIMED(syscall(SYS_nanosleep, &(struct timespec){0, HOLD_US * 1000}, 0)); }
static void wants_naps(void) { TIMED(for (int nap = 0; nap < 400; nap++) usleep(100)); }

static void wants_condition(void) {
    pthread_mutex_lock(&mutex);
    TIMED(while (!is_ready) pthread_cond_wait(&condition, &mutex));
    pthread_mutex_unlock(&mutex);
}

static void meet(void *(*other)(void *), void (*waiter)(void)) {
    pthread_t thread;
    is_taken = 0;
    assert(!pthread_create(&thread, 0, other, 0));
    pthread_setname_np(thread, "holder");
    while (!is_taken) sched_yield();
    waiter();
    pthread_join(thread, 0);
}

/* Reading what is in memory already is work, however long it takes. */
static void reads_zeros(void) {
    static char buffer[32 << 20];
    read(open("/dev/zero", O_RDONLY), buffer, sizeof buffer);
}

static void kinds(void) {
    /* Context switches are recorded from a moment after the start. */
    usleep(200000);
    sem_init(&semaphore, 0, 0);
    meet(holds_mutex, wants_mutex);
    meet(holds_rwlock, wants_rwlock);
    meet(signals_late, wants_condition);
    meet(posts_late, wants_semaphore);
    assert(!pipe(ends));
    meet(writes_late, wants_pipe);
    meet(writes_late, wants_line);
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    meet(writes_late, wants_socket);
    meet(writes_late, wants_poll);
    wants_rest();
    wants_unseen();
    wants_naps();
    reads_zeros();
}

static void touches_pages(volatile char *pages, long length) {
    for (long at = 0; at < length; at += 16 << 10) pages[at];
}

/* Prints how many of its faults had to read from disk. */
static void faults(const char *folder) {
    static char bytes[1 << 20];
    usleep(200000);
    int file = open(folder, O_TMPFILE | O_RDWR, 0600);
    assert(write(file, memset(bytes, 1, sizeof bytes), sizeof bytes) == sizeof bytes && !fsync(file));
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    char *pages = mmap(0, sizeof bytes, PROT_READ, MAP_SHARED, file, 0);
    madvise(pages, sizeof bytes, MADV_RANDOM);
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    touches_pages(pages, sizeof bytes);
    getrusage(RUSAGE_THREAD, &after);
    long faults = after.ru_majflt - before.ru_majflt, switches = after.ru_nvcsw - before.ru_nvcsw;
    printf("%ld\n", faults < switches ? faults : switches);
}

static void *never_gets_it(void *_) { pthread_mutex_lock(&mutex); return 0; }

static void deadlock(void) {
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, 0, never_gets_it, 0);
    usleep(1300000);
}

/* A line of input is a wait. */
static void on_demand(void) {
    setvbuf(stdout, 0, _IOLBF, 0);
    puts("ready");
    for (char line[8]; fgets(line, sizeof line, stdin);) meet(holds_mutex, wants_mutex);
}

static void report(const char *what, int result) { printf("%s: %d\n", what, result); }
static void unlock(void *locked) { report("unlocked when cancelled", pthread_mutex_unlock(locked)); }
static void *dies_holding(void *robust) { pthread_mutex_lock(robust); hold(); return 0; }
static void *reads_for_ever(void *_) { is_taken = 1; read(ends[0], &(char){0}, 1); return 0; }

static void *waits_for_ever(void *checked) {
    pthread_mutex_lock(checked);
    pthread_cleanup_push(unlock, checked);
    for (is_taken = 1;;) pthread_cond_wait(&condition, checked);
    pthread_cleanup_pop(0);
}

static pthread_t start(void *(*work)(void *), void *argument) {
    pthread_t thread;
    is_taken = 0;
    assert(!pthread_create(&thread, 0, work, argument));
    while (!is_taken) sched_yield();
    return thread;
}

static void cancel(pthread_t thread) {
    void *result;
    usleep(5000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    report("cancelled", result == PTHREAD_CANCELED);
}

static pthread_mutex_t *mutex_of(int type, int robustness) {
    pthread_mutex_t *made = malloc(sizeof *made);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutex_init(made, &attributes);
    return made;
}

static sigjmp_buf escape;
static void jump(int _) { write(ends[1], "x", 1); siglongjmp(escape, 1); }
static void nothing(int _) {}
static void jumps_out(void) { ualarm(20000, 0); sleep(100); }
static void keeps_errno(void) { errno = EDOM; pthread_mutex_lock(&mutex); report("errno", errno); pthread_mutex_unlock(&mutex); }

#ifdef __x86_64__
/* The first version's condition is only a pointer to the real one. */
int old_timedwait(void *, pthread_mutex_t *, const struct timespec *);
__asm__(".symver old_timedwait, pthread_cond_timedwait@GLIBC_2.2.5");

static void waits_as_of_old(void) {
    void *old[6] = {0};
    pthread_mutex_lock(&mutex);
    report("old condition", old_timedwait(old, &mutex, &(struct timespec){0}));
    report("is a pointer", old[0] > (void *)4096 && !old[1]);
    pthread_mutex_unlock(&mutex);
}
#else
static void waits_as_of_old(void) {}
#endif

static void manners(void) {
    pthread_mutex_t *checked = mutex_of(PTHREAD_MUTEX_ERRORCHECK, 0), *recursive = mutex_of(PTHREAD_MUTEX_RECURSIVE, 0);
    pthread_mutex_t *robust = mutex_of(PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST);
    for (int turn = 0; turn < 2; turn++) report("checked", pthread_mutex_lock(checked));
    for (int turn = 0; turn < 2; turn++) report("checked back", pthread_mutex_unlock(checked));
    for (int turn = 0; turn < 3; turn++) report("recursive", pthread_mutex_lock(recursive));
    for (int turn = 0; turn < 4; turn++) report("recursive back", pthread_mutex_unlock(recursive));
    start(dies_holding, robust);
    report("robust", pthread_mutex_lock(robust));
    pthread_mutex_unlock(robust);
    report("robust again", pthread_mutex_lock(robust));
    pthread_rwlock_wrlock(&rwlock);
    report("own rwlock", pthread_rwlock_rdlock(&rwlock));
    waits_as_of_old();
    meet(holds_mutex, keeps_errno);
    report("bad read", read(-1, 0, 1) ? errno : 0);

    assert(!pipe(ends));
    cancel(start(waits_for_ever, checked));
    cancel(start(reads_for_ever, 0));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing}, 0);
    ualarm(5000, 5000);
    report("interrupted", read(ends[0], &(char){0}, 1) ? errno : 0);
    ualarm(0, 0);

    fflush(stdout);
    int status;
    if (!fork()) {
        meet(holds_mutex, keeps_errno);
        exit(7);
    }
    wait(&status);
    report("child", status);
    if (!vfork()) {
        close(ends[0]);
        _exit(8);
    }
    wait(&status);
    report("child of vfork", status);
    signal(SIGALRM, jump);
    if (!sigsetjmp(escape, 1)) jumps_out();
    report("after the jump", usleep(5000));
}

static long storm_ns[8];

static void *storms(void *sum) {
    for (int turn = 0; turn < 5000; turn++) {
        long began = now();
        pthread_mutex_lock(&mutex);
        *(long *)sum += now() - began;
        sched_yield();
        pthread_mutex_unlock(&mutex);
    }
    return 0;
}

/* Prints the time of all its 40,000 turns at one lock. */
static void storm(void) {
    pthread_t threads[8];
    long sum = 0;
    for (int at = 0; at < 8; at++) pthread_create(&threads[at], 0, storms, &storm_ns[at]);
    for (int at = 0; at < 8; at++) pthread_join(threads[at], 0), sum += storm_ns[at];
    printf("storms %ld\n", sum);
}

/* Reads and writes, and may make no other call. */
static void *confines_itself(void *is_strict) {
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(read), ALLOW(write), ALLOW(exit), ALLOW(clock_gettime),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    /* The strict mode is refused under a container's filter. */
    if (!is_strict || prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT))
        assert(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter));
    is_taken = 1;
    read(ends[0], &(char){0}, 1);
    write(1, "confined\n", 9);
    syscall(SYS_exit, 0);
    return 0;
}

static void confined(void *is_strict) {
    assert(!pipe(ends));
    pthread_t thread = start(confines_itself, is_strict);
    usleep(5000);
    write(ends[1], "x", 1);
    pthread_join(thread, 0);
}

static int writes_beside(void *_) {
    for (is_taken = 1; !is_ready;) write(-1, "x", 1);
    return 0;
}

/* Makes 20,000 blocks beside a child that has the same thread-locals. */
static void cloned(void) {
    static char stack[1 << 18] __attribute__((aligned(16)));
    int status, child = clone(writes_beside, stack + sizeof stack, CLONE_VM | SIGCHLD, 0);
    while (!is_taken) sched_yield();
    for (int turn = 0; turn < 20000; turn++) {
        void *volatile block = malloc(10);
        free(block);
    }
    is_ready = 1;
    assert(waitpid(child, &status, 0) == child && !status);
}

static void pauses_in_handler(int _) { poll(0, 0, 2); }
static void rests_after_handler(void) { usleep(5000); }

/* Prints how many bytes of its own stack a handler has used. */
static void signal_stack(void) {
    static char stack[1 << 16];
    size_t unused = 0;
    memset(stack, 'u', sizeof stack);
    assert(!sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0));
    /* As libseccomp does, which confines nothing. */
    assert(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, 0) && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, 0));
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = pauses_in_handler, .sa_flags = SA_ONSTACK}, 0);
    raise(SIGUSR1);
    while (stack[unused] == 'u') unused++;
    printf("%zu", sizeof stack - unused);
    rests_after_handler();
}

int main(int count, char **arguments) {
#define IS(name) !strcmp(arguments[1], #name)
    if (IS(kinds)) kinds();
    else if (IS(faults)) faults(arguments[2]);
    else if (IS(deadlock)) deadlock();
    else if (IS(on_demand)) on_demand();
    else if (IS(manners)) manners();
    else if (IS(storm)) storm();
    else if (IS(strict)) confined("strict");
    else if (IS(filtered)) confined(0);
    else if (IS(cloned)) cloned();
    else if (IS(signal_stack)) signal_stack();
    else return 2;
}
