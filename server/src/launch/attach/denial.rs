//! Why the kernel does not let us trace a thread, and what would.

use super::status::{self, Status};
use heapline::__launcher::tracee::Tracee;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const CAP_SYS_PTRACE: u32 = 19;
const IN_CONTAINER: &str = "Start the container with --cap-add SYS_PTRACE, or attach from the host";

/// What bears on the kernel's decision.
struct Facts {
    ours: Status,
    theirs: Status,
    tracer_name: String,
    /// Yama's setting; 0 without Yama.
    scope: u32,
    is_dumpable: bool,
    is_in_container: bool,
}

/// Asks the thread to stop. `None` if it has ended.
pub(super) fn seize(thread: u32) -> anyhow::Result<Option<Tracee>> {
    match Tracee::seize(thread) {
        Ok(tracee) => Ok(Some(tracee)),
        Err(_) if !status::is_alive(thread) => Ok(None),
        Err(_) => Err(explain(thread)),
    }
}

pub(super) fn explain(thread: u32) -> anyhow::Error {
    let Some(theirs) = Status::of(thread) else {
        return anyhow::anyhow!("it has ended");
    };
    let tracer = Status::of(theirs.number("TracerPid"));
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    // The kernel gives root the files of a process that is not dumpable.
    let owner = fs::metadata(format!("/proc/{thread}/mem")).map_or(0, |file| file.uid());
    let facts = Facts {
        ours: Status::ours(),
        tracer_name: tracer.map_or("another program".into(), |it| it.field("Name").into()),
        scope: scope.trim().parse().unwrap_or(0),
        is_dumpable: theirs.field("Uid").split_whitespace().nth(1) == Some(&owner.to_string()),
        is_in_container: ["/.dockerenv", "/run/.containerenv"]
            .iter()
            .any(|mark| Path::new(mark).exists())
            || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        theirs,
    };
    anyhow::anyhow!(facts.cause())
}

impl Facts {
    fn cause(&self) -> String {
        let Self {
            ours,
            theirs,
            scope,
            ..
        } = self;
        let rights = |status: &Status, set| u64::from_str_radix(status.field(set), 16).unwrap_or(0);
        let may_trace_any = rights(ours, "CapEff") >> CAP_SYS_PTRACE & 1 != 0;
        let is_root = ours.field("Uid").split_whitespace().nth(1) == Some("0");
        let remedy = match (is_root, self.is_in_container) {
            (_, true) => IN_CONTAINER,
            (true, _) => {
                "Give heapline the capability CAP_SYS_PTRACE, as a container does with --cap-add SYS_PTRACE"
            }
            _ => "Run heapline with sudo",
        };
        let is_anothers = ["Uid", "Gid"]
            .iter()
            .any(|ids| ours.field(ids) != theirs.field(ids));
        match theirs.number("TracerPid") {
            tracer @ 1.. => format!(
                "{} (process {tracer}) is tracing it, and there can be only one tracer. Detach that first",
                self.tracer_name
            ),
            _ if *scope >= 3 => "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot. \
                Start the program with heapline run or record"
                .into(),
            _ if !may_trace_any && is_anothers => {
                format!("it runs as another user or group. {remedy}")
            }
            _ if !may_trace_any && (!self.is_dumpable || rights(theirs, "CapPrm") & !rights(ours, "CapPrm") != 0) => {
                format!("it has or has had privileges, or has marked itself as not dumpable. {remedy}")
            }
            _ if !may_trace_any && *scope > 0 => format!(
                "kernel.yama.ptrace_scope is {scope}, so tracing it takes privileges. {remedy}, or set that to 0 \
                 with sysctl"
            ),
            _ if self.is_in_container || ours.number("Seccomp") != 0 => {
                format!("the container or sandbox that heapline runs in forbids ptrace. {IN_CONTAINER}")
            }
            _ => "the kernel refuses ptrace, as it does under a rule of SELinux or AppArmor, or from another user \
                  namespace. The audit log tells which"
                .into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(user: u32, rest: &str) -> Status {
        let ids = format!("{user}\t{user}\t{user}\t{user}");
        Status::from_text(&format!("Uid:\t{ids}\nGid:\t{ids}\n{rest}"))
    }

    #[test]
    fn each_cause_is_named_with_its_remedy() {
        let usual = || Facts {
            ours: status(1000, ""),
            theirs: status(1000, ""),
            tracer_name: "gdb".into(),
            scope: 0,
            is_dumpable: true,
            is_in_container: false,
        };
        let root = || status(0, "CapEff:\t000001ffffffffff");
        for (facts, cause, remedy) in [
            (
                Facts {
                    scope: 1,
                    ..usual()
                },
                "ptrace_scope is 1",
                "sudo",
            ),
            (
                Facts {
                    scope: 3,
                    ours: root(),
                    ..usual()
                },
                "ptrace_scope is 3",
                "heapline run",
            ),
            (
                Facts {
                    scope: 1,
                    theirs: status(33, ""),
                    ..usual()
                },
                "another user",
                "sudo",
            ),
            (
                Facts {
                    is_dumpable: false,
                    ..usual()
                },
                "not dumpable",
                "sudo",
            ),
            (
                Facts {
                    theirs: status(1000, "TracerPid:\t7"),
                    ..usual()
                },
                "gdb (process 7)",
                "Detach",
            ),
            (
                Facts {
                    ours: status(0, ""),
                    is_in_container: true,
                    ..usual()
                },
                "another user",
                "--cap-add",
            ),
            (
                Facts {
                    ours: status(1000, "Seccomp:\t2"),
                    ..usual()
                },
                "container",
                "--cap-add",
            ),
            (
                Facts {
                    scope: 1,
                    ours: root(),
                    ..usual()
                },
                "SELinux",
                "audit log",
            ),
        ] {
            let text = facts.cause();
            assert!(text.contains(cause) && text.contains(remedy), "{text}");
        }
    }
}
