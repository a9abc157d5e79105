fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Tells the server's build script where to find these sources.
    println!(
        "cargo::metadata=root={}",
        std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default()
    );
}
