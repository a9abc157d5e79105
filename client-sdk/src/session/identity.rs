//! How a run introduces itself.

use super::settings::{Heap, Settings, without_secrets};
use crate::platform::process;
use heapline_proto::v1::{Figure, RunInfo};
use std::{
    env,
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

pub(super) fn describe(settings: &Settings) -> RunInfo {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let missing = match settings.heap {
        Heap::Exact => vec![],
        // Whether a free was its thread's very next event is unknown when most events go unseen.
        Heap::Sampled(_) => vec![Figure::Temporaries as i32],
        Heap::Off => vec![Figure::Heap as i32, Figure::ZoneAllocations as i32],
    };
    let arguments = process::arguments().into_iter();
    RunInfo {
        id: new_id(),
        app: settings
            .app
            .clone()
            .or_else(program_name)
            .unwrap_or_else(|| "unnamed".into()),
        command: without_secrets(arguments, &settings.tokens),
        host: process::host_name().unwrap_or_default(),
        process_id: std::process::id(),
        start_unix_ns: since_1970.as_nanos() as u64,
        producer: concat!("heapline ", env!("CARGO_PKG_VERSION")).into(),
        missing,
        heap_sample_bytes: if matches!(settings.heap, Heap::Sampled(_)) {
            settings.sample_bytes()
        } else {
            0
        },
        preloaded: settings.preloaded,
        app_version: settings.app_version.clone().unwrap_or_default(),
        labels: settings.labels.clone(),
        remote: false,
        lifetimes_estimated: true,
        parent_process_id: process::parent_id(),
        #[cfg(tuned)]
        tree_id: super::launcher::tree_id().unwrap_or_default(),
        #[cfg(not(tuned))]
        tree_id: String::new(),
        tree_processes: 0,
    }
}

/// The executable's name, or that of the link that it was started by, as `redis-server` is one to `redis-check-rdb`.
fn program_name() -> Option<String> {
    let executable = env::current_exe().ok()?;
    let link = process::started_as()
        .filter(|path| path.canonicalize().is_ok_and(|target| target == executable));
    Some(
        link.unwrap_or(executable)
            .file_stem()?
            .to_string_lossy()
            .into_owned(),
    )
}

pub(super) fn new_id() -> Vec<u8> {
    // The hasher's keys come from the system's source of randomness.
    let random = RandomState::new();
    [0u8, 1]
        .into_iter()
        .flat_map(|half| {
            random
                .hash_one((half, std::process::id(), SystemTime::now()))
                .to_le_bytes()
        })
        .collect()
}
