/* The ways in which programs treat their descriptors, fork and end: `process SCENARIO [ARGUMENT]`. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void before(void) { assert(malloc(1000)); }
static void after(void) { assert(malloc(2000)); }
static void in_child(void) { assert(malloc(300)); }
static void in_grandchild(void) { assert(malloc(40)); }

static void descriptors(void) {
    int files[64];
    for (int round = 0; round < 15; round++) {
        closefrom(round < 5 ? 3 : 0);
        for (int index = 0; index < 64; index++) files[index] = open("/tmp", O_TMPFILE | O_RDWR, 0600);
        assert(files[63] == (round < 5 ? 66 : 63));
        usleep(10000);
        for (int index = 0; index < 64; index++) assert(lseek(files[index], 0, SEEK_END) == 0);
    }
    after();
}

static void *churn(void *unused) {
    for (;;) free(malloc(64)), usleep(10);
    return unused;
}

static void fork_and_wait(void (*child)(void)) {
    int status;
    pid_t pid = fork();
    if (pid == 0) child(), exit(0);
    assert(waitpid(pid, &status, 0) == pid && status == 0);
}

static void child(void) { in_child(), fork_and_wait(in_grandchild); }
static void executing_child(void) { execl("/proc/self/exe", "process", "return", NULL), abort(); }

static void ending_thread(void) { pthread_exit(NULL); }

static void family(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, churn, NULL));
    fork_and_wait(child);
    fork_and_wait(executing_child);
    assert(system("echo \"preload=${LD_PRELOAD:+set}\"") == 0);
    after();
}

static void *outlive(void *main_thread) {
    assert(!pthread_join(*(pthread_t *)main_thread, NULL));
    after();
    printf("buffered\n");
    return NULL;
}

static void leave(int signal) { _exit(signal == SIGUSR1 ? 0 : 1); }

int main(int argc, char **argv) {
    const char *scenario = argv[1];
    static pthread_t main_thread, thread;
    before();
    if (!strcmp(scenario, "descriptors")) descriptors();
    if (!strcmp(scenario, "family")) family();
    if (!strcmp(scenario, "_exit")) after(), _exit(0);
    if (!strcmp(scenario, "quick_exit")) after(), quick_exit(0);
    if (!strcmp(scenario, "signal")) after(), signal(SIGUSR1, leave), raise(SIGUSR1);
    if (!strcmp(scenario, "daemon")) assert(!daemon(0, 0)), closefrom(3), usleep(100000), in_child();
    if (!strcmp(scenario, "pthread_exit")) {
        main_thread = pthread_self();
        assert(!pthread_create(&thread, NULL, outlive, &main_thread));
        pthread_exit(NULL);
    }
    if (!strcmp(scenario, "child_pthread_exit")) fork_and_wait(ending_thread), after();
    if (!strcmp(scenario, "exec")) {
        char *variables[] = {"GREETING=hello", NULL};
        char *arguments[] = {"process", "print", "a", "b", "c", "d", "e", NULL}, *self = "/proc/self/exe";
        assert(execlp("no-such-program", "x", NULL) == -1);
        after();
        if (!strcmp(argv[2], "execvpe")) execvpe(self, arguments, variables);
        if (!strcmp(argv[2], "fexecve")) fexecve(open(self, O_RDONLY), arguments, variables);
        if (!strcmp(argv[2], "execveat")) execveat(AT_FDCWD, self, arguments, variables, 0);
        if (!strcmp(argv[2], "execle")) execle(self, "process", "print", "a", "b", "c", "d", "e", NULL, variables);
        abort();
    }
    if (!strcmp(scenario, "print")) {
        for (int index = 2; index < argc; index++) printf("%s ", argv[index]);
        printf("%s\n", getenv("GREETING"));
    }
}
