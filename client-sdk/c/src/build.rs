//! The build script. It lies beside the sources because the server's package takes this folder along.

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    println!("cargo::rustc-check-cfg=cfg(hooks, separate_libpthread, traces)");
    if std::env::var_os("DEP_HEAPLINE_TUNED").is_some() {
        println!("cargo::rustc-cfg=hooks");
        // With its name inside, a program that links the library shares the copy that is preloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libheapline.so");
        // Other libraries allocate in their constructors.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst,-z,nodelete");
    }
    // From 2.34 on, glibc has no such file to link with, and the compiler then only repeats the name.
    let mut compiler =
        std::process::Command::new(std::env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    let found = compiler.arg("-print-file-name=libpthread.so").output();
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu")
        && !found.is_ok_and(|found| found.stdout == b"libpthread.so\n")
    {
        println!("cargo::rustc-cfg=separate_libpthread");
    }
    if std::env::var_os("DEP_HEAPLINE_TRACES").is_some() {
        println!("cargo::rustc-cfg=traces");
        // See `linux/thread_locals.rs`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__tls_get_addr");
    }
}
