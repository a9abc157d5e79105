//! Decodes chunks on several cores while the caller takes them in order.

use std::io;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

const MAX_WORKERS: usize = 4;

/// Gives `take` what `make` returns for each item, until it breaks. Workers stay only a little ahead.
pub(super) fn in_order<I: Sync, T: Send>(
    items: &[I],
    make: impl Fn(&I) -> io::Result<T> + Sync,
    mut take: impl FnMut(T) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS).min(items.len());
    thread::scope(|scope| {
        let start = |worker| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let make = &make;
            scope.spawn(move || {
                items.iter().skip(worker).step_by(workers).all(|item| sender.send(make(item)).is_ok())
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
