//! Assertions about what a piece of work allocates, for tests.

#[cfg(feature = "enabled")]
mod report;

#[cfg(feature = "enabled")]
use crate::hook::measure::{Meter, Outcome};
use std::{fmt, future::poll_fn, hint::black_box, pin::pin};

/// Runs `work`, and counts exactly what it allocates. It needs no server and no running profiler.
///
/// It counts the calling thread, and what is [carried](crate::carry) from it to others until `work` returns. So tests
/// may run in parallel, and measurements may be nested. An [`ignore`](crate::ignore) inside leaves allocations out.
///
/// ```
/// #[global_allocator]
/// static ALLOC: heapline::Allocator = heapline::Allocator::system();
///
/// # fn main() {
/// # if !cfg!(feature = "enabled") { return }
/// let words = heapline::measure(|| "a b c".split(' ').count());
/// words.assert_max_allocations(0);
/// assert_eq!(words.value, 3);
/// # }
/// ```
///
/// # Panics
/// If nothing could be counted: the global allocator is not [`Allocator`](crate::Allocator), the feature `enabled` is
/// off, or this is a forked child.
#[track_caller]
pub fn measure<T>(work: impl FnOnce() -> T) -> Measurement<T> {
    let counting = Counting::begin(false);
    let value = counting.around(work);
    counting.finish(value)
}

/// Like [`measure`], but counts every thread of the process, for work whose threads you cannot reach.
///
/// Other tests count too, so give it a test binary of its own, or pass `--test-threads=1`.
#[track_caller]
pub fn measure_all_threads<T>(work: impl FnOnce() -> T) -> Measurement<T> {
    let counting = Counting::begin(true);
    let value = counting.around(work);
    counting.finish(value)
}

/// Like [`measure`], for each poll of a future, on whichever thread. The tasks that it spawns count if they are
/// [carried](crate::carry_async).
///
/// ```
/// # async fn handle(_: &str) {}
/// # async fn test() {
/// heapline::measure_async(handle("/health")).await.assert_max_kept_bytes(0);
/// # }
/// ```
pub async fn measure_async<F: Future>(future: F) -> Measurement<F::Output> {
    let counting = Counting::begin(false);
    let value = {
        let mut future = pin!(future);
        poll_fn(|context| counting.around(|| future.as_mut().poll(context))).await
    };
    counting.finish(value)
}

/// What [`measure`] found. Displaying it gives the figures and the stacks that allocated most.
///
/// All figures are of the blocks that the work allocated, wherever they were freed. A realloc is a free and then an
/// allocation of the whole new size.
#[must_use = "nothing is checked until an `assert_` method is called"]
#[non_exhaustive]
pub struct Measurement<T> {
    /// What the work returned.
    pub value: T,
    /// How many blocks it allocated.
    pub allocations: u64,
    /// The sum of their sizes.
    pub allocated_bytes: u64,
    /// The most that was live at once.
    pub peak_bytes: u64,
    /// What was live at the end, including what `value` holds.
    pub kept_bytes: u64,
    /// The blocks of `kept_bytes`.
    pub kept_blocks: u64,
    #[cfg(feature = "enabled")]
    stacks: Outcome,
}

#[derive(Clone, Copy)]
enum Figure {
    Allocations,
    AllocatedBytes,
    PeakBytes,
    KeptBytes,
}

impl<T> Measurement<T> {
    /// Panics, with the stacks that allocated, if there were more allocations than this.
    #[track_caller]
    pub fn assert_max_allocations(&self, limit: u64) -> &Self {
        self.assert(Figure::Allocations, self.allocations, limit)
    }

    /// Panics, with the stacks that allocated, if more bytes than this were allocated in all.
    #[track_caller]
    pub fn assert_max_allocated_bytes(&self, limit: u64) -> &Self {
        self.assert(Figure::AllocatedBytes, self.allocated_bytes, limit)
    }

    /// Panics, with what each stack held at the peak, if that was higher than this.
    #[track_caller]
    pub fn assert_max_peak_bytes(&self, limit: u64) -> &Self {
        self.assert(Figure::PeakBytes, self.peak_bytes, limit)
    }

    /// Panics, with the stacks of the kept blocks, if more than this was kept.
    #[track_caller]
    pub fn assert_max_kept_bytes(&self, limit: u64) -> &Self {
        self.assert(Figure::KeptBytes, self.kept_bytes, limit)
    }

    #[track_caller]
    fn assert(&self, figure: Figure, found: u64, limit: u64) -> &Self {
        if_enabled!({
            if found > limit {
                panic!("{}", report::failure(&self.stacks, figure, found, limit));
            }
        });
        self
    }
}

impl<T> fmt::Display for Measurement<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if_enabled!({ formatter.write_str(&report::overview(self)) } else { Ok(()) })
    }
}

impl<T> fmt::Debug for Measurement<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Measurement")
            .field("allocations", &self.allocations)
            .field("allocated_bytes", &self.allocated_bytes)
            .field("peak_bytes", &self.peak_bytes)
            .field("kept_bytes", &self.kept_bytes)
            .field("kept_blocks", &self.kept_blocks)
            .finish_non_exhaustive()
    }
}

struct Counting(#[cfg(feature = "enabled")] Meter);

impl Counting {
    #[track_caller]
    fn begin(of_all_threads: bool) -> Self {
        if_enabled!({
            match Meter::open(of_all_threads) {
                Ok(meter) => Self(meter),
                Err(reason) => refuse(reason),
            }
        } else {
            refuse("its feature `enabled` is off. Turn it on under [dev-dependencies]")
        })
    }

    /// The optimiser may neither move the work's allocations out of here, nor drop those of an unused result.
    #[inline(never)]
    fn around<T>(&self, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "enabled")]
        let _entered = self.0.0.enter();
        black_box(black_box(work)())
    }

    #[track_caller]
    fn finish<T>(self, value: T) -> Measurement<T> {
        if_enabled!({
            let Some(stacks) = self.0.close() else {
                refuse("this is a forked child")
            };
            let rows = || stacks.iter().map(|(_, figures)| figures);
            Measurement {
                value,
                allocations: rows().map(|row| row.allocations).sum(),
                allocated_bytes: rows().map(|row| row.allocated_bytes).sum(),
                peak_bytes: rows().map(|row| row.at_peak[0]).sum(),
                kept_bytes: rows().map(|row| row.live[0]).sum(),
                kept_blocks: rows().map(|row| row.live[1]).sum(),
                stacks,
            }
        } else {
            unreachable!("counting cannot begin")
        })
    }
}

#[track_caller]
fn refuse(reason: &str) -> ! {
    panic!("heapline cannot measure, because {reason}.")
}
