/* Stacks that Rust cannot make. The tests build this as a library, under several names. */
#include <alloca.h>
#include <stddef.h>

typedef void (*callback)(void);

#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

/* Its frame is found through rbp, and its size is the caller's choice. */
__attribute__((noipa)) static void stretch(size_t bytes, callback call) {
    KEEP(alloca(bytes));
    call();
    KEEP(0);
}

static void (*volatile stretch_indirectly)(size_t, callback) = stretch;

__attribute__((noipa)) static void shallow_caller(callback call) {
    stretch_indirectly(512 + 256, call);
    KEEP(0);
}

/* Its frame is larger by what it takes off the alloca, so the callback runs at the same stack pointer, and the
   other caller's return addresses are still in their slots. */
__attribute__((noipa)) static void deep_caller(callback call) {
    char untouched[256];
    KEEP(untouched);
    stretch_indirectly(512, call);
    KEEP(untouched);
}

static void (*volatile callers[])(callback) = {shallow_caller, deep_caller};

/* Both callers are reached from one call instruction, the shallow one twice as often. */
void alternate_callers(callback call) {
    for (volatile int round = 0; round < 30; round++) callers[round % 3 == 2](call);
}

/* The compiler describes a frame that it realigns with DWARF expressions. */
__attribute__((noipa)) static void realigned(size_t bytes, callback call, int a, int b, int c, int d, int on_stack) {
    _Alignas(64) char aligned[64];
    KEEP(aligned);
    KEEP(alloca(bytes));
    call();
    KEEP(a + b + c + d + on_stack);
}

void through_realigned(callback call) {
    realigned(100, call, 1, 2, 3, 4, 5);
    KEEP(0);
}

/* No unwind table, and a frame pointer that leads nowhere. */
__asm__(".text\n.globl without_table\n.type without_table, @function\nwithout_table:\n"
        "push %rbp\nmov $8, %rbp\ncall *%rdi\npop %rbp\nret\n.size without_table, .-without_table\n");

/* Builds of the library differ in this function's name and frame, but not in any address. */
__attribute__((noipa)) static void PLUGIN_NAME(callback call) {
    char frame[PLUGIN_FRAME];
    KEEP(frame);
    call();
    KEEP(frame);
}

void run_plugin(callback call) {
    PLUGIN_NAME(call);
    KEEP(0);
}
