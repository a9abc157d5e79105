// Leaks by the letters of its argument. -DEDITED builds it as it might be a commit later.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#ifdef EDITED
#line 100
#define start start_up
#endif

#define APART __attribute__((noinline))
void *volatile last;

APART static void lose(int blocks, size_t size) {
    for (int i = 0; i < blocks; i++) last = calloc(1, size);
    last = nullptr;
}

namespace fonts {
APART void load(const char *) { lose(5000, 200), last = nullptr; }
}
__attribute__((always_inline)) inline void *bitmap() { return calloc(1, 900); }
extern "C" APART void *glyphs() { return last = bitmap(); }
extern "C" APART void open_atlas() {
    void *volatile *atlas = (void **)calloc(1, 40);
    last = (void *)atlas, *atlas = glyphs(), last = nullptr;
}
extern "C" APART void serve() { lose(100, 64), last = nullptr; }

// Stale pointers on the stack would keep blocks reachable.
APART static void wipe() {
    volatile char room[8192];
    for (auto &byte : room) byte = 0;
}

APART static void start(const char *letters) {
    if (strchr(letters, 'f')) fonts::load("");
    if (strchr(letters, 'a')) open_atlas();
    if (strchr(letters, 's')) serve();
    wipe();
}

int main(int, char **arguments) {
    start(arguments[1]);
    puts("done");
}
