// Ways to lose a block, and ways to keep one. All that a function `lose_…` leaves is lost, and nothing else is.
// With a scenario's name it runs that one; with "all" it runs those that Valgrind and LeakSanitizer see alike.
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

struct Node {
    Node *next, *other;
    char rest[32];
};

// Leaves no old pointer on the stack.
__attribute__((noinline)) void wipe() {
    char bytes[16 << 10];
    explicit_bzero(bytes, sizeof bytes);
}

#define NODE ((Node *)calloc(1, sizeof(Node)))

Node *chain(int length) {
    Node *first = nullptr;
    while (length--) {
        Node *node = NODE;
        node->next = first, first = node;
    }
    return first;
}

void on_thread(void (*work)(), bool stays) {
    static sem_t done;
    static bool is_staying;
    sem_init(&done, 0, 0), is_staying = stays;
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *work) -> void * {
        bool stays = is_staying;
        ((void (*)())work)();
        wipe(), sem_post(&done);
        while (stays) pause();
        return nullptr;
    }, (void *)work);
    sem_wait(&done);
    if (!stays) pthread_join(thread, nullptr);
}

void lose_singles() { for (int size = 1; size < 100; size++) calloc(1, size); }
void lose_list() { chain(1000); }
void lose_large() { *(Node **)calloc(1, 1 << 20) = NODE; }
void lose_ring() {
    Node *first = chain(3);
    first->next->next->next = first;
}
void lose_shared_cycle() {
    struct Widget { std::shared_ptr<Widget> peer; std::string label = std::string(100, 'x'); };
    auto a = std::make_shared<Widget>(), b = std::make_shared<Widget>();
    a->peer = b, b->peer = a;
}
Node *lose_missile() { return NODE; }
Node *lose_seeker() { return NODE; }
void lose_pairs() {
    for (int pair = 0; pair < 10; pair++) {
        Node *nodes[2];
        for (int turn : {pair % 2, 1 - pair % 2}) nodes[turn] = turn ? lose_missile() : lose_seeker();
        nodes[0]->next = nodes[1], nodes[1]->next = nodes[0];
    }
}
Node *dangling;
void lose_behind_freed() {
    Node **table = (Node **)calloc(64, sizeof *table);
    for (int at = 4; at < 64; at++) table[at] = NODE;
    dangling = (Node *)table;
    free(table);
}
// Small chunks stay marked as in use on their lists, which here are long and lead to and fro.
void *dangling_small[3000];
void lose_behind_listed() {
    const int count = sizeof dangling_small / sizeof *dangling_small;
    for (auto &small : dangling_small) small = calloc(1, 100), ((Node **)small)[5] = NODE;
    for (int at = 0; at < count; at++) free(dangling_small[at * 1009 % count]);
}
// The allocator points to the header of the free chunk behind it, which lies in its last word.
void lose_before_free_chunk() {
    void *lost = calloc(1, 2008), *freed = calloc(1, 3000);
    calloc(1, 5000 + 8);
    free(freed);
}
void lose_on_ended_thread() { Node *volatile local = chain(7); }
thread_local Node *thread_cache;
void lose_in_ended_thread_local() { thread_cache = chain(5); }
void lose_on_waiting_thread() { Node *volatile local = chain(9); }
void lose_in_unmapped() {
    auto page = (Node **)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = chain(2);
    munmap(page, 4096);
}
Node **shrunk;
void lose_by_shrinking() {
    shrunk = (Node **)calloc(100, sizeof *shrunk);
    shrunk[90] = chain(4);
}

Node *session_list;
void keep_in_global() { session_list = chain(1000); }
char *middle;
void keep_by_interior() { middle = (char *)chain(3) + 21; }
uintptr_t low_tagged;
void keep_by_low_tag() { low_tagged = (uintptr_t)chain(2) | 5; }
void keep_in_thread_local() { thread_cache = chain(6); }
void keep_by_key() {
    pthread_key_t key;
    for (int keys = 0; keys < 40; keys++) pthread_key_create(&key, nullptr);
    pthread_setspecific(key, chain(2));
}
void keep_on_stack() {
    static sem_t done;
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *first) -> void * {
        Node *volatile local = (Node *)first;
        sem_post(&done);
        for (;;) pause();
    }, chain(8));
    sem_wait(&done);
}
struct Store {
    std::map<int, std::string> ordered;
    std::unordered_map<int, std::vector<int>> hashed;
    std::list<std::shared_ptr<int>> listed;
} *store;
void keep_in_containers() {
    store = new Store;
    for (int key = 0; key < 50; key++) {
        store->ordered[key].assign(40, 'x'), store->hashed[key].resize(9);
        store->listed.push_back(std::make_shared<int>(key));
    }
}
Node *far_end[1] = {(Node *)1}, *near_end;
void keep_from_afar() { far_end[0] = chain(5); }
void keep_by_two() {
    Node *last = far_end[0];
    while (last->next) last = last->next;
    last->next = near_end = NODE;
}
void *empty;
void keep_empty() { empty = malloc(0); }
ucontext_t home, coroutine;
void keep_in_coroutine_frame() {
    Node *volatile local = chain(11);
    swapcontext(&coroutine, &home);
}
void start_coroutine(void *stack) {
    getcontext(&coroutine);
    coroutine.uc_stack = {stack, 0, 64 << 10};
    makecontext(&coroutine, keep_in_coroutine_frame, 0);
    swapcontext(&home, &coroutine);
}
void *coroutine_stack;
void keep_in_coroutine() { start_coroutine(coroutine_stack = calloc(1, 64 << 10)); }

