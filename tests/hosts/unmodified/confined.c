/* Programs that live under limits, or set them: `confined SCENARIO [COMMAND...]`. Each keeps 4,096 bytes in `kept`. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FIND(name, ...) void (*name)(__VA_ARGS__) = dlsym(library, "heapline_" #name)

static void *library = RTLD_DEFAULT;

static void *volatile held;

static void kept(void) { held = malloc(4096); }

static void *spin(void *unused) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 8;) {}
    return unused;
}

static void spin_on_two_threads(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, spin, NULL));
    spin(NULL);
    pthread_join(thread, NULL);
}

/* Kills on what a profiler might want of the calls that systemd's @system-service lacks. */
static void filter(void) {
#define KILL(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        KILL(perf_event_open), KILL(ptrace), KILL(pidfd_getfd), KILL(bpf), KILL(mincore), KILL(pkey_alloc), KILL(modify_ldt),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    assert(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                    &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
}

/* The limit does not bind root. */
static void forbid_threads(void) { assert((getuid() || !setuid(54321)) && !setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1})); }

/* Prints the number of threads, and whether it worked. */
static void enter_namespace(void) {
    struct stat tasks;
    spin(NULL);
    assert(!stat("/proc/self/task", &tasks));
    printf("%ld %d\n", tasks.st_nlink - 2, unshare(CLONE_NEWUSER));
}

static void *churn(void *unused) {
    for (int round = 0; round < 400; round++) free(realloc(malloc(round), 2 * round + 1)), usleep(200);
    return unused;
}

static void *race(void *unused) {
    for (int round = 0; round < 10; round++) held = unused, usleep(1000);
    return unused;
}

static void on_threads(void *(*work)(void *)) {
    pthread_t threads[4];
    for (int at = 0; at < 4; at++) assert(!pthread_create(&threads[at], NULL, work, NULL)), usleep(at * 40000);
    for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
}

static void *takes_old_address(void *unused) { return malloc(1111); }

/* See remapping.c. */
static void resize(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, takes_old_address, NULL));
    void *block = malloc(1112);
    usleep(100000);
    assert(realloc(block, 12345) && !pthread_join(thread, NULL));
}

/* Takes every signal as its own, and then puts them all back to their deadly defaults. */
static void own_all_signals(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    spin(NULL);
    assert(sigtimedwait(&all, NULL, &(struct timespec){0}) < 0);
    for (int number = 1; number < 32; number++) signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &all, NULL);
    spin(NULL);
}

enum { ROUNDS = 300 };

static _Atomic long obtained;

static void *starved(size_t size) {
    void *block = malloc(size);
    obtained += block != NULL;
    return block;
}

static void *down(unsigned path, int depth, size_t size) {
    if (!depth) return starved(size);
    return path % 2 ? down(path / 2, depth - 1, size) : down(path / 2, depth - 1, size);
}

static void *use_everything(void *barrier) {
    FIND(pool_alloc, const char *, uint64_t, uint64_t, const char *);
    FIND(counter, const char *, double);
    if (barrier) pthread_barrier_wait(barrier);
    for (unsigned round = 0; round < ROUNDS; round++) {
        char name[32];
        snprintf(name, sizeof name, "name %u", round);
        free(down(round, 12 + round % 200, 100));
        counter(name, 1);
        pool_alloc(round % 8 ? "pool" : name, round, 8, name);
    }
    return NULL;
}

/* Goes on allocating while no more can be mapped. Prints how many blocks it got in `starved`. */
static void starve(void) {
    enum { THREADS = 8, PAGES = 20000 };
    pthread_t threads[THREADS];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int at = 0; at < THREADS; at++) assert(!pthread_create(&threads[at], NULL, use_everything, &barrier));
    /* Room for blocks, which the C library keeps, and a mapping to make holes in. */
    mallopt(M_TRIM_THRESHOLD, 1 << 30), mallopt(M_MMAP_MAX, 0), mallopt(M_ARENA_MAX, 1);
    free(malloc(96 << 20));
    char *pages = mmap(NULL, PAGES * 4096L, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct rlimit before, none;
    getrlimit(RLIMIT_AS, &before);
    none = (struct rlimit){1 << 20, before.rlim_max};
    assert(!setrlimit(RLIMIT_AS, &none));
    void **last = NULL, **next;
    for (long blocks = 0; blocks < 60000 && (next = starved(200)); blocks++) *next = last, last = next;
    for (long page = 0; page < PAGES; page += 2) munmap(pages + page * 4096, 4096);
    pthread_barrier_wait(&barrier);
    use_everything(NULL);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    assert(!setrlimit(RLIMIT_AS, &before));
    for (; last; last = next) next = *last, free(last);
    printf("%ld\n", obtained);
}

