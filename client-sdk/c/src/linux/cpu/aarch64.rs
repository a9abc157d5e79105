//! The bodies of the hooks that Rust cannot express, for Arm.

/// Calls a function with the first three arguments, and then jumps to the one that it returns.
#[cfg(target_env = "gnu")]
macro_rules! jump_to_result {
    ($function:path) => {
        std::arch::naked_asm!(
            "stp x0, x1, [sp, -32]!", "stp x2, x30, [sp, 16]", "bl {}", "mov x16, x0",
            "ldp x2, x30, [sp, 16]", "ldp x0, x1, [sp], 32", "br x16",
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
        std::arch::naked_asm!(concat!(".weak ", $name), "b {}", sym $function)
    };
}
#[cfg(separate_libpthread)]
pub(super) use jump_from_weak;

/// Calls a function with the first argument, and with an array of the others. Those that came in registers go just below
/// those that came on the stack.
macro_rules! call_with_array {
    ($function:path) => {
        std::arch::naked_asm!(
            "stp x30, x1, [sp, -64]!", "stp x2, x3, [sp, 16]", "stp x4, x5, [sp, 32]", "stp x6, x7, [sp, 48]",
            "add x1, sp, 8", "bl {}", "ldr x30, [sp], 64", "ret",
            sym $function,
        )
    };
}
pub(super) use call_with_array;

/// Calls a stub's hook, given where an entry has that and its flag. The stub has put the entry's address in `x17`.
macro_rules! call_keeping_registers {
    ($hook:expr, $gives_nothing:expr) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, -16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "mov x29, sp",
            ".cfi_def_cfa_register x29",
            "sub sp, sp, 672",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18",
            "str x\\n, [sp, 8 * \\n]",
            ".endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
            "str q\\n, [sp, 160 + 16 * \\n]",
            ".endr",
            "mov x5, x17",
            "ldr x16, [x17, {hook}]",
            "blr x16",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
            "ldr q\\n, [sp, 160 + 16 * \\n]",
            ".endr",
            ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18",
            "ldr x\\n, [sp, 8 * \\n]",
            ".endr",
            "ldrb w16, [x17, {gives_nothing}]",
            "cbz w16, 2f",
            "ldr x0, [sp]",
            "2: mov sp, x29",
            "ldp x29, x30, [sp], 16",
            ".cfi_def_cfa sp, 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            hook = const $hook,
            gives_nothing = const $gives_nothing,
        )
    };
}
pub(super) use call_keeping_registers;
