//! Lets a thread's tag, innermost zone and measurement follow its work onto other threads and tasks.

use super::{labels::Tag, zones::Zone};
#[cfg(feature = "enabled")]
use crate::hook;
use std::{future::poll_fn, pin::pin};

#[derive(Clone, Copy)]
struct Carried {
    tag: u32,
    zone: u32,
    #[cfg(feature = "enabled")]
    context: hook::measure::Context,
}

impl Carried {
    #[inline]
    fn of_this_thread() -> Self {
        if_enabled!({
            let tag = hook::thread::replace_tag(0);
            hook::thread::replace_tag(tag);
            let context = hook::measure::Context::of_this_thread();
            Self { tag, zone: hook::time::innermost_zone(), context }
        } else {
            Self { tag: 0, zone: 0 }
        })
    }

    #[inline]
    fn around<T>(self, work: impl FnOnce() -> T) -> T {
        let _guards = (Tag::enter(self.tag), Zone::resume(self.zone));
        #[cfg(feature = "enabled")]
        let _measured = self.context.enter();
        work()
    }
}

/// Makes a closure run with this thread's present tag, zone and [measurement](crate::measure), on whichever thread calls it.
///
/// ```
/// heapline::tag!("import");
/// let rows = std::thread::spawn(heapline::carry(|| vec![0u8; 4096])).join();
/// ```
#[inline]
pub fn carry<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let carried = Carried::of_this_thread();
    move || carried.around(work)
}

/// Like [`carry`], for a closure that is called for each item, as by `rayon`'s `map` and `for_each`.
///
/// ```
/// heapline::zone!("parse");
/// let parse = heapline::carry_each(|line: &str| line.to_uppercase());
/// std::thread::scope(|scope| drop(scope.spawn(|| parse("one"))));
/// ```
#[inline]
pub fn carry_each<I, T>(work: impl Fn(I) -> T) -> impl Fn(I) -> T {
    let carried = Carried::of_this_thread();
    move |item| carried.around(|| work(item))
}

/// Like [`carry`], for each poll of a future.
///
/// ```
/// # fn spawn(_: impl Future + Send + 'static) {}
/// heapline::tag!("sessions");
/// spawn(heapline::carry_async(async { vec![0u8; 4096] }));
/// ```
#[inline]
pub fn carry_async<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let carried = Carried::of_this_thread();
    async move {
        let mut future = pin!(future);
        poll_fn(|context| carried.around(|| future.as_mut().poll(context))).await
    }
}
