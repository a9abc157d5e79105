/* Loads the plugin in its second argument, in the way that the first names, several times over. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void *host_makes(void) { return malloc(1000); }

int main(int count, char **arguments) {
    int is_deep = !strcmp(arguments[1], "deepbind");
    /* There are only 16 namespaces, so each must really go. */
    for (int round = 1; round <= 20; round++) {
        void *plugin = is_deep ? dlopen(arguments[2], RTLD_LAZY | RTLD_DEEPBIND)
                               : dlmopen(LM_ID_NEWLM, arguments[2], round % 2 ? RTLD_NOW : RTLD_LAZY);
        ((void (*)(void))dlsym(plugin, "use_thread_local"))();
        void (*its_free)(void *) = dlsym(plugin, "free");
        if (count > 3) its_free(host_makes());
        if (round < 20) dlclose(plugin);
    }
    _Exit(0);
}
