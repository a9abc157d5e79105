//! This process as the target, and what limits it. Each test has a process to itself.
#![allow(unsafe_code)]

use super::{Seen, compile, outside::check_sleepers};
use crate::{
    platform::{modules, threads},
    sampling::{Sampler, Target, perf_is_allowed},
};
use heapline_proto::v1::StackRoot;
use std::{
    hint::black_box,
    process::Command,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    thread,
};

/// False in the first process, once the calling test has passed in a second.
fn is_alone() -> bool {
    const MARK: &str = "HEAPLINE_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{}: {text}", output.status);
    false
}

/// Gives the calling thread, and those that it starts, a filter that answers `perf_event_open` with `action`.
fn filter_perf(action: u32) {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_perf_event_open as u32,
        ),
        step(libc::BPF_RET, 0, action),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program is as long as it says.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program
            ),
            0
        );
    }
}

fn limit(resource: libc::__rlimit_resource_t, most: u64) {
    let limit = libc::rlimit {
        rlim_cur: most,
        rlim_max: most,
    };
    // SAFETY: the call gets a valid limit.
    assert_eq!(unsafe { libc::setrlimit(resource, &raw const limit) }, 0);
}

static SIGNALS: AtomicU32 = AtomicU32::new(0);

fn count_signal(signal: i32) {
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only counts.
    unsafe { libc::signal(signal, count as *const () as usize) };
}

fn spin(is_done: &AtomicBool) {
    while !is_done.load(Relaxed) {
        black_box(());
    }
}

/// Does `work` while a new thread, which first calls `prepare`, is busy.
fn while_busy(prepare: fn(), work: impl FnOnce(u32)) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    IS_DONE.store(false, Relaxed);
    let (sender, id) = std::sync::mpsc::channel();
    let busy = thread::spawn(move || {
        prepare();
        sender.send(threads::id()).unwrap();
        spin(&IS_DONE);
    });
    work(id.recv().unwrap());
    IS_DONE.store(true, Relaxed);
    busy.join().unwrap();
}

fn sample_busy_thread(seen: &mut Seen, sampler: &mut Sampler, prepare: fn()) {
    while_busy(prepare, |busy| {
        seen.harvest_until(sampler, |seen| {
            let whole = (seen.stacks.iter())
                .filter(|stack| stack.thread == busy && stack.root == StackRoot::Whole);
            whole.map(|stack| stack.periods).sum::<u32>() >= 30
        });
    })
}

fn block_all_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call initialises the set.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

#[test]
fn the_programs_threads_are_sampled_without_a_signal_and_ours_are_not() {
    static OURS: AtomicU32 = AtomicU32::new(0);
    if !is_alone() {
        return;
    }
    [libc::SIGURG, libc::SIGPROF, libc::SIGIO]
        .into_iter()
        .for_each(count_signal);
    let mut sampler = Sampler::new(Target::ThisProcess { may_signal: true }, 1000);
    sampler.start().unwrap();
    let work = || {
        OURS.store(threads::id(), Relaxed);
        spin(&AtomicBool::new(false));
    };
    threads::spawn("heapline-busy", work).unwrap();
    let mut seen = Seen::default();
    sample_busy_thread(&mut seen, &mut sampler, block_all_signals);
    assert!(
        seen.stacks
            .iter()
            .all(|stack| stack.thread != OURS.load(Relaxed))
    );

    crate::platform::Unwinder::init(false);
    let program = modules::describe(1);
    assert!(
        seen.modules.contains(&program),
        "{program:?} in {:?}",
        seen.modules
    );

    sampler.stop();
    seen.harvest(&mut sampler);
    let mut idle = Seen::default();
    while_busy(
        || {},
        |_| thread::sleep(std::time::Duration::from_millis(20)),
    );
    idle.harvest(&mut sampler);
    assert!(idle.stacks.is_empty() && idle.waits.is_empty());
    assert_eq!(SIGNALS.load(Relaxed), 0);
}

