/* A library that is loaded during the run. */
#include "shapes.h"
#include <malloc.h>

OWN __attribute__((constructor)) static void in_late_library(void) { KEEP(_aligned_malloc(81, 32)); }
