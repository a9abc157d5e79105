//! Finds the shared library's thread-locals without the loader.
//!
//! The loader's `__tls_get_addr` may call `realloc` and `free` after a `dlopen`, and our hooks need their
//! thread-locals to know that they are being re-entered. Stable Rust cannot ask for the initial-exec model,
//! so the linker sends those calls here. One variable that is addressed in that model makes the loader give
//! the whole library a fixed place beside the thread pointer, from which all the others follow.

std::arch::global_asm!(
    ".pushsection .tbss.heapline_anchor, \"awT\", @nobits",
    "heapline_anchor: .zero 1",
    ".popsection",
    ".pushsection .text.heapline_tls_get_addr, \"ax\", @progbits",
    ".globl __wrap___tls_get_addr",
    ".hidden __wrap___tls_get_addr",
    ".type __wrap___tls_get_addr, @function",
    "__wrap___tls_get_addr:",
    ".cfi_startproc",
    // The anchor's address, less its offset in the library's block, plus the offset that is asked for.
    "mov %fs:0, %rax",
    "add heapline_anchor@gottpoff(%rip), %rax",
    "lea heapline_anchor@dtpoff, %rcx",
    "sub %rcx, %rax",
    "add 8(%rdi), %rax",
    "ret",
    ".cfi_endproc",
    ".size __wrap___tls_get_addr, . - __wrap___tls_get_addr",
    ".popsection",
    options(att_syntax),
);
