//! The builds for the platform that is being tested, and how to run them.
//!
//! `tests/run --platform NAME` sets `PLATFORM_FOLDER` to a folder with `known`, and perhaps `heapline`; `PLATFORM_RUNNER`
//! to the command that runs them, if they need one; and `PLATFORM_CC` to the C compiler, unless C is not tested. Without
//! those, the platform is this one.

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
    compiler: Option<String>,
}

impl Platform {
    pub fn native() -> Self {
        Self {
            name: "native".into(),
            folder: build_folder(),
            runner: Vec::new(),
            compiler: Some("cc".into()),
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
                compiler: env::var("PLATFORM_CC").ok(),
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

    /// A folder with `plugin.so`, and with `known-c` and its library. The program has the `extra` sources too.
    pub fn build_c(&self, extra: &[&str]) -> Option<TempDir> {
        let (compiler, folder) = (self.compiler.as_ref()?, TempDir::new().unwrap());
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("platforms");
        let program = "-o known-c -fno-builtin -pthread -L. -lknown -ldl -Wl,-rpath,$ORIGIN";
        for (names, flags) in [
            (&["plugin.c"][..], "-shared -o plugin.so"),
            (&["library.c"], "-shared -o libknown.so"),
            (&[&["known.c"], extra].concat(), program),
        ] {
            let mut build = Command::new(compiler);
            build.args(names.iter().map(|name| sources.join(name)));
            build
                .args(["-g", "-O2", "-fPIC", "-w"])
                .args(flags.split(' '));
            output_of(build.current_dir(&folder));
        }
        Some(folder)
    }
}
