// Has just enough of a Python to be taken for one.
#include <stdlib.h>

const char *Py_GetVersion(void) { return VERSION; }
#ifdef MARK
void MARK(void) {}
#endif

void *make_object(void) { return malloc(123456); }

int main(void) { return !make_object(); }
