// One function leaks for a dozen innocent callers, and one cycle is made through the standard library.
#include <cstdlib>
#include <iostream>
#include <memory>
#include <unistd.h>

void *volatile kept;

void log_event() { kept = malloc(200); }

#define HANDLER(number) \
    void on_##number() { log_event(); }
HANDLER(1) HANDLER(2) HANDLER(3) HANDLER(4) HANDLER(5) HANDLER(6)
HANDLER(7) HANDLER(8) HANDLER(9) HANDLER(10) HANDLER(11) HANDLER(12)

struct Node {
    std::shared_ptr<Node> next;
};

void make_cycle() {
    auto node = std::make_shared<Node>();
    node->next = node;
}

int main(int, char **arguments) {
    int rounds = atoi(arguments[1]);
    for (int round = 0; round < rounds; round++) {
        for (auto handle : {on_1, on_2, on_3, on_4, on_5, on_6, on_7, on_8, on_9, on_10, on_11, on_12}) handle();
        usleep(20000);
    }
    if (rounds > 0) make_cycle();
}
