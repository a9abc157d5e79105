/* Preloaded into Wine. The first thread to end has glibc load its unwinder, under the loader's lock. If the process
 * exits just then, Wine kills that thread, waits for the lock, and is itself killed half a second later. */
#include <execinfo.h>

__attribute__((constructor)) static void load_unwinder(void) {
    void *frame;
    backtrace(&frame, 1);
}
