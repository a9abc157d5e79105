fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Tells the server's build script where to find these sources.
    println!(
        "cargo::metadata=root={}",
        std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default()
    );
    println!("cargo::rustc-check-cfg=cfg(traces, tuned, tuned_windows)");
    let is = |key: &str, value: &str| {
        std::env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|v| v == value)
    };
    if is("OS", "linux")
        && (is("ARCH", "x86_64") || is("ARCH", "aarch64"))
        && (is("ENV", "gnu") || is("ENV", "musl"))
        && is("POINTER_WIDTH", "64")
        && is("ENDIAN", "little")
    {
        // The C library's and the server's build scripts read these too.
        println!("cargo::rustc-cfg=tuned");
        println!("cargo::metadata=tuned=yes");
        // Scans and attaching stop the program's threads, and know their registers and glibc's ways.
        if is("ARCH", "x86_64") && is("ENV", "gnu") {
            println!("cargo::rustc-cfg=traces");
            println!("cargo::metadata=traces=yes");
        }
    }
    if is("OS", "windows") && is("ARCH", "x86_64") {
        println!("cargo::rustc-cfg=tuned_windows");
    }
}
