//! The SDK's threads during one run, and how the program waits for them.

use super::{identity, settings::Settings};
use crate::{
    collector::{Collector, Merge, Reading},
    guest::{lock, wait, warn},
    hook::{self, RINGS},
    platform::threads,
    sampling::Sampler,
    stream::{DumpFile, Endpoint, Stash, Writer},
};
use heapline_proto::v1::RunInfo;
use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::Notify;

/// The program is let go after this long without progress.
const PATIENCE: Duration = Duration::from_millis(1500);

/// The rings' readers, which each run's collector takes over from the one before.
static MERGE: Mutex<Option<Merge>> = Mutex::new(None);

pub(super) struct Workers {
    pub sampler: Arc<Sampler>,
    stash: Arc<Stash>,
    run: RunInfo,
    state: Mutex<State>,
    changed: Condvar,
    give_up: Notify,
}

struct State {
    is_stopping: bool,
    is_writing: bool,
    is_collecting: bool,
    last_progress: Instant,
    dump_request: Option<PathBuf>,
    dump_result: Option<io::Result<()>>,
}

impl Workers {
    pub fn start(settings: &Settings, session: u32) -> io::Result<Arc<Self>> {
        let state = State {
            is_stopping: false,
            is_writing: settings.endpoint.is_some(),
            is_collecting: true,
            last_progress: Instant::now(),
            dump_request: None,
            dump_result: None,
        };
        let workers = Arc::new(Self {
            sampler: Arc::new(Sampler::new(settings.cpu_hz, settings.sampler_on)),
            stash: Arc::new(Stash::new(settings.stash_bytes)),
            run: identity::describe(settings),
            state: Mutex::new(state),
            changed: Condvar::new(),
            give_up: Notify::new(),
        });
        let (start, file) = (Reading::now(), settings.file.clone());
        RINGS.set_collecting(true);
        let spawned = (|| {
            workers.spawn(
                "heapline-collect",
                move |workers| workers.collect(session, start, file),
                Self::collector_ended,
            )?;
            workers.spawn(
                "heapline-sample",
                |workers| workers.sampler.run(),
                |workers| workers.sampler.finish(),
            )?;
            let Some(endpoint) = settings.endpoint.clone() else {
                return Ok(());
            };
            workers.spawn(
                "heapline-write",
                |workers| workers.write(endpoint),
                Self::writer_ended,
            )
        })();
        if spawned.is_err() {
            workers.abandon();
        }
        spawned.map(|()| workers)
    }

    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce(&Self) + Send + 'static,
        ended: fn(&Self),
    ) -> io::Result<()> {
        let workers = self.clone();
        threads::spawn(name, move || {
            if catch_unwind(AssertUnwindSafe(|| work(&workers))).is_err() {
                warn(format_args!(
                    "the thread {name} failed; the program goes on without it"
                ));
            }
            ended(&workers);
        })
    }

    fn collect(&self, session: u32, start: Reading, file: Option<PathBuf>) {
        let mut merge = lock(&MERGE);
        let merge = merge.get_or_insert_with(|| Merge::new(&RINGS));
        let mut collector = Collector::new(
            &RINGS,
            merge,
            session,
            start,
            self.stash.clone(),
            self.sampler.clone(),
        );
        collector.expect_heap_samples(self.run.heap_sample_bytes);
        loop {
            collector.nap();
            let (is_stopping, dump_request) =
                self.update(|state| (state.is_stopping, state.dump_request.take()));
            collector.collect();
            if let Some(path) = dump_request {
                collector.flush();
                let result = self.dump(&collector, &path);
                self.update(|state| state.dump_result = Some(result));
                self.changed.notify_all();
            }
            if is_stopping {
                break;
            }
        }
        RINGS.set_collecting(false);
        collector.flush();
        self.progressed();
        if let Some(path) = file
            && let Err(error) = self.dump(&collector, &path)
        {
            warn(format_args!("cannot write {}: {error}", path.display()));
        }
        self.stash.close();
        while self.update(|state| state.is_writing) {
            collector.serve_writer();
            collector.nap();
        }
    }

    /// Each dump is a run of its own, so that several can be opened side by side.
    fn dump(&self, collector: &Collector<'_>, path: &Path) -> io::Result<()> {
        let run = RunInfo {
            id: identity::new_id(),
            ..self.run.clone()
        };
        DumpFile::create(path, run, &self.sampler, &|| self.progressed(), |file| {
            collector.dump(file)
        })
    }

    fn collector_ended(&self) {
        // Unless we were asked to stop, the collector died, and nobody must wait for it.
        if !self.update(|state| state.is_stopping) {
            hook::turn_off();
            RINGS.set_collecting(false);
            self.abandon();
        }
        // Waking the writer writes to a descriptor, which the program's threads may not have.
        self.give_up.notify_one();
        self.update(|state| state.is_collecting = false);
        self.changed.notify_all();
    }

    fn write(&self, endpoint: Endpoint) {
        let (run, stash, sampler) = (self.run.clone(), self.stash.clone(), self.sampler.clone());
        let writer = Writer {
            endpoint,
            run,
            stash,
            sampler,
            progressed: || self.progressed(),
        };
        match tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .build()
        {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    () = writer.run() => {}
                    () = self.give_up.notified() => {}
                }
            }),
            Err(error) => warn(format_args!("cannot start the writer: {error}")),
        }
    }

    fn writer_ended(&self) {
        self.update(|state| state.is_writing = false);
        RINGS.wake_collector();
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut lock(&self.state))
    }

    fn progressed(&self) {
        self.update(|state| state.last_progress = Instant::now());
    }

    /// Has the collector write a dump, and waits for it. One caller at a time.
    pub fn request_dump(&self, path: PathBuf) -> io::Result<()> {
        self.update(|state| state.dump_request = Some(path));
        RINGS.wake_collector();
        let mut state = lock(&self.state);
        while state.is_collecting && state.dump_result.is_none() {
            state = wait(&self.changed, state, PATIENCE);
        }
        state
            .dump_result
            .take()
            .unwrap_or_else(|| Err(io::Error::other("the profiler has stopped")))
    }

    /// Flushes, for as long as that makes progress.
    pub fn stop(&self) {
        self.sampler.finish();
        self.update(|state| (state.is_stopping, state.last_progress) = (true, Instant::now()));
        RINGS.wake_collector();
        let mut state = lock(&self.state);
        while state.is_collecting
            && let Some(left) = PATIENCE.checked_sub(state.last_progress.elapsed())
        {
            state = wait(&self.changed, state, left);
        }
        drop(state);
        self.abandon();
    }

    fn abandon(&self) {
        self.sampler.finish();
        self.update(|state| (state.is_stopping, state.is_writing) = (true, false));
    }
}
