/* A library with a thread-local, which allocates in its constructor and frees in its destructor. */
#include <stdlib.h>

static __thread char scratch[100];
static void *state;

__attribute__((constructor)) static void plugin_opens(void) { state = malloc(300); }
__attribute__((destructor)) static void plugin_closes(void) { free(state); }

static int plugin_leaks(void) { return malloc(11) != NULL; }

void use_thread_local(void) { scratch[0] = plugin_leaks(); }