// From here on, one peer or both would call the blocks lost.
void *map_pages(int flags) { return mmap(nullptr, 64 << 10, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0); }
void keep_in_mapped_coroutine() { start_coroutine(map_pages(MAP_PRIVATE)); }
void keep_in_mappings() {
    *(Node **)map_pages(MAP_SHARED) = NODE;
    for (int access : {PROT_READ, PROT_NONE}) {
        auto pages = (Node **)map_pages(MAP_PRIVATE);
        *pages = NODE;
        mprotect(pages, 64 << 10, access);
    }
}
uintptr_t boxed;
void keep_by_high_tag() { boxed = (uintptr_t)chain(2) | 0xfffa'0000'0000'0000; }
char *end_only;
void keep_by_end() { end_only = (char *)calloc(1, 1001) + 1001; }
void keep_in_kernel() {
    epoll_event event = {EPOLLIN, {chain(3)}};
    epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, eventfd(0, 0), &event);
}
#ifdef SLACK
Node **roomy;
void keep_in_slack() {
    roomy = (Node **)calloc(1, 25);
    roomy[malloc_usable_size(roomy) / sizeof *roomy - 1] = NODE;
}
#endif
void keep_as_result() {
    pthread_t thread;
    static pid_t id;
    pthread_create(&thread, nullptr, [](void *first) { return __atomic_store_n(&id, gettid(), __ATOMIC_SEQ_CST), first; }, NODE);
    while (!__atomic_load_n(&id, __ATOMIC_SEQ_CST) || tgkill(getpid(), id, 0) == 0) usleep(100);
}

void keep_below_own_stack() {
    static sem_t done;
    auto pages = (char *)mmap(nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, 4096, PROT_NONE);
    *(Node **)(pages + 4096) = chain(2);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstack(&attributes, pages + (512 << 10), 512 << 10);
    pthread_t thread;
    pthread_create(&thread, &attributes, [](void *) -> void * {
        for (sem_post(&done);;) pause();
    }, nullptr);
    sem_wait(&done);
}
void *aligned;
void keep_beside_aligned() {
    aligned = aligned_alloc(2 << 20, 4096);
    *(Node **)syscall(SYS_mmap, 0, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = NODE;
}
void keep_in_sparse() {
    auto pages = (Node **)mmap(nullptr, 8l << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    pages[500 << 20] = NODE;
}
void keep_while_interrupted() {
    Node *volatile local = chain(10);
    wipe(), raise(SIGUSR1);
}
// The handler's stack lies above the frames that it has interrupted.
void exit_in_handler() {
    char bytes[256 << 10];
    stack_t stack = {bytes, 0, sizeof bytes};
    struct sigaction action = {};
    action.sa_handler = [](int) { exit(0); }, action.sa_flags = SA_ONSTACK;
    sigaltstack(&stack, nullptr), sigaction(SIGUSR1, &action, nullptr);
    keep_while_interrupted();
}
void keep_in_child() {
    static Node **older = (Node **)calloc(10, sizeof *older);
    if (pid_t child = fork()) waitpid(child, nullptr, 0);
    else older[3] = chain(3), wipe(), exit(0);
}

const struct { const char *name; void (*run)(); bool is_common; } scenarios[] = {
    {"singles", lose_singles, true},
    {"list", lose_list, true},
    {"large", lose_large, true},
    {"ring", lose_ring, true},
    {"pairs", lose_pairs, true},
    {"shared_cycle", lose_shared_cycle, true},
    {"ended_thread", [] { on_thread(lose_on_ended_thread, false); }, true},
    {"ended_thread_local", [] { on_thread(lose_in_ended_thread_local, false); }, true},
    {"waiting_thread", [] { on_thread(lose_on_waiting_thread, true); }, true},
    {"unmapped", lose_in_unmapped, true},
    {"shrinking", [] { lose_by_shrinking(), shrunk = (Node **)realloc(shrunk, 80); }, true},
    {"global", keep_in_global, true},
    {"interior", keep_by_interior, true},
    {"low_tag", keep_by_low_tag, true},
    {"thread_local", [] { keep_in_thread_local(), on_thread(keep_in_thread_local, true); }, true},
    {"key", keep_by_key, true},
    {"stack", keep_on_stack, true},
    {"containers", keep_in_containers, true},
    {"shared", [] { keep_from_afar(), keep_by_two(); }, true},
    {"empty", keep_empty, true},
    {"coroutine", keep_in_coroutine, true},
    {"mapped_coroutine", keep_in_mapped_coroutine},
    {"mappings", keep_in_mappings},
    {"high_tag", keep_by_high_tag},
    {"end", keep_by_end},
    {"kernel", keep_in_kernel},
#ifdef SLACK
    {"slack", keep_in_slack},
#endif
    {"own_stack", keep_below_own_stack},
    {"aligned", keep_beside_aligned},
    {"sparse", keep_in_sparse},
    {"result", keep_as_result},
    // These come last, so that nothing reuses what they free.
    {"before_free_chunk", lose_before_free_chunk, true},
    {"behind_freed", lose_behind_freed, true},
    {"behind_listed", lose_behind_listed, true},
};

int main(int, char **arguments) {
    if (!strcmp(arguments[1], "child")) keep_in_child();
    if (!strcmp(arguments[1], "handler")) exit_in_handler();
    for (auto &scenario : scenarios) {
        if (!strcmp(arguments[1], "list them") && scenario.is_common) puts(scenario.name);
        if (!strcmp(arguments[1], scenario.name) || !strcmp(arguments[1], "everything")
            || (!strcmp(arguments[1], "all") && scenario.is_common))
            scenario.run(), wipe();
    }
}
