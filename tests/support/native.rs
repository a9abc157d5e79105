//! Builds the hosts that are written in C and C++.

use crate::{platform::Platform, process::output_of};
use std::{
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// A program of `hosts/unmodified`, built.
pub struct Built(TempDir);

impl Built {
    pub fn new(source: &str, flags: &[&str]) -> Self {
        let built = Self(TempDir::new().unwrap());
        let extension = source.rsplit('.').next().unwrap();
        let mut build = Platform::tested().compiler(extension).unwrap();
        build.arg(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("hosts/unmodified")
                .join(source),
        );
        output_of(
            build
                .args(["-g", "-O0", "-fno-builtin", "-pthread", "-w"])
                .args(flags)
                .arg("-o")
                .arg(built.path()),
        );
        built
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    pub fn command(&self, scenario: &str) -> Command {
        let mut command = Command::new(self.path());
        command.arg(scenario);
        command
    }
}

/// A folder with `first.so` and `second.so`, which have the same layout but other names and frames.
pub fn libraries() -> TempDir {
    let folder = TempDir::new().unwrap();
    for (library, function, frame) in [
        ("first", "plugin_aaaa", 200),
        ("second", "plugin_bbbb", 600),
    ] {
        let mut build = Platform::tested().compiler("c").unwrap();
        build.args([
            "-shared",
            "-fPIC",
            "-O2",
            "-g",
            concat!(env!("CARGO_MANIFEST_DIR"), "/hosts/native.c"),
        ]);
        build.args([
            format!("-DPLUGIN_NAME={function}"),
            format!("-DPLUGIN_FRAME={frame}"),
        ]);
        output_of(
            build
                .arg("-o")
                .arg(folder.path().join(format!("{library}.so"))),
        );
    }
    folder
}
