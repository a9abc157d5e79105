# Shapes that other compilers and the system make, and GCC does not.
    .intel_syntax noprefix
    .text
    .globl saves_rbp_above, frame_pointer_inside, hangs_on_rbx, machine_frame, chained

# Keeps rbp in its caller's frame, and uses it for something else.
    .seh_proc saves_rbp_above
saves_rbp_above:
    mov [rsp + 16], rbp
    sub rsp, 56
    .seh_stackalloc 56
    .seh_savereg rbp, 72
    movaps [rsp + 32], xmm6
    .seh_savexmm xmm6, 32
    .seh_endprologue
    mov ebp, 1
    call rdx
    mov rbp, [rsp + 72]
    add rsp, 56
    ret
    .seh_endproc

    .macro moving_frame name, register
    .seh_proc \name
\name:
    push \register
    .seh_pushreg \register
    sub rsp, 160
    .seh_stackalloc 160
    lea \register, [rsp + 96]
    .seh_setframe \register, 96
    mov [rsp + 128], rsi
    .seh_savereg rsi, 128
    .seh_endprologue
    mov eax, ecx
    and eax, 0x1f0
    sub rsp, rax
    call rdx
    nop
    lea rsp, [\register + 64]
    pop \register
    ret
    .seh_endproc
    .endm
    moving_frame frame_pointer_inside, rbp
    moving_frame hangs_on_rbx, rbx

# Pushes what an interrupt would, and goes on in a handler.
    .seh_proc machine_frame
machine_frame:
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    mov rax, rsp
    sub rsp, 64
    mov [rsp + 24], rax
    lea rax, [rip + 1f]
    mov [rsp], rax
    jmp handler
1:  nop
    add rsp, 40
    ret
    .seh_endproc

    .seh_proc handler
handler:
    .seh_pushframe
    sub rsp, 32
    .seh_stackalloc 32
    .seh_endprologue
    call rdx
    mov rax, [rsp + 32]
    mov rsp, [rsp + 56]
    jmp rax
    .seh_endproc

# Three parts, each of which adds to the codes of the one before. The second calls before its own prologue has ended.
chained:
    push rbx
    sub rsp, 48
second_part:
    test cl, 64
    jz 1f
    call rdx
    jmp 2f
1:  mov [rsp + 40], rbp
third_part:
    mov [rsp + 32], rsi
    mov ebp, 1
    call rdx
    mov rbp, [rsp + 40]
2:  add rsp, 48
    pop rbx
    ret
chained_end:

    .section .pdata
    .rva chained, second_part, first_codes
    .rva second_part, third_part, second_codes
    .rva third_part, chained_end, third_codes
    .section .xdata
    .balign 4
first_codes:
    .byte 1, 5, 2, 0,  5, 0x52,  1, 0x30
second_codes:
    .byte 0x21, third_part - second_part, 2, 0,  third_part - second_part, 0x54, 5, 0
    .rva chained, second_part, first_codes
third_codes:
    .byte 0x21, 5, 2, 0,  5, 0x64, 4, 0
    .rva second_part, third_part, second_codes
