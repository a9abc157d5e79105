// Allocates on both sides of gprofng's bucket bounds, leaks some, and reaches one peak from three stacks.
// It has no realloc, which gprofng 2.40 takes for a leak.
#include <stdlib.h>
#include <unistd.h>

static const size_t BOUNDS[] = {1 << 10, 8 << 10, 32 << 10, 128 << 10, 256 << 10, 512 << 10, 1 << 20, 10 << 20};
static const size_t SPIKE = (100 << 20) + 1;

static void churn(size_t size) { free(malloc(size)); }
static void *leak(size_t size) { return calloc(1, size); }

static void spike(void) {
  churn(SPIKE);
  usleep(5000);
}

int main(int count, char **arguments) {
  int rounds = count > 1 ? atoi(arguments[1]) : 1;
  for (int round = 0; round < rounds; round++) {
    for (int bound = 0; bound < 8; bound++) {
      churn(BOUNDS[bound]);
      churn(BOUNDS[bound] + 1);
      if (bound % 3 == 0) leak(BOUNDS[bound] + round);
    }
    leak(3);
  }
  spike();
  spike();
  spike();
  return 0;
}
