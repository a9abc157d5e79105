//! A trace's threads. A thread is a pair of process and thread id, and either may be any text.

use super::event::Event;
use crate::formats::import::builder::{ImportedLane, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

/// Made-up thread ids start here, beyond those that systems give.
const FIRST_SPARE_ID: u64 = 1 << 40;

#[derive(Default)]
struct TracedProcess {
    name: Option<String>,
    threads: FxHashMap<String, Thread>,
}

#[derive(Default)]
struct Thread {
    name: Option<String>,
    /// Only threads that do something get a lane.
    lane: Option<ImportedLane>,
}

#[derive(Default)]
pub(super) struct Threads {
    processes: FxHashMap<String, TracedProcess>,
    ids: FxHashSet<u64>,
}

impl Threads {
    pub fn lane(&mut self, event: &Event, timeline: &mut Timeline) -> ImportedLane {
        let (pid, tid) = (event.pid.id(), event.tid.id());
        if let Some(lane) = self
            .processes
            .get(&*pid)
            .and_then(|process| process.threads.get(&*tid)?.lane)
        {
            return lane;
        }
        let own = tid
            .parse()
            .ok()
            .filter(|id| *id < FIRST_SPARE_ID && !self.ids.contains(id));
        let id = own.unwrap_or(FIRST_SPARE_ID + self.ids.len() as u64);
        self.ids.insert(id);
        *self.thread(event).lane.insert(timeline.thread(id, ""))
    }

    pub fn metadata(&mut self, event: &Event) {
        let name =
            Some(event.args.member("name").text().into_owned()).filter(|name| !name.is_empty());
        match &*event.name.text() {
            "thread_name" => self.thread(event).name = name,
            "process_name" => {
                self.processes
                    .entry(event.pid.id().into())
                    .or_default()
                    .name = name
            }
            _ => {}
        }
    }

    pub fn process_name(&self, pid: &str) -> String {
        match self
            .processes
            .get(pid)
            .and_then(|process| process.name.as_ref())
        {
            Some(name) => format!("{name} {pid}"),
            None => label("process", pid),
        }
    }

    /// Names the lanes, with their process where there are several. If there is one, gives its id and name.
    pub fn name_lanes(&self, timeline: &mut Timeline) -> Option<(&str, Option<&str>)> {
        let is_busy =
            |process: &TracedProcess| process.threads.values().any(|thread| thread.lane.is_some());
        let busy: Vec<_> = self
            .processes
            .iter()
            .filter(|(_, process)| is_busy(process))
            .collect();
        for (pid, process) in &busy {
            let prefix = if busy.len() > 1 {
                self.process_name(pid) + " / "
            } else {
                String::new()
            };
            for (tid, thread) in &process.threads {
                if let Some(lane) = thread.lane {
                    timeline.rename(
                        lane,
                        format!(
                            "{prefix}{}",
                            thread.name.clone().unwrap_or(label("thread", tid))
                        ),
                    );
                }
            }
        }
        if let [(pid, process)] = busy[..] {
            Some((pid, process.name.as_deref()))
        } else {
            None
        }
    }

    fn thread(&mut self, event: &Event) -> &mut Thread {
        let process = self.processes.entry(event.pid.id().into()).or_default();
        process.threads.entry(event.tid.id().into()).or_default()
    }
}

/// An id that is a word needs no word before it.
fn label(kind: &str, id: &str) -> String {
    if id.is_empty() || id.parse::<i64>().is_ok() {
        format!("{kind} {id}").trim_end().into()
    } else {
        id.into()
    }
}
