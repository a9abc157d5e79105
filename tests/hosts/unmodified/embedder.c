// Loads Python late, runs a script with it, and unloads it; twice, if the script returns.
#include <dlfcn.h>

int main(int count, char **arguments) {
    for (int round = 0; round < 2; round++) {
        void *python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
        int (*run)(int, char **) = python ? dlsym(python, "Py_BytesMain") : 0;
        if (!run || run(count - 2, arguments + 2)) return 1;
        dlclose(python);
    }
}
