/* A program to attach to, which aborts if it notices. Its first argument says what its threads do. Build it with -O0.
   It obeys the lines "keep", "drop" and "fork", and answers any. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define IS(name) (!strcmp(mode, name))

static const char *mode;
static volatile long rounds[8], signals;
/* Taken before anybody could redirect them. */
static void *(*early_malloc)(size_t);
static void (*early_free)(void *);
static void *kept[100];

static void *churn(void *index) {
    unsigned seed = (long)index;
    for (unsigned char *blocks[64] = {0};; rounds[(long)index]++) {
        int at = rand_r(&seed) % 64, size = 1 + rand_r(&seed) % 3000;
        assert(!blocks[at] || *blocks[at] == at);
        errno = 77;
        if (size % 3) free(blocks[at]), blocks[at] = size % 2 ? malloc(size) : calloc(size, 1);
        else blocks[at] = realloc(blocks[at], size);
        *blocks[at] = at;
        assert(errno == 77);
    }
}

static int linger(struct dl_phdr_info *info, size_t size, void *unused) {
    for (volatile int i = 0; i < 1000; i++) {}
    return 0;
}

/* It mostly holds one of the loader's locks. */
static void *load(void *index) {
    for (;; rounds[(long)index]++) {
        dlclose(dlopen("libanl.so.1", RTLD_NOW));
        dl_iterate_phdr(linger, NULL);
        for (volatile int i = 0; i < 20000; i++) {}
    }
}

/* Keeps values in registers of each kind, in the flags and below the stack pointer, and looks at them now and then. */
static void *hold_registers(void *index) {
    for (;; rounds[(long)index]++) {
        static const unsigned char pattern[32] = "a pattern in all of the 32 bytes";
        unsigned char after[2][32];
        long sum, carry = 0;
        errno = 78;
        __asm__ volatile("vmovdqu %3, %%ymm0; vmovdqu %3, %%ymm15; fld1; movq $5, -120(%%rsp); mov $1, %%eax;"
                         ".irp r, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15; mov $3, %%\\r; .endr;"
                         "mov $1000000, %%ecx; stc; 1: dec %%ecx; jnz 1b; setc %1;"
                         ".irp r, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15; add %%\\r, %%rax; .endr;"
                         "add -120(%%rsp), %%rax; fistpq -120(%%rsp); add -120(%%rsp), %%rax;"
                         "vmovdqu %%ymm0, %2; vmovdqu %%ymm15, 32 + %2; vzeroupper"
                         : "=&a"(sum), "+m"(carry), "=m"(after)
                         : "m"(pattern)
                         : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm15");
        assert(sum == 40 && carry && errno == 78 && !memcmp(after[0], pattern, 32) && !memcmp(after[1], pattern, 32));
    }
}

static void *be_brief(void *unused) { return free(malloc(10)), unused; }

static void *start_threads(void *index) {
    for (pthread_t thread;; rounds[(long)index]++) {
        assert(!pthread_create(&thread, NULL, be_brief, NULL));
        pthread_join(thread, NULL);
    }
}

static void count_signal(int number) { signals++; }

static void keep_blocks(void) {
    for (int i = 0; i < 100; i++) early_free(kept[i]), kept[i] = early_malloc(1000 + i);
    mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void forbid(int call) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
}

/* Only a line may end these waits. */
static void await_line(void) {
    static int poller;
    if (IS("epoll") && !poller) epoll_ctl(poller = epoll_create1(0), EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN});
    if (IS("epoll")) assert(epoll_wait(poller, &(struct epoll_event){0}, 1, 3600000) == 1);
    if (IS("poll")) assert(poll(&(struct pollfd){0, POLLIN}, 1, 3600000) == 1);
}

static void *obey(void *unused) {
    for (char line[16]; puts("ready"), fflush(stdout), await_line(), 1;) {
        for (char *end = line; end == line || end[-1] != '\n'; end++) {
            ssize_t length = read(0, end, 1);
            assert(length >= 0);
            if (!length) exit(0);
        }
        if (*line == 'k') keep_blocks();
        if (*line == 'd')
            for (int i = 0; i < 50; i++) early_free(kept[i]), kept[i] = NULL;
        if (*line == 'f' && fork()) wait(NULL), exit(0);
        if (*line == 'f') printf("%d ", getpid());
        /* No thread may have got stuck. */
        for (int i = 0; i < 8; i++)
            for (long seen = rounds[i]; seen && rounds[i] == seen;) usleep(100);
    }
}

static void start(void *(*work)(void *)) {
    static long index;
    assert(!pthread_create(&(pthread_t){0}, NULL, work, (void *)index++));
}

int main(int count, char **arguments) {
    mode = arguments[1], early_malloc = malloc, early_free = free;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    keep_blocks();
    if (IS("filtered")) forbid(atoi(arguments[2]));
    if (IS("busy")) start(churn), start(churn), start(load), start(start_threads), start(hold_registers);
    /* These have one thread, which must be the one that is borrowed. */
    if (IS("churn") || IS("load") || IS("registers") || IS("sleep") || IS("pause")) puts("ready"), fflush(stdout);
    if (IS("churn")) churn(0);
    if (IS("load")) load(0);
    if (IS("registers")) hold_registers(0);
    if (IS("sleep")) return nanosleep(&(struct timespec){3600}, NULL);
    if (IS("pause")) {
        /* Each signal ends one wait, and is answered. */
        sigset_t all, none;
        sigfillset(&all), sigemptyset(&none), sigprocmask(SIG_BLOCK, &all, NULL), signal(SIGUSR1, count_signal);
        for (long waits = 1; sigsuspend(&none); waits++) assert(signals == waits), printf("%ld\n", waits), fflush(stdout);
    }
    obey(NULL);
}
