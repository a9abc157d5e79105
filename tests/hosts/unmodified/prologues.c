/* An allocator of the program's own, whose functions begin in each way that is awkward to move. Build it with -O0.
   With LOOPING, one cannot be moved at all. */
#include <stdlib.h>
#include <string.h>

static _Alignas(4096) char arena[8 << 20];
static size_t used;
long calls, frees;

void *take(size_t alignment, size_t size) {
    size_t start = (used + 16 + alignment - 1) / alignment * alignment;
    used = start + size;
    ((size_t *)(arena + start))[-1] = size;
    return arena + start;
}

void *resize(void *old, size_t size) {
    size_t had = old ? ((size_t *)old)[-1] : 0;
    void *new = memcpy(malloc(size), old, had < size ? had : size);
    return free(old), new;
}

#define FUNCTION(name, code) \
    ".p2align 4; .globl " #name "; .type " #name ", @function;" #name ":" code "; .size " #name ", . - " #name ";"

__asm__(".intel_syntax noprefix; .text;"
        /* An operand that counts from the instruction's end, with a constant after it. */
        FUNCTION(malloc, "add qword ptr [rip + calls], 3; mov rsi, rdi; mov edi, 16; jmp take")
        /* A short branch. Its callers know that it changes no register. */
        FUNCTION(free, "test rdi, rdi; jz 1f; inc qword ptr [rip + frees]; 1: ret")
        /* A call. */
        FUNCTION(realloc, "push rax; call resize; pop rcx; ret")
        /* Shorter than a jump. */
        FUNCTION(calloc, "jmp 2f") ".p2align 4; 2: imul rdi, rsi; jmp malloc;"
#ifdef LOOPING
        FUNCTION(memalign, "xor eax, eax; 3: inc eax; cmp eax, 2; jb 3b; jmp take")
#else
        FUNCTION(memalign, "{disp32} jmp take")
#endif
        FUNCTION(free_keeps_registers,
                 "mov eax, 1; mov ecx, 2; mov edx, 3; mov esi, 4; mov r8d, 5; mov r9d, 6; mov r10d, 7; mov r11d, 8;"
                 "movq xmm0, rcx; movq xmm15, rdx; call free;"
                 ".irp r, rcx, rdx, rsi, r8, r9, r10, r11; imul rax, 10; add rax, \\r; .endr;"
                 ".irp r, xmm0, xmm15; imul rax, 10; movq rcx, \\r; add rax, rcx; .endr; ret")
        ".att_syntax");

void *memalign(size_t, size_t);
long free_keeps_registers(void *);

/* Six allocations, of which 100 + 60 + 700 + 5 bytes stay. */
static int exercise(void) {
    long calls_before = calls, frees_before = frees;
    malloc(100);
    calloc(6, 10);
    free(NULL);
    char *text = realloc(strcpy(malloc(7), "moved"), 700);
    return (size_t)memalign(256, 5) % 256 == 0 && free_keeps_registers(malloc(9)) == 1234567823 &&
           !strcmp(text, "moved") && calls - calls_before == 15 && frees - frees_before == 2;
}

int main(void) { return !exercise(); }
