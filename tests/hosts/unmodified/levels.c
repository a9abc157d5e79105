// Keeps 300 textures, and reaches its peak with 100 buffers that it frees.
#include <stdlib.h>

static void *textures[300], *buffers[100];

void load_textures(void) {
  for (int i = 0; i < 300; i++) textures[i] = malloc(4096);
}

void größe(void) {
  for (int i = 0; i < 100; i++) buffers[i] = malloc(20000);
  for (int i = 0; i < 100; i++) free(buffers[i]);
}

int main(void) {
#ifdef REBUILT
  srand(1);
#endif
  load_textures();
  größe();
  return 0;
}
