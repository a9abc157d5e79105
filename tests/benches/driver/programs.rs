//! The programs that are timed: the real ones that judge exact mode, and the builds of `tests/workloads`.

use crate::measure::{Job, with};
use heapline_tests::{
    eventually,
    process::{build_folder, output_of},
};
use serde_json::Value;
use std::{
    env, fs,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");

#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    Tuning,
    /// Nobody tunes to these, so that they stand for the users' programs.
    HeldOut,
}

impl Half {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tuning => "tuning",
            Self::HeldOut => "held-out",
        }
    }
}

pub struct Program {
    pub name: &'static str,
    pub half: Half,
    /// `None` for a workload that links the SDK.
    unmodified: Option<fn() -> Job>,
}

pub static PROGRAMS: [Program; 19] = [
    linked("regex", Half::Tuning),
    linked("toml", Half::Tuning),
    linked("syn", Half::Tuning),
    linked("json", Half::Tuning),
    linked("btree", Half::Tuning),
    preloaded("sqlite3", Half::Tuning, sqlite),
    preloaded("python3", Half::Tuning, python),
    preloaded("cc1plus", Half::Tuning, compiler),
    preloaded("redis", Half::Tuning, redis),
    linked("hyper", Half::HeldOut),
    linked("markdown", Half::HeldOut),
    linked("minijinja", Half::HeldOut),
    linked("yaml", Half::HeldOut),
    linked("rationals", Half::HeldOut),
    preloaded("perl", Half::HeldOut, || {
        script("perl", &[], "log.pl").into()
    }),
    preloaded("jq", Half::HeldOut, || {
        script("jq", &["-nf"], "teams.jq").into()
    }),
    preloaded("bash", Half::HeldOut, || {
        script("bash", &[], "paths.sh").into()
    }),
    preloaded("lua", Half::HeldOut, || {
        script("lua5.4", &[], "particles.lua").into()
    }),
    preloaded("xmllint", Half::HeldOut, xmllint),
];

const fn linked(name: &'static str, half: Half) -> Program {
    Program {
        name,
        half,
        unmodified: None,
    }
}

const fn preloaded(name: &'static str, half: Half, job: fn() -> Job) -> Program {
    Program {
        name,
        half,
        unmodified: Some(job),
    }
}

impl Program {
    pub fn is_linked(&self) -> bool {
        self.unmodified.is_none()
    }

    pub fn plain(&self) -> Job {
        self.job(plain)
    }

    pub fn profiled(&self) -> Job {
        self.job(profiled)
    }

    fn job(&self, build: fn(&[&str]) -> Command) -> Job {
        self.unmodified
            .map_or_else(|| build(&arguments_of(self.name)).into(), |job| job())
    }
}

/// A build of `tests/workloads`, where `tests/bench` puts it.
pub fn workload(build: &str, arguments: &[&str]) -> Command {
    let chosen = env::var_os(format!("HEAPLINE_BENCH_{}", build.to_uppercase()));
    let built = || {
        build_folder()
            .with_file_name("workloads/release")
            .join(build)
    };
    let mut command = Command::new(chosen.map_or_else(built, PathBuf::from));
    command.args(arguments);
    command
}

pub fn plain(arguments: &[&str]) -> Command {
    workload("plain", arguments)
}

pub fn profiled(arguments: &[&str]) -> Command {
    workload("profiled", arguments)
}

pub fn arguments_of(workload: &str) -> Vec<&str> {
    static SOURCE: LazyLock<String> = LazyLock::new(rust_source);
    match workload {
        "syn" => vec![workload, &SOURCE],
        "churn" => vec!["stacks", "64"],
        _ => vec![workload],
    }
}

/// syn's own `expr.rs`, of about 140 KB, which the lock file pins.
fn rust_source() -> String {
    let metadata = output_of(
        Command::new("cargo")
            .args(["metadata", "--format-version=1"])
            .current_dir(WORKLOADS),
    );
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let syn = packages.iter().find(|package| {
        package["name"] == "syn" && package["version"].as_str().unwrap().starts_with("2.")
    });
    let manifest = syn.unwrap()["manifest_path"].as_str().unwrap();
    manifest.replace("Cargo.toml", "src/expr.rs")
}

fn input(name: &str) -> PathBuf {
    Path::new(WORKLOADS).join("unmodified").join(name)
}

/// Debian's own `program`, and no version manager's wrapper that comes first on the path.
fn script(program: &str, options: &[&str], file: &str) -> Command {
    let mut command = Command::new(Path::new("/usr/bin").join(program));
    command.args(options).arg(input(file));
    with(command, &[("PERL_HASH_SEED", "0"), ("PYTHONHASHSEED", "0")])
}

fn sqlite() -> Job {
    let mut command = script("sqlite3", &["-bail", "-init"], "orders.sql");
    command.args([":memory:", ".quit"]);
    command.into()
}

/// Python's own allocator is turned off, as it is when one hunts a leak, so that each object is a block.
fn python() -> Job {
    let command = script("python3", &["-S", "-B"], "everyday.py");
    with(command, &[("PYTHONMALLOC", "malloc")]).into()
}

/// The compiler proper, since `g++` would only start it as a child.
fn compiler() -> Job {
    let ask = |question| {
        output_of(Command::new("g++").arg(question))
            .trim()
            .to_owned()
    };
    let mut command = Command::new(ask("-print-prog-name=cc1plus"));
    command
        .args(["-quiet", "-imultiarch", &ask("-print-multiarch")])
        .args(["-D_GNU_SOURCE", "-O2", "-o", "/dev/null"])
        .arg(input("containers.cpp"));
    command.into()
}

/// Parses a catalogue of 2 MB several times, and searches it.
fn xmllint() -> Job {
    static CATALOGUE: LazyLock<PathBuf> = LazyLock::new(|| {
        let book = |at| {
            format!(
                "<book id='b{at}' year='{}'><title>Part {at}</title><author><name>Writer {}</name></author></book>\n",
                1900 + at % 120,
                at * 7919 % 5000
            )
        };
        let (books, path) = (
            String::from_iter((0..20_000).map(book)),
            build_folder().join("catalogue.xml"),
        );
        fs::write(&path, format!("<books>{books}</books>")).unwrap();
        path
    });
    let mut command = Command::new("/usr/bin/xmllint");
    command
        .args(["--xpath", "count(//book[@year > 1990]/author/name)"])
        .args([&*CATALOGUE; 4]);
    command.into()
}

/// A socket in a new folder needs no free port, and cannot be another server's.
fn redis() -> Job {
    let folder = tempfile::TempDir::new().unwrap();
    let mut command = Command::new("/usr/bin/redis-server");
    command
        .args(["--port", "0", "--save", "", "--unixsocket"])
        .arg(folder.path().join("socket"));
    let client = move || {
        let socket = folder.path().join("socket");
        let run = |tool, arguments: &str| {
            output_of(
                Command::new(tool)
                    .arg("-s")
                    .arg(&socket)
                    .args(arguments.split(' ')),
            )
        };
        eventually("Redis", || UnixStream::connect(&socket).ok());
        run(
            "redis-benchmark",
            "-q -n 64000 -c 8 -P 32 -r 50000 -t set,get,lpush,lpop,sadd,hset,zadd",
        );
        run("redis-cli", "shutdown nosave");
    };
    Job {
        command,
        client: Some(Box::new(client)),
    }
}
