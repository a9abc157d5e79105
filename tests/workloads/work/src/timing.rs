//! The workloads for zones and for the sampler.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

/// Nanoseconds per zone on the calling thread, at 1,000 zones in each frame of about a millisecond.
pub fn time_zones(zone: impl Fn(), end_frame: impl Fn()) -> f64 {
    const FRAMES: u32 = 1000;
    const ZONES: u32 = 1000;
    let frame = |_| {
        let began = Instant::now();
        (0..ZONES).for_each(|_| zone());
        let spent = began.elapsed();
        end_frame();
        std::thread::sleep(Duration::from_millis(1).saturating_sub(spent));
        spent
    };
    (0..FRAMES).map(frame).sum::<Duration>().as_nanos() as f64 / f64::from(FRAMES * ZONES)
}

/// Computes for about 20 ms a turn, 30 calls deep. Each step waits for the last, so a busy neighbour hardly slows it.
pub(crate) fn spin() {
    #[inline(never)]
    fn at_depth(depth: u32) -> u64 {
        if depth > 0 {
            return black_box(at_depth(black_box(depth - 1)));
        }
        (0..2_000_000).fold(black_box(1u64), |value, _| {
            (u64::MAX / (value | 1 << 33)) ^ value
        })
    }
    crate::turns::repeat(1, || at_depth(30));
}

/// The least that sampling at 1,000 Hz can cost: a perf task clock that raises a signal.
pub(crate) fn spin_with_empty_handler() {
    extern "C" fn empty(_: i32) {}
    const F_SETSIG: i32 = 10;
    // A software event of 96 bytes, the task clock, its period, and user mode only.
    let attributes: [u64; 12] = [
        1 | 96 << 32,
        1,
        1_000_000,
        0,
        0,
        1 << 5 | 1 << 6,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    // SAFETY: the handler does nothing, and the attributes are as long as they say.
    unsafe {
        libc::signal(libc::SIGURG, empty as *const () as usize);
        let event =
            libc::syscall(libc::SYS_perf_event_open, attributes.as_ptr(), 0, -1, -1, 0) as i32;
        assert!(event >= 0, "perf events are refused");
        libc::fcntl(event, libc::F_SETOWN, libc::getpid());
        libc::fcntl(event, F_SETSIG, libc::SIGURG);
        libc::fcntl(event, libc::F_SETFL, libc::O_ASYNC);
    }
    spin()
}
