//! The SDK's threads during a run whose reader is in the program, and how the program waits for them.

use super::{afterword::EndedRun, identity, settings::Settings};
use crate::{
    engine::Engine,
    guest::{lock, wait},
    ledger::{Damage, Seat},
    output::warn,
    platform::threads,
    reader::{Home, Progress, Reader, Story},
    stream::{self, DumpFile, Endpoint, Stash, Stasher, Writer, WrittenDump},
};
use heapline_proto::v1::{BlindSpotKind, End, RunInfo, record::Kind};
use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};
use tokio::sync::Notify;

/// The program is let go after this long without progress.
pub(super) const PATIENCE: Duration = Duration::from_millis(1500);
/// One large snapshot may take longer, so a reader that has worked this much meanwhile gets more time, up to a limit.
const WORK: Duration = Duration::from_millis(20);
const MAX_EXTENSIONS: u32 = 20;
/// After the last snapshot, the writer may still reconnect and need a baseline.
const SERVING_NAP: Duration = Duration::from_millis(4);

pub(super) struct Workers {
    engine: &'static Engine,
    story: Arc<Story>,
    stash: Arc<Stash>,
    run: RunInfo,
    file: Option<PathBuf>,
    state: Mutex<State>,
    changed: Condvar,
    give_up: Notify,
}

struct State {
    is_writing: bool,
    is_reading: bool,
    reader_thread: Option<u32>,
    last_progress: Instant,
    dump_request: Option<PathBuf>,
    dump_result: Option<io::Result<()>>,
    /// What the heap allocated in all, once the reader has come to the run's end.
    allocated_bytes: Option<u64>,
    /// The server that has had the run to its end.
    sent_to: Option<Endpoint>,
    dumped_to: Option<WrittenDump>,
}

