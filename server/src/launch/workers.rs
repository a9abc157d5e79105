//! Notices a server whose work is done by forked copies of itself, which only `--follow` profiles.

use crate::registry::Registry;
use std::{fs, sync::Arc, time::Duration};

/// A child that is still a copy after this long is not about to call `exec`.
const INTERVAL: Duration = Duration::from_secs(1);

/// Says so once, unless the child has started a profiler of its own. It gives up once the process has gone, since the
/// server may stay for days and the id become another's.
pub async fn tell_of_workers(process: u32, registry: Arc<Registry>) {
    let mut earlier = Vec::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(copies) = copies_of(process) else {
            return;
        };
        let is_missed = |id: &&u32| {
            earlier.contains(*id) && registry.list().iter().all(|run| run.process_id != **id)
        };
        if let Some(id) = copies.iter().find(is_missed) {
            return say!(
                "heapline: the program has forked process {id}, which is not profiled; --follow takes in a server's workers"
            );
        }
        earlier = copies;
    }
}

/// The main thread's children that run the same executable; `None` unless `/proc` has it. A scan's copy is stopped.
fn copies_of(process: u32) -> Option<Vec<u32>> {
    let executable = |id: u32| fs::read_link(format!("/proc/{id}/exe")).ok();
    let is_copy = |&id: &u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        ["State:\tS", "State:\tR"]
            .iter()
            .any(|it| status.contains(it))
            && executable(id).is_some_and(|path| Some(path) == executable(process))
    };
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).ok()?;
    let ids = children.split_whitespace().filter_map(|id| id.parse().ok());
    Some(ids.filter(is_copy).collect())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::{registry::Storage, symbols::Symbolizer};

    #[tokio::test]
    async fn the_watch_ends_with_the_program() {
        let mut program = std::process::Command::new("true").spawn().unwrap();
        program.wait().unwrap();
        let registry = Registry::start(Storage::Temporary, Symbolizer::new(Vec::new())).unwrap();
        let watch = tell_of_workers(program.id(), registry);
        tokio::time::timeout(60 * INTERVAL, watch).await.unwrap();
    }
}