#[test]
fn a_filter_that_punishes_perf_events_harms_nothing() {
    if !is_alone() {
        return;
    }
    [libc::SIGCHLD, libc::SIGSYS]
        .into_iter()
        .for_each(count_signal);
    let refuse = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    for action in [
        libc::SECCOMP_RET_ALLOW,
        refuse,
        libc::SECCOMP_RET_TRAP,
        libc::SECCOMP_RET_KILL_PROCESS,
    ] {
        filter_perf(action);
        let is_allowed = action == libc::SECCOMP_RET_ALLOW;
        assert_eq!(perf_is_allowed(), is_allowed);
        match Sampler::new(Target::ThisProcess { may_signal: false }, 1000).start() {
            Ok(()) => assert!(is_allowed),
            Err(note) => {
                assert!(!is_allowed && note.contains("seccomp") && note.contains("HEAPLINE_CPU_HZ"))
            }
        }
    }
    // SAFETY: the call needs no place for its answer.
    let child = unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::__WALL | libc::WNOHANG) };
    assert_eq!((child, SIGNALS.load(Relaxed)), (-1, 0));
}

#[test]
fn a_timer_samples_where_perf_is_refused_and_yields_to_the_program() {
    if !is_alone() {
        return;
    }
    filter_perf(libc::SECCOMP_RET_KILL_PROCESS);
    let mut sampler = Sampler::new(Target::ThisProcess { may_signal: true }, 1000);
    sampler.start().unwrap();
    let mut seen = Seen::default();
    sample_busy_thread(&mut seen, &mut sampler, || {});
    assert!(seen.modules.contains(&modules::describe(1)));
    // SAFETY: the default is to ignore the signal.
    sample_busy_thread(&mut seen, &mut sampler, || unsafe {
        _ = libc::signal(libc::SIGURG, libc::SIG_DFL)
    });

    let mut expect_note = |prepare: fn(), note: &str| {
        while_busy(prepare, |_| {
            let found = (0..3000).any(|_| {
                thread::sleep(sampler.patience());
                seen.harvest(&mut sampler);
                sampler.notes().samples.contains(note)
            });
            assert!(found, "{note}");
        })
    };
    expect_note(block_all_signals, "threads that block SIGURG");
    expect_note(|| count_signal(libc::SIGURG), "the program handles");
    sampler.stop();
    assert!(sampler.start().unwrap_err().contains("the program handles"));
}

#[test]
fn sixty_sleepers_are_followed_by_a_user_who_may_lock_little() {
    const NOBODY: u32 = 65534;
    if !is_alone() {
        return;
    }
    limit(libc::RLIMIT_MEMLOCK, 64 << 10);
    // SAFETY: these calls take no pointers.
    unsafe {
        if libc::getuid() == 0 {
            assert_eq!(libc::setuid(NOBODY), 0);
            libc::prctl(libc::PR_SET_DUMPABLE, 1);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    check_sleepers(&compile(folder.path(), "subject", &[]));
}

#[test]
fn hundreds_of_events_are_closed_after_a_stop() {
    if !is_alone() {
        return;
    }
    for _ in 0..300 {
        thread::spawn(thread::park);
    }
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let mut sampler = Sampler::new(Target::ThisProcess { may_signal: false }, 1000);
    sampler.start().unwrap();
    assert!(descriptors() > before + 256);
    sampler.stop();
    Seen::default().harvest_until(&mut sampler, |_| descriptors() == before);
}

#[test]
fn threads_beyond_the_limit_on_descriptors_are_named_in_the_notes() {
    if !is_alone() {
        return;
    }
    let processors = crate::platform::perf::processors().len() as u64;
    limit(libc::RLIMIT_NOFILE, 32 + 8 * processors);
    for _ in 0..40 {
        thread::spawn(thread::park);
    }
    let mut sampler = Sampler::new(Target::ThisProcess { may_signal: false }, 1000);
    sampler.start().unwrap();
    assert!(sampler.notes().samples.contains("ulimit -n"));
    sample_busy_thread(&mut Seen::default(), &mut sampler, || {});
}
