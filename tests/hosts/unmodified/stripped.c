/* Has one function to name. */
#include <stdlib.h>

void *level;

static void load_level(void) { level = malloc(4321); }

int main(void) { load_level(); }
