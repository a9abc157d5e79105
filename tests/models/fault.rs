//! Breaks a protocol on purpose, to show that its model can fail.

use crate::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// No time passes where a grace period should.
    NoGrace,
    /// The same on a processor that is known to need more than time, as Arm's are. That breaks nothing.
    SlowStores,
    /// Stores are relaxed, whatever the source asks for.
    NoRelease,
    /// A swap is a load and then a store.
    TornSwap,
}

// Loom runs all of a model's threads on the test's.
thread_local!(static FAULT: Cell<Fault> = const { Cell::new(Fault::None) });

pub fn is(fault: Fault) -> bool {
    FAULT.get() == fault
}

/// Tries every run of the model in which threads are preempted at most so often.
pub fn check(fault: Fault, preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    FAULT.set(fault);
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 20_000);
    builder.check(model);
}
