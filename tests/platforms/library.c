/* Allocates before the program begins. */
#include <stdlib.h>

void *made_by_constructor;

__attribute__((constructor)) static void construct(void) { made_by_constructor = malloc(777); }
