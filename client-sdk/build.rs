fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Tells the server's build script where to find these sources.
    println!(
        "cargo::metadata=root={}",
        std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default()
    );
    println!("cargo::rustc-check-cfg=cfg(tuned, tuned_windows)");
    let is = |key: &str, value: &str| {
        std::env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|v| v == value)
    };
    if is("OS", "linux") && is("ARCH", "x86_64") && is("ENV", "gnu") && is("POINTER_WIDTH", "64") {
        println!("cargo::rustc-cfg=tuned");
    }
    if is("OS", "windows") && is("ARCH", "x86_64") {
        println!("cargo::rustc-cfg=tuned_windows");
    }
}
