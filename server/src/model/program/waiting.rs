//! Reads from the names on a stack what a thread waited for, and in whose code.

use super::spelling::{split, without_arguments, without_signature, written_name};
use super::{Blame, Frame, Role, StackId, file_name};
use heapline_proto::v1::WaitKind;

/// What is built on a bare futex, by a part of its functions' names.
const FUTEX_USERS: [(&str, Waited); 11] = [
    ("lock_contended", Waited::Lock),
    ("read_contended", Waited::Lock),
    ("write_contended", Waited::LockBefore),
    ("sync::once::", Waited::Lock),
    ("raw_mutex::", Waited::LockElsewhere),
    ("raw_rwlock::", Waited::LockElsewhere),
    ("word_lock::", Waited::LockElsewhere),
    ("Mutex::LockSlow", Waited::LockElsewhere),
    ("Condvar", Waited::Condition),
    ("thread_parking::", Waited::Condition),
    ("thread::park", Waited::Condition),
];

#[derive(Clone, Copy)]
enum Waited {
    Lock,
    /// Writers wait on the word after the lock's.
    LockBefore,
    /// The word is the thread's own, whatever the lock.
    LockElsewhere,
    Condition,
}

impl Blame<'_> {
    /// The kind of a wait and the address of its object, where the stack says more than the producer knew.
    pub fn awaited(
        &self,
        (kind, object): (WaitKind, u64),
        call: &str,
        stack: StackId,
    ) -> (WaitKind, u64) {
        let frames = || self.code.frames_of(self.tables, stack);
        let function = |frame: &Frame| self.code.function(frame.function);
        let is_pythons = || {
            frames()
                .next()
                .is_some_and(|leaf| function(leaf).is_interpreter)
                && frames().any(|frame| self.code.file(frame).ends_with(".py"))
        };
        let waited = match call {
            // A channel has a lock of its own, which is nobody's to mend.
            "futex"
                if frames()
                    .take(MAX_LIBRARY_FRAMES)
                    .any(|frame| function(frame).name.contains("sync::mpmc::")) =>
            {
                Some(Waited::Condition)
            }
            "futex" => frames().take(MAX_LIBRARY_FRAMES).find_map(|frame| {
                let name = &function(frame).name;
                let mut users = FUTEX_USERS.iter();
                users.find_map(|&(part, waited)| name.contains(part).then_some(waited))
            }),
            // The interpreter's only condition is its global lock.
            "pthread_cond_timedwait" if is_pythons() => Some(Waited::Lock),
            // Its locks are semaphores, of which its library makes queues and events too.
            "sem_wait" | "sem_timedwait" if is_pythons() => {
                let script = frames().find(|frame| function(frame).is_script());
                let file = script.map(|frame| file_name(self.code.file(frame)));
                let is_library = matches!(file, Some("threading.py" | "queue.py" | "thread.py"));
                (!is_library).then_some(Waited::Lock)
            }
            _ => None,
        };
        match waited {
            None => (kind, object),
            Some(Waited::Lock) => (WaitKind::Lock, object),
            Some(Waited::LockBefore) => (WaitKind::Lock, object.saturating_sub(4)),
            Some(Waited::LockElsewhere) => (WaitKind::Lock, 0),
            Some(Waited::Condition) => (WaitKind::Condition, object),
        }
    }

    /// Whether the stack is in a thread's outermost function, or in a library that has called none of the user's.
    pub fn is_outermost(&self, stack: StackId) -> bool {
        if stack.is_root() || self.tables.root_of(stack) != StackId::WHOLE {
            return false;
        }
        let (mut is_in_own, mut named) = (false, 0);
        for frame in self.code.frames_of(self.tables, stack) {
            if self.is_own(frame.function) {
                // The closure that starts a thread is no function of its own.
                let name = &*self.code.function(frame.function).name;
                (is_in_own, named) = (true, named + usize::from(written_name(name) == name));
            } else if is_in_own && self.library(frame.function).is_some() {
                return false;
            }
        }
        named <= 1
    }

    /// The frame that a wait or a release is blamed on, and its callers outside the runtime, with one frame for each
    /// library. Empty if the stack is unknown.
    pub fn waiter(&self, stack: StackId) -> Vec<Frame> {
        if stack.is_root() {
            return Vec::new();
        }
        let trace = self.trace(stack);
        let callers = (trace.frames[trace.at + 1..].iter())
            .filter(|frame| frame.role == Role::Application)
            .map(|&frame| self.library(frame.function).map_or(frame, Frame::of));
        let mut frames = Vec::from_iter([trace.blamed].into_iter().chain(callers));
        frames.dedup_by(|next, kept| next.function == kept.function && next.line == kept.line);
        let is_user = |frame: &Frame| !only_locks(&self.code.function(frame.function).name);
        frames.drain(..frames.iter().position(is_user).unwrap_or(0));
        frames
    }
}

