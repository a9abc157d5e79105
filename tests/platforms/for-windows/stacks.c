/* Allocates at the end of many chains of calls, and writes down each stack as the system unwinds it: the callers of
 * `leaf`, innermost first. Its arguments are how many, the file to write, and two builds of `plugin.c`. */
#include "heapline.h"
#include "shapes.h"
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { CHOICE_BITS = 4, DEPTH = 200, THREADS = 3, ROUND = 100, STACK_BYTES = 32 << 20 };

Shape saves_rbp_above, frame_pointer_inside, hangs_on_rbx, machine_frame, chained;
static Shape *plugin_shape;
static HANDLE file;
static SRWLOCK turn;
static volatile LONG seeds;

OWN static void small(Choices choices, Next *next) { next(choices), KEEP(0); }

#define WITH_FRAME(name, bytes, ...)                                                                                  \
    OWN static void name(Choices choices, Next *next) {                                                               \
        __VA_ARGS__ char frame[bytes];                                                                                \
        next(choices), KEEP(frame);                                                                                   \
    }
WITH_FRAME(medium, 200)
WITH_FRAME(large, 9000)
WITH_FRAME(huge, 600000)
WITH_FRAME(aligned, 128, _Alignas(128))
__attribute__((optimize("O0"))) WITH_FRAME(unoptimised, 24)

OWN static void growing(Choices choices, Next *next) {
    KEEP(alloca(choices % 5000));
    next(choices), KEEP(0);
}

OWN static void crowded(Choices choices, Next *next) {
    __asm__ volatile("" : : : "rbx", "rbp", "rsi", "rdi", "r12", "r13", "r14", "r15", "xmm6", "xmm15");
    next(choices), KEEP(0);
}

struct call { Choices choices; Next *next; };

static int compare(const void *key, const void *other) {
    const struct call *call = key;
    call->next(call->choices);
    return 0;
}

OWN static void through_runtime(Choices choices, Next *next) {
    struct call call = {choices, next};
    KEEP(bsearch(&call, &call, 1, sizeof call, compare));
}

static LONG WINAPI handle(EXCEPTION_POINTERS *exception) {
    compare((void *)exception->ExceptionRecord->ExceptionInformation[0], NULL);
    return EXCEPTION_CONTINUE_EXECUTION;
}

OWN static void through_exception(Choices choices, Next *next) {
    struct call call = {choices, next};
    ULONG_PTR argument = (ULONG_PTR)&call;
    RaiseException(1, 0, 1, &argument), KEEP(0);
}

OWN static void through_plugin(Choices choices, Next *next) { plugin_shape(choices, next), KEEP(0); }

/* These are slow, or leave the whole stack to the system's unwinder. */
OWN static void rare(Choices choices, Next *next) {
    Shape *shapes[16] = {huge, hangs_on_rbx, through_exception};
    (shapes[choices % 16] ?: small)(choices, next), KEEP(0);
}

static void fail(const char *what) { fprintf(stderr, "%s\n", what), ExitProcess(1); }

OWN static void leaf(void) {
    void *captured[DEPTH], *data;
    char line[DEPTH * 40], path[MAX_PATH], *end = line;
    int depth = RtlCaptureStackBackTrace(0, DEPTH, captured, NULL), at = 0;
    DWORD64 base, named = 0, frame;
    CONTEXT context;
    free(malloc(8));
    for (RtlCaptureContext(&context);;) {
        RUNTIME_FUNCTION *function = RtlLookupFunctionEntry(context.Rip, &base, NULL);
        if (!function) fail("a frame has no function");
        if (base != named) GetModuleFileNameA((HMODULE)(named = base), path, sizeof path);
        if (at) end += sprintf(end, "%s+%x ", strrchr(path, '\\') + 1, (unsigned)(context.Rip - 1 - base));
        RtlVirtualUnwind(0, base, context.Rip, function, &context, &data, &frame, NULL);
        if (!context.Rip) break;
        if (++at >= depth || captured[at] != (void *)context.Rip) fail("the system's two unwinders disagree");
    }
    end[-1] = '\n';
    AcquireSRWLockExclusive(&turn);
    WriteFile(file, line, end - line, &(DWORD){0}, NULL);
    ReleaseSRWLockExclusive(&turn);
}

OWN static void next(Choices choices) {
    static Shape *const shapes[1 << CHOICE_BITS] = {
        small, medium, large, aligned, unoptimised, growing, crowded, through_runtime, through_plugin, rare,
        saves_rbp_above, frame_pointer_inside, machine_frame, chained, growing, through_plugin,
    };
    if (choices < 1 << CHOICE_BITS) leaf();
    else shapes[choices % (1 << CHOICE_BITS)](choices >> CHOICE_BITS, next);
    KEEP(0);
}

OWN static void allocate(void) {
    Choices scattered = InterlockedIncrement(&seeds) * 0x9e3779b97f4a7c15;
    scattered = (scattered ^ scattered >> 29) * 0xbf58476d1ce4e5b9;
    next((scattered | 1ull << 63) >> CHOICE_BITS * (scattered % 9)), KEEP(0);
}

static void WINAPI in_fiber(void *home) {
    for (;;) allocate(), SwitchToFiber(home);
}

/* Takes turns with a fiber. */
static DWORD WINAPI in_thread(void *unused) {
    void *fiber = CreateFiberEx(0, STACK_BYTES, 0, in_fiber, ConvertThreadToFiber(NULL));
    for (int i = 0; i < ROUND / (THREADS + 1); i++) i % 2 ? SwitchToFiber(fiber) : allocate();
    DeleteFiber(fiber);
    return 0;
}

int main(int count, char **arguments) {
    HMODULE first = NULL;
    file = CreateFileA(arguments[2], FILE_APPEND_DATA, 0, NULL, CREATE_ALWAYS, 0, NULL);
    AddVectoredExceptionHandler(1, handle);
    heapline_start(NULL);
    for (int round = 0; round < atoi(arguments[1]) / ROUND; round++) {
        HMODULE plugin = LoadLibraryA(arguments[3 + round % 2]);
        HANDLE threads[THREADS];
        if (!plugin || plugin != (first = first ?: plugin)) fail("the plugins do not share an address");
        plugin_shape = (Shape *)GetProcAddress(plugin, "in_plugin");
        for (int i = 0; i < THREADS; i++) threads[i] = CreateThread(NULL, 0, in_thread, NULL, 0, NULL);
        for (int i = 0; i < ROUND / (THREADS + 1); i++) allocate();
        WaitForMultipleObjects(THREADS, threads, TRUE, INFINITE);
        for (int i = 0; i < THREADS; i++) CloseHandle(threads[i]);
        FreeLibrary(plugin);
    }
}
