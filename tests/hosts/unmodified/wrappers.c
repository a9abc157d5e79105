// Every block comes through wrappers: one that says so in its name, and one that does not.
#include <stdlib.h>

void *volatile kept;

void *xmalloc(size_t size) { return malloc(size); }
void *obtain(size_t size) { return xmalloc(size); }

void load_map(void) { kept = obtain(6000); }
void load_sound(void) { kept = obtain(5000); }
void load_font(void) { kept = obtain(4000); }
void load_mesh(void) { kept = obtain(3000); }
void load_script(void) { kept = obtain(2000); }
void allocate_buffers(void) { kept = xmalloc(1000); }

int main(void) {
    load_map();
    load_sound();
    load_font();
    load_mesh();
    load_script();
    allocate_buffers();
}
