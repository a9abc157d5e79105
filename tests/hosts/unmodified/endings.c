// Allocates in a burst, prints its own figures, and ends in the way that its argument names.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SLOTS 4096

static void *slots[SLOTS];
static long sizes[SLOTS];
static volatile long allocations, live, peak;
static const char *how;

static int is(const char *name) { return !strcmp(how, name); }

static void print_figures(void) {
    char line[80];
    write(1, line, snprintf(line, sizeof line, "%ld %ld %ld\n", allocations, live, peak));
}

static void replace(long slot, long size) {
    free(slots[slot]);
    live -= sizes[slot];
    slots[slot] = malloc(sizes[slot] = size);
    allocations++;
    live += size;
    if (live > peak) peak = live;
}

static void leave(int signal) {
    print_figures();
    if (is("handler-exec")) execl("/bin/sleep", "sleep", "0.3", NULL);
    _exit(7);
}

static void wait_for_input(void) { read(0, &(char){0}, 1); }

int main(int count, char **arguments) {
    how = arguments[1];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (is("unlink")) unlink(arguments[0]);
    if (is("child")) {
        if (fork()) return wait(NULL) < 0;
        how = "abort";
    }
    for (long step = 0; step < 20000; step++) replace(step * 7 % SLOTS, 1 + step * 13 % 1000);
    replace(0, 5000000);
    replace(0, 1);
    if (is("handler-exit") || is("handler-exec")) {
        signal(SIGALRM, leave);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
        for (long step = 0;; step++) replace(step % SLOTS, 1 + step % 1000);
    }
    print_figures();
    if (is("kill")) raise(SIGKILL);
    if (is("abort")) abort();
    if (is("fault")) *(volatile int *)NULL = 0;
    if (is("serve") || is("unlink")) wait_for_input();
    if (is("hog")) {
        wait_for_input();
        for (long slot = 0; slot < 256; slot++) {
            replace(slot, 1 << 20);
            print_figures();
            memset(slots[slot], 1, 1 << 20);
        }
    }
    return 3;
}
