//! The few threads that read names from local files, for all runs.

use super::naming::{Unnamed, unnamed};
use super::{Entry, Registry};
use crate::symbols::PathOrigin;
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;

/// Enough that one large binary does not hold up the names of all others.
const THREADS: usize = 4;

/// The queue of names to look up. Its threads end when it is dropped.
pub(super) struct Lookups(mpsc::Sender<Lookup>);

/// Keeps its run's recording open.
struct Lookup {
    registry: Arc<Registry>,
    entry: Arc<Entry>,
    group: Unnamed,
    paths: PathOrigin,
}

impl Lookups {
    pub fn start() -> std::io::Result<Self> {
        let (sender, queue) = mpsc::channel::<Lookup>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let queue = Arc::clone(&queue);
            thread::Builder::new()
                .name("heapline-names".into())
                .spawn(move || {
                    for lookup in std::iter::from_fn(|| queue.lock().recv().ok()) {
                        // Debug info that trips its reader costs only these names.
                        drop(catch_unwind(AssertUnwindSafe(|| lookup.run())));
                    }
                })?;
        }
        Ok(Self(sender))
    }
}

pub(super) fn look_up(
    registry: &Arc<Registry>,
    entry: &Arc<Entry>,
    group: Unnamed,
    paths: PathOrigin,
) {
    entry.recording.lock().lookups += 1;
    let lookup = Lookup {
        registry: Arc::clone(registry),
        entry: Arc::clone(entry),
        group,
        paths,
    };
    drop(registry.lookups.0.send(lookup));
}

/// Has what is left unnamed of a module looked up when the download of its debug file ends, which nothing waits for.
/// False if none is under way.
pub(super) fn look_up_after_download(
    registry: &Arc<Registry>,
    entry: &Arc<Entry>,
    group: &Unnamed,
    paths: PathOrigin,
) -> bool {
    let (module, owners) = (
        group.module_id,
        (Arc::downgrade(registry), Arc::downgrade(entry)),
    );
    registry.symbolizer.after_download(&group.module, move || {
        if let Some((registry, entry)) = owners.0.upgrade().zip(owners.1.upgrade())
            && let Some(run) = entry.run_in_memory()
        {
            let groups = unnamed(&run.read().model, true);
            for group in groups.into_iter().filter(|group| group.module_id == module) {
                look_up(&registry, &entry, group, paths);
            }
        }
    })
}

impl Lookup {
    fn run(&self) {
        let mut symbols = self.group.resolve(&self.registry.symbolizer, self.paths);
        let mut recording = self.entry.recording.lock();
        let outcome = match &mut recording.writer {
            Some(writer) => writer.push(symbols).map(drop),
            // A debug file has come after the end.
            None => {
                drop(recording);
                let run = self.entry.run_in_memory();
                run.map_or(Ok(()), |run| {
                    run.update(|state| state.model.accept(&mut symbols))
                        .map(drop)
                })
            }
        };
        if let Err(error) = outcome {
            tracing::warn!(
                "cannot use the symbols of {}: {error}",
                self.group.module.path.escape_debug()
            );
        }
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        let mut recording = self.entry.recording.lock();
        recording.lookups -= 1;
        self.entry.release(&mut recording);
        self.entry.looked_up.notify_all();
    }
}
