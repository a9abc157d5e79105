// A program to be sampled, which waits for a byte of input and then plays the scene that its argument names.
// It is also its own plugin, with -DPLUGIN=name.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static long micros(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME static void burn(long us) {
    for (long end = micros(CLOCK_THREAD_CPUTIME_ID) + us; micros(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 50000; i++) {}
}

#ifdef PLUGIN
FRAME void PLUGIN(long us) { burn(us); }
void work(long us) { PLUGIN(us); }
#else
FRAME void three(void) { burn(75000); }
FRAME void one(void) { burn(25000); }

FRAME void descend(int depth, int bytes) {
    memset(__builtin_alloca(bytes), 1, bytes);
    if (depth) descend(depth - 1, bytes);
    else burn(5000);
}
// Twins, whose callees lie at the same addresses.
FRAME void left(int depth, int bytes) { descend(depth, bytes); }
FRAME void right(int depth, int bytes) { descend(depth, bytes); }

FRAME void on_signal(int signal) { burn(30000); }
FRAME void ask_time(void) {
    for (int i = 0; i < 1000000; i++) micros(CLOCK_MONOTONIC);
}
FRAME void *brief(void *us) { burn((long)us); return 0; }
FRAME void *stuck(void *unused) { pause(); return 0; }
FRAME void *nap(void *unused) { usleep(50000); return 0; }

FRAME void use_plugin(const char *path, int deletes) {
    void *plugin = dlopen(path, RTLD_NOW);
    if (deletes) unlink(path);
    ((void (*)(long))dlsym(plugin, "work"))(deletes ? 100000 : 5000);
    if (!deletes) dlclose(plugin);
}

FRAME void *nothing(void *unused) { return 0; }

// On one processor, each thread takes over from its starter.
FRAME void *spawn_and_burn(void *unused) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    for (int i = 0; i < 1000; i++) {
        pthread_t thread;
        pthread_create(&thread, 0, nothing, 0), pthread_join(thread, 0);
        burn(400);
    }
    return 0;
}

static void run_threads(int count, void *(*work)(void *), long argument) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], 0, work, (void *)argument);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}

int main(int count, char **arguments) {
#define SCENE(name) if (!strcmp(arguments[1], name))
    pthread_t thread;
    SCENE("sleep") pthread_create(&thread, 0, stuck, 0);
    SCENE("again") return one(), 0;
    puts("ready"), fflush(stdout), getchar();

    SCENE("split") for (int i = 0; i < 3; i++) three(), one();
    SCENE("deep") for (int i = 0; i < 5; i++) {
        left(atoi(arguments[2]), atoi(arguments[3]));
        right(atoi(arguments[2]), atoi(arguments[3]));
    }
    SCENE("odd frames") signal(SIGUSR1, on_signal), raise(SIGUSR1), ask_time();
    SCENE("sleep") run_threads(60, nap, 0), getchar();
    SCENE("brief") for (int i = 0; i < 20; i++) run_threads(5, brief, 2000);
    SCENE("spawner") run_threads(1, spawn_and_burn, 0);
    SCENE("restless") for (int i = 0; i < 200; i++) burn(1000), usleep(1);
    SCENE("orphan") pthread_create(&thread, 0, brief, (void *)50000), pthread_exit(0);
    SCENE("plugins") for (int i = 0; i < 10; i++) use_plugin(arguments[2 + i % 2], 0);
    SCENE("deleted") use_plugin(arguments[2], 1), getchar();
    SCENE("family") {
        if (!fork()) three(), _exit(0);
        wait(0);
        execl(arguments[2], arguments[2], "again", NULL);
    }
}
#endif
