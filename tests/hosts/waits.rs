//! Waits with Rust's own locks. Each waiter prints its name and how many nanoseconds it has waited.

use super::Scenario;
use std::{
    hint::black_box,
    sync::{
        Barrier, Condvar, Mutex, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

pub const SCENARIOS: &[Scenario] = &[
    ("locks", locks),
    ("waiting-frame", waiting_frame),
    ("forked-frame", forked_frame),
    ("crowded-frames", crowded_frames),
];

const HOLD: Duration = Duration::from_millis(50);

/// The hold is counted from here, since a busy machine may keep the waiter away for longer than that.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

fn await_waiter() {
    while !IS_WANTED.swap(false, Relaxed) {
        thread::yield_now();
    }
}

fn spawn<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() + Send + 'scope,
) {
    let builder = thread::Builder::new().name(name.into());
    builder.spawn_scoped(scope, work).unwrap();
}

/// The holder meets the waiter at the barrier once it has the lock.
macro_rules! contention {
    ($lock:expr, $holder:ident: $hold:ident, $waiter:ident: $want:ident) => {{
        #[inline(never)]
        fn $holder<T>(take: impl FnOnce() -> T, taken: &Barrier) {
            let _guard = take();
            taken.wait();
            await_waiter();
            thread::sleep(HOLD);
        }
        let (lock, taken) = ($lock, Barrier::new(2));
        thread::scope(|scope| {
            spawn(scope, "holder", || $holder(|| lock.$hold(), &taken));
            taken.wait();
            #[inline(never)]
            fn $waiter<T>(take: impl FnOnce() -> T) {
                IS_WANTED.store(true, Relaxed);
                let began = Instant::now();
                let _guard = black_box(take());
                println!("{} {}", stringify!($waiter), began.elapsed().as_nanos());
            }
            $waiter(|| lock.$want());
        });
    }};
}

fn locks() {
    contention!(Mutex::new(()), holds_std: lock, wants_std: lock);
    contention!(RwLock::new(()), holds_writing: write, wants_reading: read);
    contention!(RwLock::new(()), holds_reading: read, wants_writing: write);
    contention!(parking_lot::Mutex::new(()), holds_parked: lock, wants_parked: lock);

    let (is_ready, change) = (Mutex::new(false), Condvar::new());
    // After two notifications, the condition's word looks like that of a contended mutex.
    (0..2).for_each(|_| change.notify_one());
    thread::scope(|scope| {
        spawn(scope, "holder", || makes_ready(&is_ready, &change));
        wants_ready(&is_ready, &change);
    });
}

#[inline(never)]
fn makes_ready(is_ready: &Mutex<bool>, change: &Condvar) {
    await_waiter();
    thread::sleep(HOLD);
    *is_ready.lock().unwrap() = true;
    change.notify_one();
    black_box(());
}

#[inline(never)]
fn wants_ready(is_ready: &Mutex<bool>, change: &Condvar) {
    IS_WANTED.store(true, Relaxed);
    let began = Instant::now();
    drop(change.wait_while(is_ready.lock().unwrap(), |is_ready| !*is_ready));
    println!("wants_ready {}", began.elapsed().as_nanos());
}

static ASSETS: Mutex<u32> = Mutex::new(0);

/// The game's loop is not on the main thread, and a worker idles through the slow frame.
fn waiting_frame() {
    let (taken, (jobs, inbox)) = (Barrier::new(2), mpsc::channel());
    thread::scope(|scope| {
        spawn(scope, "worker", move || inbox.iter().for_each(|()| {}));
        let taken = &taken;
        spawn(scope, "game", move || {
            for frame in 0..60 {
                if frame == 30 {
                    spawn(scope, "saver", || save_game(taken));
                    taken.wait();
                }
                lookup_asset();
                jobs.send(()).unwrap();
                thread::sleep(Duration::from_millis(2));
                heapline::frame();
            }
        });
    });
}

#[inline(never)]
fn lookup_asset() {
    *ASSETS.lock().unwrap() += 1;
}

#[inline(never)]
fn save_game(taken: &Barrier) {
    let _assets = ASSETS.lock().unwrap();
    taken.wait();
    flush_save_file();
}

#[inline(never)]
fn flush_save_file() {
    thread::sleep(black_box(4 * HOLD));
    black_box(());
}

/// Each frame waits for a worker's job, and one job is slow.
fn forked_frame() {
    let ((jobs, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        spawn(scope, "worker", move || {
            for frame in inbox {
                {
                    heapline::zone!("redraw");
                    thread::sleep(if frame == 30 { 4 * HOLD } else { HOLD / 25 });
                }
                outbox.send(()).unwrap();
            }
        });
        for frame in 0..60 {
            {
                heapline::zone!("schedule");
                jobs.send(frame).unwrap();
                results.recv().unwrap();
            }
            heapline::frame();
        }
        drop(jobs);
    });
}

/// Has short frames until its input ends, and so many threads that stopping them all takes a while.
fn crowded_frames() {
    (0..300).for_each(|_| drop(thread::spawn(thread::park)));
    let input = thread::spawn(|| std::io::stdin().lines().count());
    while !input.is_finished() {
        {
            heapline::zone!("update");
            thread::sleep(Duration::from_micros(500));
        }
        heapline::frame();
    }
}
