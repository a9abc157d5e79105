//! The calls in which a thread can wait, and the one that it is in.
#![cfg_attr(not(tuned), allow(dead_code))]

use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
    fence,
};

/// A call this long is logged. Of shorter ones, a thread logs one for each time that they add up to this.
pub(crate) const LONG_WAIT_NS: u64 = 1_000_000;

/// What a call waits for, as far as the program's side knows.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Awaited {
    Lock,
    Condition,
    Sleep,
    File,
    Socket,
    /// A file or a socket, whose number is the call's object.
    Descriptor,
}

impl Awaited {
    pub const ALL: [Self; 6] = [
        Self::Lock,
        Self::Condition,
        Self::Sleep,
        Self::File,
        Self::Socket,
        Self::Descriptor,
    ];

    /// Whether such a call may also spend its time working.
    pub fn may_work(self) -> bool {
        matches!(self, Self::File | Self::Socket | Self::Descriptor)
    }
}

macro_rules! calls {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        pub(crate) enum Call {
            $($name,)*
        }

        impl Call {
            const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                [$(stringify!($name)),*][self as usize]
            }
        }
    };
}

calls! {
    futex pthread_mutex_lock pthread_mutex_timedlock pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_cond_wait
    pthread_cond_timedwait pthread_barrier_wait pthread_join sem_wait sem_timedwait waitpid sigwait
    nanosleep clock_nanosleep usleep sleep poll select epoll_wait
    read write pread pwrite sendfile open close fsync fdatasync msync flock fcntl rename unlink ftruncate
    fopen fclose fflush fread fwrite fgets getline
    accept connect recv send getaddrinfo
}

/// A call, apart from its times.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Errand {
    pub call: Call,
    pub awaited: Awaited,
    /// The id of a site that has [`Labels::STACK_ALONE`](super::Labels); 0 if the stack is unknown.
    pub stack: u32,
    /// The address of a lock or a condition, or a descriptor. For a sleep that has ended, how long it was to last.
    pub object: u64,
}

impl Errand {
    pub(super) fn code(self) -> u16 {
        self.call as u16 | (self.awaited as u16) << 8
    }

    pub(super) fn from_code(code: u16, stack: u32, object: u64) -> Option<Self> {
        Some(Self {
            call: *Call::ALL.get(usize::from(code & 0xff))?,
            awaited: *Awaited::ALL.get(usize::from(code >> 8))?,
            stack,
            object,
        })
    }
}

/// What a thread's seat says of its waits. Times are those of [`crate::monotonic::now_ns`].
#[repr(C)]
pub(crate) struct Waiting {
    thread: AtomicU64,
    /// 0 unless the thread is in a call, which the next two words then describe.
    since_ns: AtomicU64,
    errand: AtomicU64,
    object: AtomicU64,
    logged_until_ns: AtomicU64,
}

/// [`Waiting`], as a reader has found it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Whereabouts {
    pub thread: u32,
    pub call: Option<(u64, Errand)>,
    /// The end of the last call that is in the log, read or not.
    pub logged_until_ns: u64,
}

impl Waiting {
    pub fn claim(&self, thread: u32) {
        self.end();
        self.logged_until_ns.store(0, Relaxed);
        self.thread.store(thread.into(), Release);
    }

    pub fn thread(&self) -> u32 {
        self.thread.load(Relaxed) as u32
    }

    #[inline]
    pub fn begin(&self, since_ns: u64, errand: Errand) {
        self.end();
        fence(Release);
        let packed = u64::from(errand.stack) << 32 | u64::from(errand.code());
        self.errand.store(packed, Relaxed);
        self.object.store(errand.object, Relaxed);
        self.since_ns.store(since_ns, Release);
    }

    /// Comes before [`Self::end`], so that a reader always knows of the call in one way or the other.
    pub fn note_logged(&self, end_ns: u64) {
        self.logged_until_ns.store(end_ns, Release);
    }

    #[inline]
    pub fn end(&self) {
        self.since_ns.store(0, Release);
    }

    /// `None` for a seat that no thread has had.
    pub fn read(&self) -> Option<Whereabouts> {
        let thread = Some(self.thread.load(Acquire) as u32).filter(|&thread| thread != 0)?;
        let since_ns = self.since_ns.load(Acquire);
        let (packed, object) = (self.errand.load(Relaxed), self.object.load(Relaxed));
        fence(Acquire);
        let errand = Errand::from_code(packed as u16, (packed >> 32) as u32, object)
            .filter(|_| since_ns != 0 && self.since_ns.load(Acquire) == since_ns);
        Some(Whereabouts {
            thread,
            call: errand.map(|errand| (since_ns, errand)),
            logged_until_ns: self.logged_until_ns.load(Acquire),
        })
    }
}

/// Whether waits are recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WaitMode {
    Off,
    On,
    /// The calls cannot be redirected or safely timed, so only context switches tell of waits.
    Untimed,
}

impl WaitMode {
    pub(super) fn from_number(number: u32) -> Self {
        let modes = [Self::Off, Self::On, Self::Untimed];
        modes.get(number as usize).copied().unwrap_or(Self::Off)
    }
}
