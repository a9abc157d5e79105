//! Tells the out-of-memory killer's SIGKILL from any other, by the kernel's counts of its kills.

use rustix::process::Pid;
use std::fs;
use std::time::{Duration, Instant};

/// A kill counts as the process's own if it came at most twice this long before its death.
const INTERVAL: Duration = Duration::from_secs(1);
const MACHINE: &str = "/proc/vmstat";

pub(super) struct OomWatch {
    process: Pid,
    /// The last two, the older first.
    counts: [Counts; 2],
    counted: Instant,
}

#[derive(Clone)]
struct Counts {
    /// The file of the process's control group, and its count.
    group: Option<(String, u64)>,
    machine: Option<u64>,
}

impl OomWatch {
    pub fn new(process: Pid) -> Self {
        let counts = Counts::of(process);
        Self {
            process,
            counts: [counts.clone(), counts],
            counted: Instant::now(),
        }
    }

    pub fn is_due(&self) -> bool {
        self.counted.elapsed() >= INTERVAL
    }

    /// Only while the process is alive.
    pub fn count(&mut self) {
        self.counts.swap(0, 1);
        (self.counts[1], self.counted) = (Counts::of(self.process), Instant::now());
    }

    pub fn has_just_killed(&self) -> bool {
        // The process may have moved to another group, and a group may be removed as soon as it is empty.
        let groups = self.counts.iter().flat_map(|counts| &counts.group);
        let in_groups = groups.filter_map(|(file, before)| Some(kills(file)? > *before));
        let on_machine = || Some(kills(MACHINE)? > self.counts[0].machine?);
        in_groups.max().or_else(on_machine).unwrap_or(false)
    }
}

impl Counts {
    fn of(process: Pid) -> Self {
        let groups = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
        let mut files = groups.lines().filter_map(counter_file);
        Self {
            group: files.find_map(|file| kills(&file).map(|count| (file, count))),
            machine: kills(MACHINE),
        }
    }
}

/// For a line of `/proc/PID/cgroup`, of either version.
fn counter_file(line: &str) -> Option<String> {
    match line.split_once(':')?.1.split_once(':')? {
        ("", path) => Some(format!("/sys/fs/cgroup{path}/memory.events")),
        ("memory", path) => Some(format!("/sys/fs/cgroup/memory{path}/memory.oom_control")),
        _ => None,
    }
}

fn kills(file: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
