//! Background work: getting data to disk within a second, and keeping disk and memory within bounds.

use super::run_folder::Locked;
use super::{Entry, Registry};
use crate::platform::is_out_of_descriptors;
use crate::run::{RunWriter, folder_has_detail};
use anyhow::Result;
use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

const FLUSH_CHECKS: Duration = Duration::from_millis(100);
const DISK_CHECKS: Duration = Duration::from_secs(1);
/// A listing matters only after a crash, and then only until its run is opened.
const CHECKS_FOR_EACH_LISTING: u64 = 10;
const UNLOAD_AFTER: Duration = Duration::from_secs(30);

pub(super) fn start(registry: &Arc<Registry>) -> std::io::Result<()> {
    repeat(registry, "heapline-flush", FLUSH_CHECKS, flush)?;
    if registry.data_folder().is_none() {
        return Ok(());
    }
    let mut cap = Cap::default();
    let mut checks = 0;
    repeat(registry, "heapline-disk", DISK_CHECKS, move |registry| {
        checks += 1;
        for entry in registry.entries() {
            let is_open = entry.recording.try_lock().is_some_and(|mut recording| {
                entry.claim_folder(&mut recording);
                recording.writer.is_some()
            });
            if is_open && (checks + entry.arrival).is_multiple_of(CHECKS_FOR_EACH_LISTING) {
                entry.save_listing();
            }
            entry.unload_if_idle(UNLOAD_AFTER);
        }
        cap.enforce(registry);
    })
}

/// Runs for as long as the registry exists.
fn repeat(
    registry: &Arc<Registry>,
    name: &str,
    pause: Duration,
    mut work: impl FnMut(&Registry) + Send + 'static,
) -> std::io::Result<()> {
    let registry = Arc::downgrade(registry);
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        while registry.upgrade().map(|registry| work(&registry)).is_some() {
            thread::sleep(pause);
        }
    });
    thread.map(drop)
}

fn flush(registry: &Registry) {
    for entry in registry.entries() {
        // A busy writer flushes by itself.
        if let Some(mut recording) = entry.recording.try_lock() {
            recording
                .writer
                .iter_mut()
                .for_each(RunWriter::flush_if_due);
        }
    }
}

#[derive(Default)]
struct Cap {
    /// The runs that had nothing to thin, with the size that they had then.
    thinned_out: HashSet<(String, u64)>,
    warned: bool,
}

struct Usage {
    entry: Arc<Entry>,
    bytes: u64,
    /// When the run's oldest file of detail was last written, or when it was uploaded.
    oldest: SystemTime,
}

impl Cap {
    /// The oldest detail goes first. When there is none left, the oldest ended runs go whole.
    fn enforce(&mut self, registry: &Registry) {
        let mut runs: Vec<Usage> = registry
            .entries()
            .into_iter()
            .filter_map(Usage::of)
            .collect();
        self.thinned_out.retain(|(id, bytes)| {
            runs.iter()
                .any(|run| run.entry.id == *id && run.bytes == *bytes)
        });
        let max_bytes = registry.max_bytes();
        // Their detail cannot be dropped for now, and no other run is to go whole in its place.
        let mut busy = HashSet::new();
        while runs.iter().map(|run| run.bytes).sum::<u64>() > max_bytes {
            runs.sort_by_key(|run| run.oldest);
            let key = |run: &Usage| (run.entry.id.clone(), run.bytes);
            let is_next = |run: &Usage| {
                !self.thinned_out.contains(&key(run)) && !busy.contains(&run.entry.id)
            };
            if let Some(index) = runs.iter().position(is_next) {
                let entry = runs.remove(index).entry;
                let has_more = thin(registry, &entry).unwrap_or_else(|error| {
                    if will_pass(&error) {
                        busy.insert(entry.id.clone());
                        return true;
                    }
                    tracing::warn!("cannot thin run {}: {error:#}", entry.id);
                    false
                });
                runs.extend(Usage::of(entry).inspect(|run| {
                    self.thinned_out.extend((!has_more).then(|| key(run)));
                }));
            } else if !busy.is_empty() {
                return;
            } else if let Some(id) = delete_oldest(registry, &runs) {
                tracing::warn!("deleted run {id} to stay within --max-disk");
                runs.retain(|run| run.entry.id != id);
            } else {
                if !std::mem::replace(&mut self.warned, true) {
                    tracing::warn!(
                        "the names and live heaps of the current runs alone take more than --max-disk"
                    );
                }
                return;
            }
        }
    }
}

/// Returns whether the run has more to give.
fn thin(registry: &Registry, entry: &Entry) -> Result<bool> {
    // An upload cannot be thinned, and whoever sent it still has the file.
    if entry.uploaded.is_some() {
        entry.drop_upload()?;
        tracing::warn!(
            "dropped {} to stay within --max-disk",
            entry.summary().file.escape_debug()
        );
        registry.changed.send_replace(());
        return Ok(false);
    }
    match &entry.folder {
        Some(folder) if folder_has_detail(&folder.path)? => {}
        _ => return Ok(false),
    }
    let mut recording = entry.recording.lock();
    let writer = entry.writer(&mut recording, registry)?;
    let has_more = writer
        .thin()
        .map(|thinned| thinned && writer.run().read().has_detail());
    entry.release(&mut recording);
    entry.unload_if_idle(Duration::ZERO);
    Ok(has_more?)
}

fn will_pass(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Locked::ByAnother))
        || (error.chain())
            .filter_map(|cause| cause.downcast_ref())
            .any(is_out_of_descriptors)
}

/// Spares live runs and the newest one.
fn delete_oldest(registry: &Registry, runs: &[Usage]) -> Option<String> {
    let mut ids: Vec<_> = runs
        .iter()
        .map(|run| {
            (
                run.entry.summary().start_unix_ms,
                run.entry.arrival,
                &run.entry.id,
            )
        })
        .collect();
    ids.sort();
    ids.pop();
    ids.into_iter()
        .map(|(_, _, id)| id.clone())
        .find(|id| registry.delete(id).is_ok())
}

impl Usage {
    fn of(entry: Arc<Entry>) -> Option<Self> {
        let (bytes, written) = match &entry.folder {
            _ if entry.is_dropped() => return None,
            Some(folder) => folder.usage(),
            None => (entry.stored_bytes()?, None),
        };
        let oldest = entry.uploaded.or(written).unwrap_or_else(SystemTime::now);
        Some(Self {
            entry,
            bytes,
            oldest,
        })
    }
}
