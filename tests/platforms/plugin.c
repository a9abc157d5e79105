/* Frames as GCC makes them, for `known stacks`. On Arm, three of the four sign their return addresses. */
#include <alloca.h>
#include <stdint.h>
#include <stdlib.h>

typedef void (*next)(uint64_t, const void *);

#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

#ifdef __aarch64__
#define SIGNED(key) __attribute__((target("branch-protection=pac-ret" key)))
/* The processor must really sign them. One in 128 signatures is 0. */
#define CHECK_SIGNATURE()                                                                          \
    static unsigned calls, signatures;                                                             \
    signatures += ((uint64_t *)__builtin_frame_address(0))[1] != (uint64_t)__builtin_return_address(0); \
    if (++calls == 1000 && signatures == 0 && getenv("MUST_SIGN")) abort()
#else
#define SIGNED(key)
#define CHECK_SIGNATURE()
#endif

SIGNED("") static void stretched(uint64_t choices, const void *table, next call) {
    CHECK_SIGNATURE();
    KEEP(alloca(16 + choices % 5 * 48));
    call(choices, table);
    KEEP(0);
}

SIGNED("+b-key") static void small(uint64_t choices, const void *table, next call) {
    call(choices, table);
    KEEP(0);
}

SIGNED("") static void large(uint64_t choices, const void *table, next call) {
    char frame[5000];
    KEEP(frame);
    call(choices, table);
    KEEP(frame);
}

__attribute__((optimize("omit-frame-pointer"))) static void bare(uint64_t choices, const void *table, next call) {
    char frame[40];
    KEEP(frame);
    call(choices, table);
    KEEP(choices);
    KEEP(table);
}

void (*const shapes[])(uint64_t, const void *, next) = {stretched, small, large, bare};
