//! Builds the library that `run` and `record` preload, for the binary to carry: `cargo install` installs
//! nothing else.
//!
//! Cargo cannot yet hand one package another's shared library, so this runs Cargo again. It writes the manifest
//! itself, because a published package cannot hold a second one; `c-library` is a link to the sources.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(preloads, attaches)");
    if env::var_os("DEP_HEAPLINE_TUNED").is_none() || env::var_os("CARGO_CFG_FUZZING").is_some() {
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
    follow_lock_file(&server, &project)?;
    let is_release = env::var("PROFILE")? == "release";
    let output = cargo(&project, "build")
        .args(["--locked", "--target-dir", "target"])
        .args(is_release.then_some("--release"))
        .output()?;
    if !output.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        return Err("cannot build the preloaded library".into());
    }
    let built = project
        .join("target")
        .join(env::var("TARGET")?)
        .join(if is_release { "release" } else { "debug" });
    let (library, mut hasher) = (
        fs::read(built.join("libheapline.so"))?,
        DefaultHasher::new(),
    );
    hasher.write(&library);
    fs::write(out.join("libheapline.so"), library)?;
    println!("cargo::rustc-env=LIBRARY_HASH={:016x}", hasher.finish());
    println!("cargo::rustc-cfg=preloads");
    if env::var_os("DEP_HEAPLINE_TRACES").is_some() {
        println!("cargo::rustc-cfg=attaches");
    }
    Ok(())
}

/// Locks the project to the server's versions.
///
/// `cargo install` without `--locked` downloads newer ones instead, and only then are those used.
fn follow_lock_file(server: &Path, project: &Path) -> io::Result<()> {
    let lock = project.join("Cargo.lock");
    let mut places = server.ancestors().take(2).map(|at| at.join("Cargo.lock"));
    if let Some(ours) = places.find(|lock| lock.exists()) {
        println!("cargo::rerun-if-changed={}", ours.display());
        fs::write(&lock, fs::read(ours)?)?;
        // This drops the entries that the library does not use, and fails if one that it does is not at hand.
        if cargo(project, "tree").output()?.status.success() {
            return Ok(());
        }
    }
    fs::write(lock, "")?;
    // The build reports a failure.
    cargo(project, "tree").output().map(drop)
}

/// The SDK and the hooks are optimised as one. Of the packages named for less, little is left after that.
fn manifest(sources: &Path, sdk: &Path, proto: &Path) -> String {
    let (root, script) = (sources.join("lib.rs"), sources.join("build.rs"));
    format!(
        r#"
package = {{ name = "heapline-c", edition = "2024", build = {script:?} }}
lib = {{ name = "heapline", path = {root:?}, crate-type = ["cdylib"] }}
workspace = {{}}
features = {{ default = ["__preload"], __preload = [] }}
patch.crates-io.heapline-proto.path = {proto:?}
profile.dev = {{ debug = false, strip = "debuginfo" }}

[profile.release]
lto = true
codegen-units = 1
strip = "debuginfo"
package.backtrace.opt-level = 1
package.data-encoding.opt-level = 0
package.futures-util.opt-level = 1
package.http.opt-level = 1
package.mio.opt-level = 1
package.object.opt-level = 0
package.socket2.opt-level = 1
package.tokio.opt-level = 1
package.tungstenite.opt-level = 1

[dependencies]
libc = "0.2"
sdk = {{ package = "heapline", path = {sdk:?}, default-features = false, features = ["__c-library"] }}
"#
    )
}

fn cargo(project: &Path, subcommand: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(project)
        .args([subcommand, "--offline", "--target"])
        .args(env::var_os("TARGET"))
        // A shared folder would be locked by the Cargo that runs us.
        .env("CARGO_BUILD_BUILD_DIR", project.join("target"))
        // Lints, sanitizers and static linking are meant for the server.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=-crt-static");
    if let (Ok(target), Ok(linker)) = (env::var("TARGET"), env::var("RUSTC_LINKER")) {
        cargo.arg(format!("--config=target.{target}.linker={linker:?}"));
    }
    cargo
}
