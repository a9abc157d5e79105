//! Builds the library that `run` and `record` preload, for the binary to carry: `cargo install` installs
//! nothing else.
//!
//! Cargo cannot yet hand one package another's shared library, so this runs Cargo again. It writes the manifest
//! itself, because a published package cannot hold a second one; `c-library` is a link to the sources.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(preloads)");
    if env::var("TARGET")? != TARGET || env::var_os("CARGO_CFG_FUZZING").is_some() {
        return Ok(());
    }
    let folder = |variable| env::var(variable).map(PathBuf::from);
    let (server, out) = (folder("CARGO_MANIFEST_DIR")?, folder("OUT_DIR")?);
    let (sdk, proto) = (
        folder("DEP_HEAPLINE_ROOT")?,
        folder("DEP_HEAPLINE_PROTO_ROOT")?,
    );
    let sources = server.join("c-library").canonicalize()?;
    for input in [
        &sources,
        &sdk.join("src"),
        &sdk.join("Cargo.toml"),
        &proto.join("src"),
    ] {
        println!("cargo::rerun-if-changed={}", input.display());
    }

    // Outside `OUT_DIR`, so that builds, tests and checks of one profile share it.
    let project = out.ancestors().nth(3).unwrap_or(&out).join("preload");
    fs::create_dir_all(&project)?;
    let (manifest, path) = (manifest(&sources, &sdk, &proto), project.join("Cargo.toml"));
    if fs::read_to_string(&path).ok().as_ref() != Some(&manifest) {
        fs::write(path, manifest)?;
    }
    let is_release = env::var("PROFILE")? == "release";
    let lock = project.join("Cargo.lock");
    if let Some(ours) = server
        .ancestors()
        .take(2)
        .map(|at| at.join("Cargo.lock"))
        .find(|lock| lock.exists())
    {
        fs::write(&lock, fs::read(ours)?)?;
    }
    let mut output = build(&project, is_release)?;
    // `cargo install` ignores lock files, and may have downloaded other versions.
    if !output.status.success() && fs::remove_file(lock).is_ok() {
        output = build(&project, is_release)?;
    }
    if !output.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        return Err("cannot build the preloaded library".into());
    }
    let built =
        project
            .join("target")
            .join(TARGET)
            .join(if is_release { "release" } else { "debug" });
    fs::copy(built.join("libheapline.so"), out.join("libheapline.so"))?;
    println!("cargo::rustc-cfg=preloads");
    Ok(())
}

fn manifest(sources: &Path, sdk: &Path, proto: &Path) -> String {
    let (root, script) = (sources.join("lib.rs"), sources.join("build.rs"));
    format!(
        r#"
package = {{ name = "heapline-c", edition = "2024", build = {script:?} }}
lib = {{ name = "heapline", path = {root:?}, crate-type = ["cdylib"] }}
workspace = {{}}
patch.crates-io.heapline-proto.path = {proto:?}
profile.dev = {{ debug = false, strip = "debuginfo" }}
profile.release = {{ lto = true, codegen-units = 1, strip = "debuginfo" }}

[dependencies]
libc = "0.2"
sdk = {{ package = "heapline", path = {sdk:?}, default-features = false, features = ["__c-library"] }}
"#
    )
}

fn build(project: &Path, is_release: bool) -> std::io::Result<Output> {
    Command::new(env!("CARGO"))
        .current_dir(project)
        .args([
            "build",
            "--offline",
            "--target",
            TARGET,
            "--target-dir",
            "target",
        ])
        .args(is_release.then_some("--release"))
        // A shared folder would be locked by the Cargo that runs us.
        .env("CARGO_BUILD_BUILD_DIR", project.join("target"))
        // Lints, sanitizers and static linking are meant for the server.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .output()
}
