// heaps SHAPE BLOCKS BYTES: builds a heap, and answers each line with its longest stall since the last, in seconds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct node { struct node *left, *right; } *volatile root;
static _Atomic double longest;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *tick(void *unused) {
    for (double last = now();; usleep(200)) {
        double next = now();
        if (next - last > longest) longest = next - last;
        last = next;
    }
}

int main(int count, char **arguments) {
    long blocks = atol(arguments[2]), bytes = atol(arguments[3]);
    struct node **all = malloc(blocks * sizeof *all);
    for (long at = 0; at < blocks; at++) all[at] = memset(malloc(bytes), 0, bytes);
    // In a tangle, no pointer leads to a neighbour in memory.
    int is_tangle = !strcmp(arguments[1], "tangle");
    for (long at = blocks - 1; is_tangle && at > 0; at--) {
        long other = random() % at;
        struct node *swapped = all[at];
        all[at] = all[other], all[other] = swapped;
    }
    for (long at = 0; at + 1 < blocks; at++) {
        if (!strcmp(arguments[1], "tree")) {
            *(at % 2 ? &all[at / 2]->right : &all[at / 2]->left) = all[at + 1];
        } else {
            all[at]->right = all[at + 1];
            all[at + 1]->left = all[is_tangle ? random() % blocks : at];
        }
    }
    root = all[0];
    free(all);
    pthread_t thread;
    pthread_create(&thread, NULL, tick, NULL);
    for (char line[16]; fgets(line, sizeof line, stdin); longest = 0) printf("%f\n", longest), fflush(stdout);
}