static void (*record_block)(const char *, uint64_t, uint64_t, const char *);

static void descend(int depth) {
    if (depth) descend(depth - 1);
    else record_block("pool", 0, 1, NULL);
}

static void *go_deep(void *barrier) {
    descend(0);
    pthread_barrier_wait(barrier), pthread_barrier_wait(barrier);
    for (int round = 0; round < 40; round++) descend(round / 8 * 130);
    pthread_barrier_wait(barrier);
    return NULL;
}

/* Many threads come to deep stacks when neither mmap nor malloc has anything left. */
static void starve_threads(void) {
    enum { THREADS = 250 };
    static pthread_barrier_t barrier;
    pthread_t thread;
    struct rlimit before;
    record_block = dlsym(library, "heapline_pool_alloc");
    mallopt(M_ARENA_MAX, 1);
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int at = 0; at < THREADS; at++) assert(!pthread_create(&thread, NULL, go_deep, &barrier));
    pthread_barrier_wait(&barrier);
    assert(!getrlimit(RLIMIT_AS, &before) && !setrlimit(RLIMIT_AS, &(struct rlimit){1 << 20, before.rlim_max}));
    for (size_t size = 1 << 16; size; size /= 2) while (malloc(size)) {}
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    assert(!setrlimit(RLIMIT_AS, &before));
}

static void in_child(void) {
    FIND(set_thread_name, const char *);
    FIND(tag_begin, const char *);
    for (int round = 0; round < 100; round++) assert(malloc(1000));
    set_thread_name("the child's own name, which is long");
    tag_begin("the child's tag");
    exit(0);
}

/* Children for which no fork handler runs. */
static void raw_children(void) {
    FIND(pool_alloc, const char *, uint64_t, uint64_t, const char *);
    for (int kind = 0, status; kind < 2; kind++) {
        pid_t child = kind ? _Fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (!child) in_child();
        assert(waitpid(child, &status, 0) == child && !status);
    }
    usleep(100000);
    pool_alloc("parent", 0, 7, NULL);
}

static void *use_pool(void *unused) {
    FIND(pool_alloc, const char *, uint64_t, uint64_t, const char *);
    pool_alloc("opened", (uintptr_t)&unused, 500, NULL);
    return unused;
}

static void open_late(const char *path) {
    if (!(library = dlopen(path, RTLD_NOW))) puts(dlerror()), exit(1);
    FIND(start, const char *);
    start(NULL);
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, use_pool, NULL) && !pthread_join(thread, NULL));
    use_pool(NULL);
    dlclose(library);
}

int main(int argc, char **argv) {
    assert(argc > 1);
    const char *scenario = argv[1];
    if (!strcmp(scenario, "exec_filtered")) filter();
    if (strstr(scenario, "no_threads")) forbid_threads();
    if (!strncmp(scenario, "exec", 4)) return execvp(argv[2], argv + 2);
    if (!strcmp(scenario, "filter")) spin(NULL), filter(), spin_on_two_threads();
    if (!strcmp(scenario, "spin")) spin_on_two_threads();
    if (!strcmp(scenario, "unshare")) enter_namespace();
    if (!strcmp(scenario, "busy")) on_threads(churn);
    if (!strcmp(scenario, "race")) on_threads(race);
    if (!strcmp(scenario, "overflow")) kept(), ((char *)held)[4096] = 1;
    if (!strcmp(scenario, "realloc")) resize();
    if (!strcmp(scenario, "signals")) own_all_signals();
    if (!strcmp(scenario, "starve")) starve();
    if (!strcmp(scenario, "starve_threads")) starve_threads();
    if (!strcmp(scenario, "children")) raw_children();
    if (!strcmp(scenario, "dlopen")) open_late(argv[2]);
    kept();
}
