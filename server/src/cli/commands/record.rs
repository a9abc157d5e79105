//! `heapline record`.

use super::server::Server;
use crate::cli::options::files::SymbolArgs;
use crate::cli::options::listen::Port;
use crate::cli::options::program::ProgramArgs;
use crate::cli::{FAILED, block_on, text};
use crate::launch::launchers;
use crate::platform::Signals;
use crate::query;
use crate::registry::{Finished, Registry, Storage};
use crate::words::counted;
use anyhow::{Context, Result};
use heapline_proto::v1::BlindSpot;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

/// How long a child that was forked at the last moment may take to connect.
const LATE_CHILD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Record {
    /// The recording to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    program: ProgramArgs,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let registry = registry_for(&self.output, &self.symbols)?;
        let (status, mut runs) = block_on(async {
            let mut signals = Signals::catch()?;
            let (server, destination) =
                Server::start_for_child(Port::private().await?, Arc::clone(&registry)).await?;
            let (mut child, _library) =
                destination.spawn(&self.program.command, self.program.follow)?;
            let process_id = child.id();
            server.watch_children(process_id, &self.program);
            let (status, stopped) = signals.wait(&mut child).await?;
            if self.program.follow && !stopped {
                tokio::select! {
                    () = wait_for_children(&registry) => {}
                    _ = signals.next() => {}
                }
            }
            server.drain(process_id, status).await;
            tokio::task::block_in_place(|| {
                launchers::mark_stand_in(&registry, &self.program.command[0])?;
                launchers::count_tree(&registry)
            })?;
            Ok((status, server.stop().await))
        })?;
        if runs.is_empty() {
            say!(
                "heapline: nothing was recorded, because {} never connected. If it links the SDK, does it start the profiler?",
                self.program.command[0].display()
            );
        }
        launchers::set_aside(&mut runs, &self.output, self.program.follow)
            .context("cannot rename the recordings")?;
        match self.program.follow && runs.len() > 1 {
            true => tell_of_tree(&runs),
            false => runs.iter().for_each(tell),
        }

        let recorded = !runs.is_empty() && runs.iter().all(|run| run.written.is_ok());
        // The process is about to end, and the user need not wait for a large run to be taken apart.
        std::mem::forget((runs, registry));
        Ok(if recorded || !status.success() {
            crate::platform::exit_code(status)
        } else {
            ExitCode::from(FAILED)
        })
    }
}

/// Returns when the processes that the program left running have ended too.
async fn wait_for_children(registry: &Registry) {
    let (mut changed, mut has_told) = (registry.watch(), false);
    loop {
        if tokio::time::timeout(LATE_CHILD, changed.changed())
            .await
            .is_ok()
        {
            continue;
        }
        if registry.list().iter().all(|run| !run.live || run.complete) {
            return;
        }
        if !std::mem::replace(&mut has_told, true) {
            say!(
                "heapline: the program has ended; recording its children until they do, or until Ctrl+C"
            );
        }
    }
}

pub(super) fn registry_for(output: &Path, symbols: &SymbolArgs) -> Result<Arc<Registry>> {
    check_writable(output).with_context(|| format!("cannot write {}", output.display()))?;
    Registry::start(Storage::File(output.into()), symbols.symbolizer())
}

/// Finds out before the program runs, and leaves an earlier recording alone until there is a new one.
fn check_writable(path: &Path) -> std::io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if path.exists() => File::options().write(true).open(path).map(drop),
        Err(error) => Err(error),
    }
}

/// Names only the first file, and those with which something is wrong.
fn tell_of_tree(runs: &[Finished]) {
    let states = Vec::from_iter(runs.iter().map(|finished| finished.run.read()));
    let infos = Vec::from_iter(states.iter().map(|state| &state.model.info));
    for (index, (finished, state)) in runs.iter().zip(&states).enumerate() {
        let spots = state.model.blind_spots_among(&infos);
        let was_killed = state
            .model
            .ending
            .as_ref()
            .is_some_and(|ending| ending.signal.is_some());
        if index == 0
            || finished.written.is_err()
            || !state.is_complete()
            || was_killed
            || !spots.is_empty()
        {
            tell_with(finished, spots);
        }
    }
    let first = runs[0].file.clone().unwrap_or_default();
    say!(
        "heapline: the tree has {}, in {}; `heapline report {}` takes them all",
        counted(runs.len() as i64 - 1, "more run"),
        first.with_extension("N.heapline").display(),
        first.display()
    );
}

pub(super) fn tell(finished: &Finished) {
    tell_with(finished, finished.run.read().model.blind_spots());
}

fn tell_with(Finished { run, file, written }: &Finished, blind_spots: Vec<BlindSpot>) {
    let (run, file) = (
        query::summary(&run.read()),
        file.clone().unwrap_or_default(),
    );
    let (app, file) = (text::plain(&run.app), file.display());
    match written {
        Err(error) => say!("heapline: cannot write all of {file}: {error}"),
        Ok(()) if run.complete => say!("heapline: recorded {app} to {file}"),
        Ok(()) => say!(
            "heapline: recorded {app} to {file}; it did not end in good order, so its last moments may be missing"
        ),
    }
    if let Some(ending) = run.ending.filter(|ending| !ending.is_success()) {
        say!("heapline: {app} {}", text::plain(&ending.to_string()));
    }
    for spot in blind_spots {
        say!(
            "heapline: its heap is partial. {}",
            text::plain(&spot.reason)
        );
    }
}
