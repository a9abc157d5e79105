/* Programs that a profiler could easily harm: `delicate SCENARIO`. Build it with -O0 -fno-builtin -Wl,-z,now. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

enum { PAINT = 0xa5, STACK_BYTES = 1 << 20 };
static _Alignas(4096) unsigned char painted[STACK_BYTES];
static size_t deepest;

static void map_and_unmap(void) { munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096); }

static void kept(void) { assert(realloc(malloc(1), 777)); }

/* Notes how far below its own frame the calls have spoilt the paint. */
static void *measure(void *unused) {
    unsigned char *frame = __builtin_frame_address(0), *at = painted;
    kept();
    map_and_unmap();
    while (*at == PAINT) at++;
    if ((size_t)(frame - at) > deepest) deepest = frame - at;
    return unused;
}

static void stack_use(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    memset(painted, PAINT, STACK_BYTES);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, painted, STACK_BYTES);
    assert(!pthread_create(&thread, &attributes, measure, NULL) && !pthread_join(thread, NULL));

    ucontext_t coroutine, caller;
    memset(painted, PAINT, STACK_BYTES);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = painted, .ss_size = STACK_BYTES};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, (void (*)(void))measure, 0);
    swapcontext(&caller, &coroutine);
    printf("%zu\n", deepest);
}

static volatile sig_atomic_t alarms;
static sigjmp_buf escape;

static void on_alarm(int signal) {
    (void)signal;
    if (alarms == 300) return;
    kept();
    if (++alarms % 3 == 0) siglongjmp(escape, 1);
}

/* The handler only ever interrupts the mapping calls, so it may allocate, and jump. */
static void alarmed(void) {
    free(malloc(1));
    signal(SIGALRM, on_alarm);
    if (!sigsetjmp(escape, 1)) setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (alarms < 300) map_and_unmap();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

int main(int argc, char **argv) {
    assert(argc > 1);
    if (!strcmp(argv[1], "stack")) stack_use();
    if (!strcmp(argv[1], "alarms")) alarmed();
}
