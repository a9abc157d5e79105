//! The bodies of the hooks that Rust cannot express, for x86-64.

/// Calls a function with the first three arguments, and then jumps to the one that it returns.
#[cfg(target_env = "gnu")]
macro_rules! jump_to_result {
    ($function:path) => {
        std::arch::naked_asm!(
            "push rdi", "push rsi", "push rdx", "call {}", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
            sym $function,
        )
    };
}
#[cfg(target_env = "gnu")]
pub(super) use jump_to_result;

/// Jumps to a function, and lets another definition of the hook's own name win. The assembler remarks on that.
#[cfg(separate_libpthread)]
macro_rules! jump_from_weak {
    ($name:literal, $function:path) => {
        std::arch::naked_asm!(concat!(".weak ", $name), "jmp {}", sym $function)
    };
}
#[cfg(separate_libpthread)]
pub(super) use jump_from_weak;

/// Calls a function with the first argument, and with an array of the others. Those that came in registers go just below
/// those that came on the stack, where the return address was.
macro_rules! call_with_array {
    ($function:path) => {
        std::arch::naked_asm!(
            "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi",
            "mov rsi, rsp", "push rax", "call {}",
            "pop rcx", "add rsp, 40", "push rcx", "ret",
            sym $function,
        )
    };
}
pub(super) use call_with_array;

/// Calls a stub's hook, given where an entry has that and its flag. The stub has pushed the caller's `r9`.
macro_rules! call_keeping_registers {
    ($hook:expr, $gives_nothing:expr) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_def_cfa_offset 16",
            "push rbp",
            ".cfi_def_cfa_offset 24",
            ".cfi_offset rbp, -24",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            ".irp register, rdi, rsi, rdx, rcx, r8, r10, r11, r9, rax",
            "push \\register",
            ".endr",
            "sub rsp, 256",
            "and rsp, -16",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "movaps [rsp + 16 * \\n], xmm\\n",
            ".endr",
            "call [r9 + {hook}]",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "movaps xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "lea rsp, [rbp - 72]",
            "pop rdi",
            "pop r9",
            "cmp byte ptr [r9 + {gives_nothing}], 0",
            "cmovne rax, rdi",
            ".irp register, r11, r10, r8, rcx, rdx, rsi, rdi, rbp",
            "pop \\register",
            ".endr",
            ".cfi_def_cfa rsp, 16",
            ".cfi_restore rbp",
            "pop r9",
            ".cfi_def_cfa_offset 8",
            "ret",
            ".cfi_endproc",
            hook = const $hook,
            gives_nothing = const $gives_nothing,
        )
    };
}
pub(super) use call_keeping_registers;
