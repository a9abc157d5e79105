//! The calls that the hooks for waits stand in front of, none of which waits but the last.

use crate::turns::repeat;
use std::{
    hint::black_box,
    sync::{Mutex, mpsc},
    thread,
};

/// Each turn makes so many calls.
pub(crate) fn run(kind: &str, calls: usize) {
    let turns = |call: &dyn Fn()| repeat(1, || (0..calls).for_each(|_| call()));
    let (mut mutex, mut rwlock) = (
        libc::PTHREAD_MUTEX_INITIALIZER,
        libc::PTHREAD_RWLOCK_INITIALIZER,
    );
    let (mutex, rwlock) = (&raw mut mutex, &raw mut rwlock);
    // glibc takes a shortcut in a program that has never had a second thread, as one with the SDK's threads has.
    thread::spawn(|| {}).join().unwrap();
    // SAFETY: the locks are initialised and stay where they are, and the read is of no bytes.
    unsafe {
        match kind {
            "pthread_mutex" => turns(&|| {
                libc::pthread_mutex_lock(mutex);
                libc::pthread_mutex_unlock(mutex);
            }),
            "pthread_rwlock" => turns(&|| {
                libc::pthread_rwlock_rdlock(rwlock);
                libc::pthread_rwlock_unlock(rwlock);
            }),
            "std-mutex" => {
                let mutex = Mutex::new(());
                turns(&|| drop(black_box(&mutex).lock()))
            }
            "read" => {
                let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY);
                turns(&|| _ = libc::read(null, std::ptr::null_mut(), 0))
            }
            "round-trip" => {
                let ((there, inbox), (outbox, back)) =
                    (mpsc::sync_channel(0), mpsc::sync_channel(0));
                thread::spawn(move || inbox.iter().try_for_each(|()| outbox.send(())));
                turns(&|| there.send(()).ok().and(back.recv().ok()).unwrap())
            }
            _ => panic!("no kind of call is called {kind}"),
        }
    }
}
