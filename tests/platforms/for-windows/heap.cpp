// Gets blocks in each way that Windows' runtimes offer. Its argument is the build of `late.c`.
#include "heapline.h"
#include "shapes.h"
#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

struct alignas(64) Line { char bytes[640]; };

extern "C" {
HRESULT WINAPI SetThreadDescription(HANDLE, PCWSTR);

OWN void load_level() {
    for (int i = 0; i < 100; i++) KEEP(malloc(1000));
}

OWN void churn() {
    HEAPLINE_ZONE("update");
    for (int i = 0; i < 500; i++) free(calloc(6, 8));
}

OWN void grow() {
    void *block = nullptr;
    for (size_t size = 16; size <= 65536; size *= 2) block = realloc(block, size);
    KEEP(realloc(block, 0));
}

OWN void line_up() {
    KEEP(_aligned_realloc(_aligned_malloc(100, 64), 3000, 64));
    _aligned_free(_aligned_offset_malloc(500, 128, 8));
    KEEP(0);
}

OWN void objects() {
    KEEP(new char[70]);
    KEEP(new Line);
    int *number = new int;
    KEEP(number);
    delete number;
    KEEP(0);
}

OWN void duplicate() {
    KEEP(_strdup("eleven long"));
    free(_wcsdup(L"four"));
    KEEP(0);
}

OWN void from_the_system() {
    KEEP(HeapReAlloc(GetProcessHeap(), 0, HeapAlloc(GetProcessHeap(), 0, 11), 22));
    HeapFree(GetProcessHeap(), 0, HeapAlloc(GetProcessHeap(), 0, 33));
    HANDLE own = HeapCreate(0, 0, 0);
    KEEP(HeapAlloc(own, 0, 44));
    HeapDestroy(own);
}

OWN void burst() {
    free(malloc(4 << 20));
    KEEP(0);
}

OWN void keep_errors() {
    SetLastError(errno = 77);
    free(realloc(malloc(1), 2));
    if (GetLastError() != 77 || errno != 77 || malloc(size_t(1) << 60) || errno != ENOMEM) ExitProcess(1);
}

OWN DWORD WINAPI in_thread(void *) {
    KEEP(malloc(25));
    SetThreadDescription(GetCurrentThread(), L"chargé");
    KEEP(malloc(26));
    return 0;
}

OWN void at_the_end() { KEEP(malloc(61)); }
}

int main(int, char **arguments) {
    heapline_start("game");
    keep_errors(), load_level();
    for (int frame = 0; frame < 10; frame++) churn(), heapline_frame();
    grow(), line_up(), objects(), duplicate(), from_the_system(), burst();
    WaitForSingleObject(CreateThread(nullptr, 0, in_thread, nullptr, 0, nullptr), INFINITE);
    FreeLibrary(LoadLibraryA(arguments[1]));
    atexit(at_the_end);
    // The runtime keeps what it allocates for this.
    fputs("done", fopen("NUL", "w"));
}
