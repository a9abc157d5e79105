//! Spreads work over a few cores.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};
use std::thread;

const MAX_WORKERS: usize = 4;

/// Gives `take` what `make` returns for each item, until it breaks. Workers stay only a little ahead.
pub(crate) fn in_order<I: Sync, T: Send>(
    items: &[I],
    make: impl Fn(&I) -> io::Result<T> + Sync,
    mut take: impl FnMut(T) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let workers = workers().min(items.len());
    thread::scope(|scope| {
        let start = |worker| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let make = &make;
            scope.spawn(move || {
                items
                    .iter()
                    .skip(worker)
                    .step_by(workers)
                    .all(|item| sender.send(make(item)).is_ok())
            });
            receiver
        };
        let results: Vec<_> = (0..workers).map(start).collect();
        for results in results.iter().cycle().take(items.len()) {
            if take(results.recv().map_err(io::Error::other)??).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Gives `work` a share of the items on each of a few cores. Fewer than `least` are not worth a thread.
pub(crate) fn in_shares<I: Sync, T: Send>(
    items: &[I],
    least: usize,
    work: impl Fn(&[I]) -> T + Sync,
) -> Vec<T> {
    let mut shares = items.chunks(items.len().div_ceil(workers()).max(least));
    let first = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        [work(first)]
            .into_iter()
            .chain(others.into_iter().map(finish))
            .collect()
    })
}

/// Like [`in_shares`] for items of unequal cost: each core takes the next when it is ready.
pub(crate) fn in_turns<'a, I: Sync, T: Send>(
    items: &'a [I],
    work: impl Fn(&mut dyn Iterator<Item = &'a I>) -> T + Sync,
) -> Vec<T> {
    let next = AtomicUsize::new(0);
    in_shares(items, 1, |_| {
        work(&mut std::iter::from_fn(|| {
            items.get(next.fetch_add(1, Relaxed))
        }))
    })
}

/// Maps a few items that each take long.
pub(crate) fn map<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> T + Sync,
) -> impl Iterator<Item = T> {
    in_shares(items, 1, |items| {
        items.iter().map(&work).collect::<Vec<_>>()
    })
    .into_iter()
    .flatten()
}

/// Does two things at once.
pub(crate) fn join<A, B: Send>(
    one: impl FnOnce() -> A,
    other: impl FnOnce() -> B + Send,
) -> (A, B) {
    thread::scope(|scope| {
        let other = scope.spawn(other);
        (one(), finish(other))
    })
}

fn finish<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn workers() -> usize {
    // Finding out reads several files.
    static WORKERS: LazyLock<usize> = LazyLock::new(|| {
        thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_WORKERS)
    });
    *WORKERS
}
