/* A timer's handler interrupts one of the hooks, and uses it too or jumps out of it: `interrupted HOOK uses|jumps`.
 * It needs the library preloaded, and an allocator that a handler may interrupt. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

enum { ALARMS = 300 };

static void (*pool_alloc)(const char *, uint64_t, uint64_t, const char *), (*pool_free)(const char *, uint64_t);
static uint64_t (*zone_begin)(const char *);
static void (*zone_end)(uint64_t);
static const char *hook;
static volatile sig_atomic_t alarms, jumps;
static sigjmp_buf escape;

static void keep(uint64_t address, const char *zone_name) {
    uint64_t zone = zone_begin(zone_name);
    assert(malloc(100));
    pool_alloc("pool", address, 1000, NULL);
    zone_end(zone);
}

static void in_handler(void) { keep(1000 + alarms, "in handler"); }
static void afterwards(int round) { keep(2000 + round, "afterwards"); }
static void earlier(void) { pool_alloc("pool", 3000, 1000, NULL); }

static void on_alarm(int signal) {
    if (alarms == ALARMS) return;
    alarms++;
    if (jumps) siglongjmp(escape, 1);
    in_handler();
}

static void churn(void) {
    if (*hook == 'm') free(realloc(malloc(8), 24));
    if (*hook == 'z') zone_end(zone_begin("churn"));
    if (*hook == 'p') pool_alloc("pool", alarms % 50, 1, NULL), pool_free("pool", alarms % 50);
}

static void set_alarm(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100 + alarms}, NULL); }

int main(int argc, char **argv) {
    assert(argc == 3);
    hook = argv[1], jumps = !strcmp(argv[2], "jumps");
    pool_alloc = dlsym(RTLD_DEFAULT, "heapline_pool_alloc"), pool_free = dlsym(RTLD_DEFAULT, "heapline_pool_free");
    zone_begin = dlsym(RTLD_DEFAULT, "heapline_zone_begin_named"), zone_end = dlsym(RTLD_DEFAULT, "heapline_zone_end");
    earlier();
    signal(SIGALRM, on_alarm);
    sigsetjmp(escape, 1);
    while (alarms < ALARMS) {
        int before = alarms;
        for (set_alarm(); alarms == before;) churn();
    }
    pool_free("pool", 3000);
    for (int round = 0; round < ALARMS; round++) afterwards(round);
}
