//! The builds for the platform that is being tested, and how to run them.
//!
//! `tests/run --platform NAME` sets `PLATFORM_FOLDER` to a folder with `known`, and perhaps `heapline` and the C API's
//! libraries; `PLATFORM_RUNNER` to the command that runs them, if they need one; `PLATFORM_CC` and `PLATFORM_CXX` to the
//! compilers that it has; and `PLATFORM_LIBRARIES` to what else the static library needs. Without those, the platform is
//! this one.

use crate::process::{build_folder, output_of};
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

pub struct Platform {
    pub name: String,
    pub folder: PathBuf,
    runner: Vec<String>,
}

impl Platform {
    pub fn native() -> Self {
        Self {
            name: "native".into(),
            folder: build_folder(),
            runner: Vec::new(),
        }
    }

    pub fn tested() -> Self {
        env::var_os("PLATFORM_FOLDER").map_or_else(Self::native, |folder| {
            let (folder, runner) = (
                PathBuf::from(folder),
                env::var("PLATFORM_RUNNER").unwrap_or_default(),
            );
            Self {
                name: folder.file_name().unwrap().to_string_lossy().into(),
                folder,
                runner: runner.split_whitespace().map(Into::into).collect(),
            }
        })
    }

    /// The variants of a platform have names that begin with its own.
    pub fn is(&self, name: &str) -> bool {
        self.name.starts_with(name)
    }

    pub fn command(&self, program: &Path) -> Command {
        let Some((runner, options)) = self.runner.split_first() else {
            return Command::new(program);
        };
        let mut command = Command::new(runner);
        command.args(options).arg(program);
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder
            .join(name)
            .with_extension(if self.is("windows") { "exe" } else { "" })
    }

    pub fn program(&self, name: &str) -> Command {
        match self.is("native") {
            true => crate::process::program(name),
            false => self.command(&self.path(name)),
        }
    }

    /// For sources with this extension.
    pub fn compiler(&self, extension: &str) -> Option<Command> {
        let (variable, native) = match extension {
            "cpp" => ("PLATFORM_CXX", "c++"),
            _ => ("PLATFORM_CC", "cc"),
        };
        match self.is("native") {
            true => Some(Command::new(native)),
            false => env::var_os(variable).map(Command::new),
        }
    }

    /// Adds one of the C API's libraries to a build.
    pub fn link(&self, build: &mut Command, library: &str) {
        let others = env::var("PLATFORM_LIBRARIES").unwrap_or_default();
        build.arg(self.folder.join(library)).arg("-lm");
        build.arg(format!("-Wl,-rpath,{}", self.folder.display()));
        build.args(others.split_whitespace());
    }

    /// Builds sources of `tests/platforms` in the folder.
    pub fn compile(&self, folder: &TempDir, names: &[&str], flags: &str) {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("platforms");
        let mut build = self.compiler("c").unwrap();
        build.args(names.iter().map(|name| sources.join(name)));
        build.args(["-g", "-O2", "-fPIC", "-w"]);
        output_of(build.args(flags.split(' ')).current_dir(folder));
    }

    /// A folder with `plugin.so`, and with `known-c` and its library. The program has the `extra` sources too.
    pub fn build_c(&self, extra: &[&str]) -> Option<TempDir> {
        let folder = self.compiler("c").map(|_| TempDir::new().unwrap())?;
        let program = "-o known-c -fno-builtin -pthread -L. -lknown -ldl -Wl,-rpath,$ORIGIN";
        self.compile(&folder, &["plugin.c"], "-shared -o plugin.so");
        self.compile(&folder, &["library.c"], "-shared -o libknown.so");
        self.compile(&folder, &[&["known.c"], extra].concat(), program);
        Some(folder)
    }
}

/// The library that a program links, or that is preloaded by hand.
pub fn shared_library() -> PathBuf {
    Platform::tested().folder.join("libheapline.so")
}
