/* Is built twice, to the same addresses with other frames. */
#include "shapes.h"

__declspec(dllexport) void in_plugin(Choices choices, Next *next) {
    char frame[FRAME];
    next(choices);
    KEEP(frame);
}
