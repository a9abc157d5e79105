//! The build script. It lies beside the sources because the server's package takes this folder along.

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    println!("cargo::rustc-check-cfg=cfg(hooks, traces)");
    if std::env::var_os("DEP_HEAPLINE_TUNED").is_some() {
        println!("cargo::rustc-cfg=hooks");
        // With its name inside, a program that links the library shares the copy that is preloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libheapline.so");
        // Other libraries allocate in their constructors.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst,-z,nodelete");
    }
    if std::env::var_os("DEP_HEAPLINE_TRACES").is_some() {
        println!("cargo::rustc-cfg=traces");
        // See `linux/thread_locals.rs`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__tls_get_addr");
    }
}
