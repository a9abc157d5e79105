//! The SDK's threads during one run, and how the program waits for them.

use super::{afterword::EndedRun, identity, settings::Settings};
use crate::{
    blind_spots::{self, Watch},
    collector::{Collector, Flushed, Merge, Reading},
    cpu_profiler::CpuProfiler,
    guest::{lock, wait, warn},
    hook::{self, RINGS, heap::Mode},
    platform::threads,
    stream::{self, DumpFile, Endpoint, Stash, Writer, WrittenDump},
};
use heapline_proto::v1::{BlindSpotKind, End, RunInfo, record::Kind};
use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::Notify;

/// The program is let go after this long without progress.
pub(super) const PATIENCE: Duration = Duration::from_millis(1500);

/// The rings' readers, which each run's collector takes over from the one before.
static MERGE: Mutex<Option<Merge>> = Mutex::new(None);

pub(super) struct Workers {
    pub cpu_profiler: Arc<CpuProfiler>,
    stash: Arc<Stash>,
    run: RunInfo,
    file: Option<PathBuf>,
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
    /// What the heap allocated in all, once the collector has come to the run's end. `None` with the heap off.
    allocated_bytes: Option<u64>,
    /// The server that has had the run to its end.
    sent_to: Option<Endpoint>,
    dumped_to: Option<WrittenDump>,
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
            allocated_bytes: None,
            sent_to: None,
            dumped_to: None,
        };
        let workers = Arc::new(Self {
            cpu_profiler: Arc::new(CpuProfiler::new(settings.cpu_hz, settings.sampler_on)),
            stash: Arc::new(Stash::new(settings.stash_bytes)),
            run: identity::describe(settings),
            file: settings.file.clone(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            give_up: Notify::new(),
        });
        let watch = (settings.heap != Mode::Off)
            .then(|| Watch::new(settings.heap.sample_bytes(), settings.has_python_arenas));
        let start = Reading::now();
        RINGS.set_collecting(true);
        // The writer comes first, to tell of a failure, and the collector last, so that a failed run has no end.
        let spawned = (|| {
            if let Some(endpoint) = settings.endpoint.clone() {
                workers
                    .spawn(
                        "heapline-write",
                        |workers| workers.write(endpoint),
                        Self::writer_ended,
                    )
                    .inspect_err(|_| workers.writer_ended())?;
            }
            workers.spawn(
                "heapline-sample",
                |workers| workers.cpu_profiler.run(),
                |workers| workers.cpu_profiler.finish(),
            )?;
            workers.spawn(
                "heapline-collect",
                move |workers| workers.collect(session, start, watch),
                Self::collector_ended,
            )
        })();
        if let Err(error) = &spawned {
            note_no_start(error);
            workers.break_off();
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

    fn collect(&self, session: u32, start: Reading, mut watch: Option<Watch>) {
        let mut merge = lock(&MERGE);
        let merge = merge.get_or_insert_with(|| Merge::new(&RINGS));
        let mut collector = Collector::new(
            &RINGS,
            merge,
            session,
            start,
            self.stash.clone(),
            self.cpu_profiler.clone(),
        );
        collector.expect_heap_samples(self.run.heap_sample_bytes);
        loop {
            collector.nap();
            let (is_stopping, dump_request) =
                self.update(|state| (state.is_stopping, state.dump_request.take()));
            collector.collect();
            if let Some(watch) = &mut watch {
                watch.glance(collector.recorded());
            }
            if let Some(path) = dump_request {
                watch
                    .iter_mut()
                    .for_each(|watch| watch.conclude(collector.recorded()));
                let result = self.dump(&collector.flush(), &path);
                self.update(|state| state.dump_result = Some(result));
                self.changed.notify_all();
            }
            if is_stopping {
                break;
            }
        }
        RINGS.set_collecting(false);
        let recorded = collector.recorded();
        let mut flushed = collector.flush();
        if let Some(watch) = watch {
            watch.finish(recorded);
            self.update(|state| state.allocated_bytes = Some(recorded.allocated_bytes));
        }
        self.progressed();
        if let Some(path) = &self.file {
            match self.dump(&flushed, path) {
                Ok(()) => self.update(|state| state.dumped_to = WrittenDump::at(path)),
                Err(error) => warn(format_args!("cannot write {}: {error}", path.display())),
            }
        }
        self.stash.close();
        while self.update(|state| state.is_writing) {
            flushed.serve_writer();
            flushed.nap();
        }
    }

    /// Each dump is a run of its own, so that several can be opened side by side.
    fn dump(&self, flushed: &Flushed<'_>, path: &Path) -> io::Result<()> {
        let run = RunInfo {
            id: identity::new_id(),
            ..self.run.clone()
        };
        DumpFile::create(
            path,
            run,
            &self.cpu_profiler,
            &|| self.progressed(),
            |file| {
                flushed.dump(file)?;
                file.write(Kind::End(End {}))
            },
        )
    }

    fn collector_ended(&self) {
        // A collector that has not closed the stash has died, and nobody must wait for it.
        if !self.stash.is_closed() {
            if !self.update(|state| state.is_stopping) {
                hook::turn_off();
            }
            blind_spots::note(
                BlindSpotKind::ProfilerFailed,
                "The profiler's collector failed, so nothing was recorded from then on. This is a bug in Heapline.",
            );
            if let Some(path) = &self.file {
                dump_failure(path, self.run.clone());
            }
            self.break_off();
        }
        // Waking the writer writes to a descriptor, which the program's threads may not have.
        self.give_up.notify_one();
        self.update(|state| state.is_collecting = false);
        self.changed.notify_all();
    }

    /// Ends a run that has no collector, once the writer has sent the reason.
    fn break_off(&self) {
        RINGS.set_collecting(false);
        self.cpu_profiler.finish();
        self.stash.break_off();
        let state = lock(&self.state);
        drop(
            self.changed
                .wait_timeout_while(state, PATIENCE, |state| state.is_writing),
        );
        self.give_up.notify_one();
        self.abandon();
    }

    fn write(&self, endpoint: Endpoint) {
        let (run, stash, cpu_profiler) = (
            self.run.clone(),
            self.stash.clone(),
            self.cpu_profiler.clone(),
        );
        let writer = Writer {
            endpoint,
            run,
            stash,
            cpu_profiler,
            progressed: || self.progressed(),
        };
        let is_sent = stream::on_runtime(async {
            tokio::select! {
                is_sent = writer.run() => is_sent,
                () = self.give_up.notified() => false,
            }
        });
        match is_sent {
            Ok(is_sent) => {
                self.update(|state| state.sent_to = is_sent.then(|| writer.endpoint.clone()))
            }
            Err(error) => warn(format_args!("cannot start the writer: {error}")),
        }
    }

    fn writer_ended(&self) {
        self.update(|state| state.is_writing = false);
        self.changed.notify_all();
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
        self.cpu_profiler.finish();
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

    /// `None` unless the run has ended in good order, with a heap.
    pub fn ended_run(&self) -> Option<EndedRun> {
        let mut state = lock(&self.state);
        Some(EndedRun {
            run: self.run.clone(),
            allocated_bytes: state.allocated_bytes?,
            server: state.sent_to.take(),
            file: state.dumped_to.take(),
        })
    }

    fn abandon(&self) {
        self.cpu_profiler.finish();
        self.update(|state| (state.is_stopping, state.is_writing) = (true, false));
    }
}

fn note_no_start(error: &io::Error) {
    let reason =
        format!("Nothing was recorded, because the profiler could not start its threads: {error}.");
    blind_spots::note(BlindSpotKind::ProfilerFailed, &reason);
}

/// Says in the run's file, if it has one, why there is no run.
pub(super) fn leave_word_of_no_start(settings: &Settings, error: &io::Error) {
    note_no_start(error);
    if let Some(path) = &settings.file {
        dump_failure(path, identity::describe(settings));
    }
}

/// Writes a run with nothing but its blind spots, so that an older dump does not pass for it.
fn dump_failure(path: &Path, run: RunInfo) {
    if let Err(error) = DumpFile::create(path, run, &CpuProfiler::new(0, false), &|| {}, |_| Ok(()))
    {
        warn(format_args!("cannot write {}: {error}", path.display()));
    }
}
