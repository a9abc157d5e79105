//! Finding the built programs, and running them.
#![allow(unsafe_code)]

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    time::Duration,
};

/// `target/debug` or `target/release`, whichever this program is in.
pub fn build_folder() -> PathBuf {
    let folder = env::current_exe().unwrap().parent().unwrap().to_owned();
    if folder.ends_with("deps") {
        folder.parent().unwrap().to_owned()
    } else {
        folder
    }
}

/// `arguments` make Cargo build it.
fn built(path: PathBuf, arguments: &str) -> Command {
    if let Err(fault) = crate::freshness::check(&path) {
        panic!("{} {fault}: run cargo build {arguments}", path.display());
    }
    Command::new(path)
}

/// A program of this workspace, from the same build as the caller.
pub fn program(name: &str) -> Command {
    let arguments = match cfg!(debug_assertions) {
        true => "--workspace --bins",
        false => "--release --workspace --bins",
    };
    built(build_folder().join(name), arguments)
}

/// `HEAPLINE_BIN` names another build.
pub fn heapline() -> Command {
    env::var_os("HEAPLINE_BIN").map_or_else(|| program("heapline"), Command::new)
}

/// A scenario of `tests/hosts`.
pub fn host(scenario: &str) -> Command {
    let mut command = program("hosts");
    command.arg(scenario);
    command
}

/// The same from the optimised build, which has no frame pointers and is quick enough for millions of blocks.
pub fn release_host(scenario: &str) -> Command {
    let path = build_folder().with_file_name("release").join("hosts");
    let mut command = built(path, "--release -p heapline-tests --bin hosts");
    command.arg(scenario);
    command
}

/// Makes `command`, with its variables, the last arguments of `launcher`.
pub fn launching<'a>(launcher: &'a mut Command, command: &Command) -> &'a mut Command {
    launcher.arg(command.get_program()).args(command.get_args());
    launcher.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    )
}

/// What the command prints. It must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A child that takes and gives lines, and is killed if the test ends first.
pub struct Running {
    child: Child,
    lines: BufReader<ChildStdout>,
    is_reaped: bool,
}

/// What a process and the children that it waited for have used.
pub struct Usage {
    pub cpu: Duration,
    pub peak_rss_bytes: u64,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            lines: BufReader::new(child.stdout.take().unwrap()),
            child,
            is_reaped: false,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `None` once it has closed its output.
    pub fn read_line(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.lines.read_line(&mut line).unwrap() > 0).then(|| line.trim_end().to_owned())
    }

    /// Sends a line, and returns the line that answers it.
    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.read_line()
            .expect("the program ended instead of answering")
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our child, which has not been reaped.
        unsafe { libc::kill(self.id() as i32, signal) };
    }

    pub fn ends_within(&self, limit: Duration) -> bool {
        // SAFETY: the descriptor is new and closed here, and `poll` gets one entry.
        unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_open, self.id(), 0) as i32;
            assert!(fd >= 0, "{}", std::io::Error::last_os_error());
            let mut ended = libc::pollfd {
                fd,
                events: libc::POLLIN,
                revents: 0,
            };
            let count = libc::poll(&raw mut ended, 1, limit.as_millis() as i32);
            libc::close(fd);
            count == 1
        }
    }

    /// Closes its input and waits for it to end.
    pub fn finish(mut self) -> (ExitStatus, Usage) {
        drop(self.child.stdin.take());
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and both pointers are to live values.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            assert!(libc::wait4(self.id() as i32, &raw mut status, 0, &raw mut usage) > 0);
            usage
        };
        self.is_reaped = true;
        let duration =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let cpu = duration(usage.ru_utime) + duration(usage.ru_stime);
        (
            std::os::unix::process::ExitStatusExt::from_raw(status),
            Usage {
                cpu,
                peak_rss_bytes: usage.ru_maxrss as u64 * 1024,
            },
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// The process's resident bytes, by the kernel's count.
pub fn resident_bytes(process: u32) -> u64 {
    let statm = std::fs::read_to_string(format!("/proc/{process}/statm")).unwrap();
    statm.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
}
