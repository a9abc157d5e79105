//! Stands in for Visual Studio's `msvcrt.lib`: starts a Rust program, and imports the rest from Wine's runtimes.
#![no_std]
#![allow(dead_code)]

#[link(name = "ucrtbase", kind = "raw-dylib")]
unsafe extern "C" {
    fn exit(status: i32) -> !;
    fn free();
    fn memcmp();
    fn memcpy();
    fn memmove();
    fn memset();
    fn strlen();
    fn wcslen();
    fn ceil();
    fn exp();
    fn expm1();
    fn log1p();
    fn floor();
    fn log();
    fn log2();
    fn pow();
    fn round();
    fn trunc();
}

#[link(name = "vcruntime140", kind = "raw-dylib")]
unsafe extern "C" {
    fn _CxxThrowException();
    fn __CxxFrameHandler3();
}

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "C" {
    fn __chkstk();
    fn NtCreateNamedPipeFile();
}

unsafe extern "C" {
    fn main(count: i32, arguments: usize) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mainCRTStartup() {
    // SAFETY: on Windows, Rust asks the system for the arguments.
    unsafe { exit(main(0, 0)) }
}

// The linker sorts sections by name, so these enclose the thread-locals and the list of their callbacks.
core::arch::global_asm!(
    r#"
    .section .tls, "dw"
    locals: .quad 0
    .section .tls$ZZZ, "dw"
    locals_end: .quad 0
    .section .CRT$XLA, "dr"
    .balign 8
    .quad 0
    callbacks:
    .section .CRT$XLZ, "dr"
    .balign 8
    .quad 0

    .data
    .balign 8
    .globl _tls_used, _tls_index, _fltused, "??_7type_info@@6B@"
    _tls_used: .quad locals, locals_end, _tls_index, callbacks, 0
    _tls_index:
    .quad 0
    _fltused:
    "??_7type_info@@6B@": .quad 0
    "#
);