impl Workers {
    pub fn start(
        engine: &'static Engine,
        settings: &Settings,
        run: RunInfo,
    ) -> io::Result<Arc<Self>> {
        let state = State {
            is_writing: settings.endpoint.is_some(),
            is_reading: true,
            reader_thread: None,
            last_progress: Instant::now(),
            dump_request: None,
            dump_result: None,
            allocated_bytes: None,
            sent_to: None,
            dumped_to: None,
        };
        let workers = Arc::new(Self {
            engine,
            story: Arc::default(),
            stash: Arc::new(Stash::new(settings.stash_bytes)),
            run,
            file: settings.file.clone(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            give_up: Notify::new(),
        });
        let home = Home::Inside {
            may_signal: settings.may_signal,
        };
        // The writer comes first, to tell of a failure, and the reader last, so that a failed run has no end.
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
            let read = move |workers: &Self| {
                if let Err(damage) = workers.read(home) {
                    workers
                        .story
                        .note(BlindSpotKind::ProfilerFailed, damage.reason());
                }
            };
            workers.spawn("heapline-read", read, Self::reader_ended)
        })();
        if let Err(error) = &spawned {
            note_no_start(&workers.story, error);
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

    fn read(&self, home: Home) -> Result<(), Damage> {
        let (ledger, pace) = (&self.engine.ledger, &self.engine.ledger.header.pace);
        let (mut reader, mut stasher) = (
            Reader::new(ledger, home, self.story.clone()),
            Stasher::new(self.stash.clone()),
        );
        self.update(|state| state.reader_thread = Some(threads::id()));
        // The dump that has been asked for, the epoch that it needs, and since when.
        let mut dumping = None;
        loop {
            let rings = pace.rings();
            if let Some(path) = self.update(|state| state.dump_request.take()) {
                dumping = Some((path, reader.cut_now(ledger), Instant::now()));
            }
            self.engine.publish_footprint();
            let progress = reader.read(ledger, false, &mut |snapshot| {
                stasher.push(snapshot);
                self.progressed();
            })?;
            stasher.serve_writer(&reader);
            // A thread that stands still in the hook can keep the reader from the last moments.
            if let Some((path, ..)) = dumping
                .take_if(|(_, epoch, since)| reader.has_read(*epoch) || since.elapsed() > PATIENCE)
            {
                reader.examine(ledger, true);
                let result = self.dump(&stasher, &reader, &path);
                self.update(|state| state.dump_result = Some(result));
                self.changed.notify_all();
            }
            match progress {
                Progress::Nap(limit) => pace.nap(
                    rings,
                    if dumping.is_some() {
                        Seat::GRACE
                    } else {
                        limit
                    },
                ),
                Progress::Ended => break,
            }
        }
        self.update(|state| state.allocated_bytes = Some(reader.allocated_bytes()));
        self.progressed();
        if let Some(path) = &self.file {
            match self.dump(&stasher, &reader, path) {
                Ok(()) => self.update(|state| state.dumped_to = WrittenDump::at(path)),
                Err(error) => warn(format_args!("cannot write {}: {error}", path.display())),
            }
        }
        self.stash.close();
        let mut state = lock(&self.state);
        while state.is_writing {
            drop(state);
            stasher.serve_writer(&reader);
            state = self
                .changed
                .wait_timeout_while(lock(&self.state), SERVING_NAP, |state| state.is_writing)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        drop(state);
        self.engine.release();
        Ok(())
    }

    /// Each dump is a run of its own, so that several can be opened side by side.
    fn dump(&self, stasher: &Stasher, reader: &Reader, path: &Path) -> io::Result<()> {
        let run = RunInfo {
            id: identity::new_id(),
            ..self.run.clone()
        };
        let progressed = || {
            self.progressed();
            self.engine.ledger.header.pace.beat();
        };
        DumpFile::create(path, run, &self.story, &progressed, |file| {
            stasher.dump(reader, file)?;
            file.write(Kind::End(End::default()))
        })
    }

    fn reader_ended(&self) {
        // A reader that has not closed the stash has died, and nobody must wait for it.
        if !self.stash.is_closed() {
            if Engine::current().is_some_and(|current| std::ptr::eq(current, self.engine)) {
                Engine::turn_off();
            }
            if !self.story.has_any(&[BlindSpotKind::ProfilerFailed]) {
                let reason = "The profiler's reader failed, so nothing was recorded from then on. This is a bug in Heapline.";
                self.story
                    .note(BlindSpotKind::ProfilerFailed, reason.into());
            }
            if let Some(path) = &self.file {
                dump_failure(path, self.run.clone(), &self.story);
            }
            self.break_off();
        }
        // Waking the writer writes to a descriptor, which the program's threads may not have.
        self.give_up.notify_one();
        self.update(|state| state.is_reading = false);
        self.changed.notify_all();
    }

    /// Ends a run that has no reader, once the writer has sent the reason.
    fn break_off(&self) {
        self.stash.break_off();
        drop(
            self.changed
                .wait_timeout_while(lock(&self.state), PATIENCE, |state| state.is_writing),
        );
        self.give_up.notify_one();
    }

    fn write(&self, endpoint: Endpoint) {
        let writer = Writer {
            endpoint,
            run: self.run.clone(),
            stash: self.stash.clone(),
            story: self.story.clone(),
            progressed: || self.progressed(),
            wake_reader: || self.engine.ledger.header.pace.wake_reader(),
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
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut lock(&self.state))
    }

    fn progressed(&self) {
        self.update(|state| state.last_progress = Instant::now());
    }

    /// Has the reader write a dump, and waits for it. One caller at a time.
    pub fn request_dump(&self, path: PathBuf) -> io::Result<()> {
        self.update(|state| state.dump_request = Some(path));
        self.engine.ledger.header.pace.wake_reader();
        let mut state = lock(&self.state);
        while state.is_reading && state.dump_result.is_none() {
            state = wait(&self.changed, state, PATIENCE);
        }
        state
            .dump_result
            .take()
            .unwrap_or_else(|| Err(io::Error::other("the profiler has stopped")))
    }

    /// Once the ledger is closed, waits for as long as the flush makes progress. `None` unless it came to the end.
    pub fn stop(&self) -> Option<EndedRun> {
        self.progressed();
        let mut state = lock(&self.state);
        let worked = |state: &State| {
            state
                .reader_thread
                .and_then(threads::cpu_time)
                .unwrap_or_default()
        };
        for _ in 0..=MAX_EXTENSIONS {
            let before = worked(&state);
            while state.is_reading
                && let Some(left) = PATIENCE.checked_sub(state.last_progress.elapsed())
            {
                state = wait(&self.changed, state, left);
            }
            if state.allocated_bytes.is_some()
                || !state.is_reading
                || worked(&state) < before + WORK
            {
                break;
            }
            state.last_progress = Instant::now();
        }
        if state.is_reading && state.allocated_bytes.is_none() {
            warn(
                "the end of the run is lost, because the profiler's reader has stood still or has no memory",
            );
        }
        state.is_writing = false;
        Some(EndedRun {
            run: self.run.clone(),
            allocated_bytes: state.allocated_bytes?,
            server: state.sent_to.take(),
            file: state.dumped_to.take(),
        })
    }
}

fn note_no_start(story: &Story, error: &io::Error) {
    story.note(
        BlindSpotKind::ProfilerFailed,
        format!("Nothing was recorded, because the profiler could not start its threads: {error}."),
    );
}

/// Says in the run's file, if it has one, why there is no run.
pub(super) fn leave_word_of_no_start(settings: &Settings, run: RunInfo, error: &io::Error) {
    if let Some(path) = &settings.file {
        let story = Story::default();
        note_no_start(&story, error);
        dump_failure(path, run, &story);
    }
}

/// Writes a run with no snapshots, so that an older dump does not pass for it.
pub(super) fn dump_failure(path: &Path, run: RunInfo, story: &Story) {
    if let Err(error) = DumpFile::create(path, run, story, &|| {}, |_| Ok(())) {
        warn(format_args!("cannot write {}: {error}", path.display()));
    }
}
