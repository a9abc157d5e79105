//! The order of the steps.

use super::patching::{self, Change};
use super::program::{Memory, Program};
use super::{errand, library::Delivery};
use crate::launch::Readers;
use crate::registry::Registry;
use anyhow::{Context, Result, anyhow, bail};
use heapline::__launcher::allocators::messages::{Answer, Order, Plan};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// How long a step may take. A thread that is stuck in one finishes alone if it ever can.
const PATIENCE: Duration = Duration::from_secs(20);
/// A command that was killed counts as alive for half of this.
const TAKEOVER: Duration = Duration::from_secs(1);

/// Dropping it puts the process's code back as it was.
pub struct Attachment {
    process: u32,
    /// Of the program that we attached to, and not of one that has taken its process or its id since.
    memory: Arc<Memory>,
    /// What ends the run, until it has been given.
    last_order: Option<(Order, Program)>,
    changes: Vec<Change>,
    is_over: Arc<AtomicBool>,
}

impl Attachment {
    /// Has `readers` read the process's run from now on.
    pub fn begin(process: u32, readers: &Readers) -> Result<Self> {
        let registry = readers.registry();
        let (program, order, answer, ledger) = as_tracer(move || begin_run(process, &registry))?;
        let plans = order.start.iter().flat_map(|start| &start.plans);
        let changes = changes_for(plans, &answer);
        let mut attachment = Self {
            process,
            memory: Arc::clone(&program.memory),
            last_order: Some((
                Order {
                    start: None,
                    ..order
                },
                program,
            )),
            changes: Vec::new(),
            is_over: readers.adopt(process, ledger.into())?,
        };
        attachment.changes = changes.context("its allocator is out of a jump's reach")?;
        let (memory, changes) = (Arc::clone(&attachment.memory), attachment.changes.clone());
        as_tracer(move || patching::apply(process, &memory, &changes))?;
        Ok(attachment)
    }

    /// Whether the run has ended by itself, as it does with the process.
    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Ends the run and leaves. After an error the allocator stays patched until this is dropped, so that the run misses
    /// no free for as long as it is read.
    pub fn end(&mut self) -> Result<()> {
        if let Some((order, mut program)) =
            self.last_order.take().filter(|_| self.memory.is_there())
        {
            let ended = as_tracer(move || {
                program.refresh()?;
                errand::run(&mut program, None, &order, |answer, _| Ok(answer))
            });
            match ended {
                // The patches now serve another command.
                Ok(answer) if answer.is_taken => self.changes.clear(),
                Err(error) if self.memory.is_there() => return Err(error),
                _ => {}
            }
        }
        self.restore_code()
    }

    fn restore_code(&mut self) -> Result<()> {
        let (process, memory) = (self.process, Arc::clone(&self.memory));
        let changes = std::mem::take(&mut self.changes);
        if changes.is_empty() || !memory.is_there() {
            return Ok(());
        }
        as_tracer(move || patching::undo(process, &memory, &changes)).or_else(|error| {
            if self.memory.is_there() {
                Err(error)
            } else {
                Ok(())
            }
        })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Err(error) = self.end().or_else(|_| self.restore_code()) {
            tracing::warn!("the process's allocator stays redirected: {error:#}");
        }
    }
}

fn begin_run(process: u32, registry: &Registry) -> Result<(Program, Order, Answer, File)> {
    let mut program = Program::open(process, &registry.symbolizer)?;
    let order = program.order_to_begin()?;
    let delivery = (!program.has_library())
        .then(|| Delivery::to(process))
        .transpose()?;
    let (path, since) = (delivery.as_ref().map(Delivery::path), Instant::now());
    loop {
        let answered = errand::run(&mut program, path, &order, |answer, thread| {
            if let Some(reason) = answer.refusal {
                bail!(reason);
            } else if answer.is_taken {
                return Ok(None);
            }
            let path = format!("/proc/{process}/task/{thread}/fd/{}", answer.ledger);
            let ledger = File::options().read(true).write(true).open(path);
            Ok(Some((answer, ledger.context("cannot open its ledger")?)))
        })?;
        match answered {
            Some((answer, ledger)) => return Ok((program, order, answer, ledger)),
            None if since.elapsed() > TAKEOVER => {
                bail!("another heapline is attached to it; end that one first")
            }
            None => thread::sleep(TAKEOVER / 5),
        }
    }
}

fn changes_for<'a>(plans: impl Iterator<Item = &'a Plan>, answer: &Answer) -> Option<Vec<Change>> {
    let patches = plans.flat_map(|plan| plan.patches.iter().map(|patch| (plan.bias, patch)));
    let mut targets = answer.targets.iter();
    patches
        .map(|(bias, patch)| {
            Some(Change {
                address: bias.wrapping_add(patch.address),
                original: patch.first_bytes.as_slice().try_into().ok()?,
                jump: patch.jump(bias, *targets.next()?)?,
            })
        })
        .collect()
}

/// Only the thread that has seized another may command it, and the kernel lets go of all that it has when it ends.
fn as_tracer<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (done, outcome) = mpsc::channel();
    (thread::Builder::new().name("tracer".into())).spawn(move || done.send(work()).is_ok())?;
    (outcome.recv_timeout(PATIENCE))
        .map_err(|_| anyhow!("one of its threads has not answered for {PATIENCE:?}"))?
}
