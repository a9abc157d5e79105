/* Allocates before the program begins, and frees a part after it has ended. */
#include <stdlib.h>

void *made_by_constructor;
static void *volatile for_destructor;

__attribute__((constructor)) static void construct(void) {
    made_by_constructor = malloc(777);
    for_destructor = malloc(333);
}

__attribute__((destructor)) static void destruct(void) { free(for_destructor); }