/// No library has more frames than this between a lock's user and the kernel.
const MAX_LIBRARY_FRAMES: usize = 16;

/// `Mutex::lock`, `sqlite3_mutex_enter`, `pthreadMutexLeave` and `ScopedLock::~ScopedLock`, but not `hold_lock`.
fn only_locks(function: &str) -> bool {
    const VERBS: [&str; 12] = [
        "lock",
        "unlock",
        "rdlock",
        "wrlock",
        "enter",
        "leave",
        "acquire",
        "release",
        "wait",
        "timedwait",
        "signal",
        "broadcast",
    ];
    const NOUNS: [&str; 6] = ["mutex", "rwlock", "cond", "sem", "futex", "spinlock"];
    const OTHERS: [&str; 6] = ["thread", "timed", "shared", "slow", "read", "write"];
    let segments = split(without_signature(function), "::");
    let mut segments = segments.iter().rev().map(|it| without_arguments(it));
    let name = segments.find(|name| !name.is_empty()).unwrap_or_default();
    let owner = segments.next().unwrap_or_default();
    if name.trim_start_matches('~') == owner {
        return ["Guard", "Lock", "Locker"]
            .iter()
            .any(|end| owner.ends_with(end));
    }
    let spaced = name.chars().flat_map(|letter| {
        let gap = letter.is_ascii_uppercase().then_some('_');
        gap.into_iter().chain([letter.to_ascii_lowercase()])
    });
    let spaced = String::from_iter(spaced);
    let words = Vec::from_iter(spaced.split('_').filter(|word| !word.is_empty()));
    let has = |list: &[&str]| words.iter().any(|word| list.contains(word));
    let is_known =
        |word: &&str| VERBS.contains(word) || NOUNS.contains(word) || OTHERS.contains(word);
    let is_of_a_lock = ["mutex", "lock", "cond", "sem"]
        .iter()
        .any(|part| owner.to_ascii_lowercase().contains(part));
    // A library's prefix comes first.
    has(&VERBS)
        && words[1..].iter().all(is_known)
        && (has(&NOUNS) || is_known(&words[0]) && (is_of_a_lock || has(&VERBS[..4])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrappers_of_locks_are_told_from_their_users() {
        for name in [
            "engine::Mutex::lock()",
            "engine::Mutex::Acquire()",
            "ScopedLock::~ScopedLock()",
            "base::MutexGuard<int>::MutexGuard(int&)",
            "sqlite3_mutex_enter",
            "pthreadMutexLeave",
            "ngx_thread_cond_wait",
            "unlock",
        ] {
            assert!(only_locks(name), "{name}");
        }
        for name in [
            "hold_lock",
            "wait_for_mutex",
            "lookup_asset",
            "game::Door::enter",
            "Block::Block()",
            "game::lock_doors",
            "",
        ] {
            assert!(!only_locks(name), "{name}");
        }
    }
}
