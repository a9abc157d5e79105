//! Knows, at each allocation and free, how the heap stands to its peak, mostly without a write that threads share.
//!
//! One word has the *headroom*, which is the peak less the live bytes, and the peak's number. Below 0 the heap is rising,
//! and the next free makes that height the next peak. Each event takes effect in one atomic step, so the events have an
//! order, which agrees with the program's own synchronisation, and the peaks are exactly those of that order.
//!
//! The word is in one of three states, and changes between them only under a lock:
//!
//! - *Solo*: one thread has it, and changes it without locking the bus.
//! - *Tight*: every thread changes it. That is the price of being near the peak together.
//! - *Loose*: threads take parts of the headroom as credit, and change only their own accounts. No peak can happen
//!   while each has some left. When one needs more than the word has, all credit is recalled.

use crate::{guest::lock, monotonic, own_code, platform};
use std::{
    ptr,
    sync::{
        Mutex,
        atomic::{
            AtomicBool, AtomicI64, AtomicU32, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
            compiler_fence,
        },
    },
};

const NUMBER: i64 = 0xffff;
const LOOSE: i64 = 1 << 16;
const SOLO: i64 = 1 << 17;
const HEADROOM_SHIFT: u32 = 18;
/// The headroom has room for 32 TiB.
const MAX_BYTES: u64 = 1 << 43;
/// In place of an account's credit.
const CLOSED: i64 = -1;

/// A thread judges the state after so many tight events, and more if the last loose spell took many settlements.
const WINDOW: u32 = if cfg!(test) { 4 } else { 256 };
const WINDOW_FOR_EACH_SETTLEMENT: u32 = if cfg!(test) { 0 } else { 16 };
/// A thread that has had the word to itself for so many events goes solo.
const SOLO_AFTER: u32 = 64 * WINDOW;
/// After so many loose events a thread looks whether it is alone by now.
const LOOSE_SPELL: u32 = 256 * WINDOW;
/// By then the soloist's stores have left its core.
const SOLO_GRACE_NS: u64 = 20_000;
/// A soloist that takes longer has been interrupted, and its one instruction will fail.
const SOLO_PATIENCE_NS: u64 = 5_000_000;

/// Where an event left the pool.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// The number of the latest peak before the event.
    pub peak: u32,
    /// Above 0 it may be less than the whole.
    pub headroom: i64,
}

#[repr(align(128))]
struct Account {
    credit: AtomicI64,
    is_playing_solo: AtomicBool,
}

/// One thread's side.
pub(super) struct Holder {
    account: &'static Account,
    /// The peak's number, while the account is open.
    peak: u32,
    /// Events since the thread last judged the state, and since it last saw another's change.
    events: u32,
    alone: u32,
    /// The word as the thread left it, and as it was when the thread last judged.
    left: i64,
    judged: i64,
}

impl Holder {
    pub fn recover(&self) {
        self.account.is_playing_solo.store(false, Release);
    }
}

pub(super) struct Peak {
    /// The address of the soloist's account, or 0.
    soloist: AtomicUsize,
    /// A recent peak's whole number, of which the word has only the low bits.
    recent: AtomicU32,
    window: AtomicU32,
    word: OwnLine,
    settlements: Mutex<Settlements>,
}

#[repr(align(128))]
struct OwnLine(AtomicI64);

#[derive(Default)]
struct Settlements {
    /// The open accounts, or the soloist's.
    accounts: Vec<&'static Account>,
    count: u32,
}

/// The word after an allocation or a free of this many bytes.
#[inline(always)]
fn after<const IS_FREE: bool>(word: i64, bytes: i64) -> i64 {
    if IS_FREE {
        let at_new_peak = word & SOLO | (word + 1) & NUMBER;
        std::hint::select_unpredictable(word < 0, at_new_peak, word)
            .wrapping_add(bytes << HEADROOM_SHIFT)
    } else {
        word.wrapping_sub(bytes << HEADROOM_SHIFT)
    }
}

impl Peak {
    pub fn new() -> Self {
        Self {
            soloist: AtomicUsize::new(0),
            recent: AtomicU32::new(0),
            window: AtomicU32::new(WINDOW),
            word: OwnLine(AtomicI64::new(0)),
            settlements: Mutex::default(),
        }
    }

    pub fn new_holder(&self, is_first: bool) -> Holder {
        let account = Box::leak(Box::new(Account {
            credit: AtomicI64::new(CLOSED),
            is_playing_solo: AtomicBool::new(false),
        }));
        let holder = Holder {
            account,
            peak: 0,
            events: 0,
            alone: 0,
            left: 0,
            judged: 0,
        };
        if is_first {
            self.go_solo(&holder);
        }
        holder
    }

    #[inline(always)]
    pub fn change<const IS_FREE: bool>(&self, holder: &mut Holder, bytes: u64) -> Moment {
        let (account, bytes) = (holder.account, bytes.min(MAX_BYTES).cast_signed());
        account.is_playing_solo.store(true, Relaxed);
        compiler_fence(SeqCst);
        if self.soloist.load(Relaxed) == ptr::from_ref(account).addr() {
            let (recent, word) = (self.recent.load(Acquire), self.word.0.load(Relaxed));
            let next = after::<IS_FREE>(word, bytes);
            if word & SOLO != 0 && platform::swap_alone(&self.word.0, word, next) {
                account.is_playing_solo.store(false, Release);
                return self.moment::<IS_FREE>(recent, next);
            }
        }
        std::hint::cold_path();
        account.is_playing_solo.store(false, Release);
        self.change_in_company::<IS_FREE>(holder, bytes)
    }

    /// `recent` was read before the word.
    #[inline(always)]
    fn moment<const IS_FREE: bool>(&self, recent: u32, word: i64) -> Moment {
        let ahead = (word as u32).wrapping_sub(recent) & NUMBER as u32;
        let peak = recent.wrapping_add(ahead);
        if IS_FREE && ahead > NUMBER as u32 / 4 {
            std::hint::cold_path();
            let _ = self.recent.compare_exchange(recent, peak, Release, Relaxed);
        }
        Moment {
            peak,
            headroom: word >> HEADROOM_SHIFT,
        }
    }

    #[inline(never)]
    fn change_in_company<const IS_FREE: bool>(&self, holder: &mut Holder, bytes: i64) -> Moment {
        loop {
            let credit = holder.account.credit.load(Relaxed);
            let left = if IS_FREE {
                credit + bytes
            } else {
                credit - bytes
            };
            if credit != CLOSED && left > 0 {
                if holder
                    .account
                    .credit
                    .compare_exchange(credit, left, AcqRel, Relaxed)
                    .is_ok()
                {
                    holder.events += 1;
                    if holder.events >= LOOSE_SPELL {
                        self.settle(holder, i64::MAX);
                    }
                    return Moment {
                        peak: holder.peak,
                        headroom: left,
                    };
                }
                continue;
            }
            let (recent, word) = (self.recent.load(Acquire), self.word.0.load(Acquire));
            let next = after::<IS_FREE>(word, bytes);
            if word & (LOOSE | SOLO) != 0 {
                self.settle(holder, if IS_FREE { 0 } else { bytes });
            } else if self
                .word
                .0
                .compare_exchange(word, next, AcqRel, Relaxed)
                .is_ok()
            {
                holder.alone = if std::mem::replace(&mut holder.left, next) == word {
                    holder.alone + 1
                } else {
                    0
                };
                holder.events += 1;
                if holder.events >= self.window.load(Relaxed) {
                    self.judge(holder, next);
                }
                return self.moment::<IS_FREE>(recent, next);
            }
        }
    }

    /// Leaves the tight state, if another would suit.
    #[cold]
    fn judge(&self, holder: &mut Holder, word: i64) {
        let has_company = holder.alone < std::mem::take(&mut holder.events);
        let has_peaked = (std::mem::replace(&mut holder.judged, word) ^ word) & NUMBER != 0;
        if holder.alone >= SOLO_AFTER {
            holder.alone = 0;
            self.go_solo(holder);
        } else if has_company && !has_peaked && word >> HEADROOM_SHIFT > 0 {
            let _own = own_code::scope();
            let _turn = lock(&self.settlements);
            let loosen = |word: i64| {
                (word & SOLO == 0 && word >> HEADROOM_SHIFT > 0).then_some(word | LOOSE)
            };
            let _ = self.word.0.try_update(AcqRel, Relaxed, loosen);
        }
    }

    fn go_solo(&self, holder: &Holder) {
        let _own = own_code::scope();
        let accounts = &mut lock(&self.settlements).accounts;
        let claim = |word: i64| (word & (LOOSE | SOLO) == 0).then_some(word | SOLO);
        if platform::CAN_SWAP_ALONE
            && accounts.try_reserve(1).is_ok()
            && self.word.0.try_update(AcqRel, Relaxed, claim).is_ok()
        {
            accounts.push(holder.account);
            self.soloist
                .store(ptr::from_ref(holder.account).addr(), Release);
        }
    }

    /// Gets the thread credit for `needed` bytes, or else makes the word tight.
    #[cold]
    fn settle(&self, holder: &mut Holder, needed: i64) {
        let _own = own_code::scope();
        let Settlements { accounts, count } = &mut *lock(&self.settlements);
        let (recent, word) = (self.recent.load(Acquire), self.word.0.load(Acquire));
        let spare = word >> HEADROOM_SHIFT;
        holder.events = 0;
        if word & SOLO != 0 {
            self.soloist.store(0, SeqCst);
            accounts.drain(..).for_each(Self::wait_for_soloist);
            self.word.0.fetch_and(!SOLO, AcqRel);
        } else if word & LOOSE == 0 {
            // Another thread has seen to it.
        } else if spare > needed && accounts.try_reserve(1).is_ok() {
            let granted = (spare / (2 * (accounts.len() as i64 + 1))).max(needed + 1);
            self.word.0.store(after::<false>(word, granted), Release);
            let credit = holder.account.credit.load(Relaxed);
            if credit == CLOSED {
                accounts.push(holder.account);
            }
            holder
                .account
                .credit
                .store(credit.max(0) + granted, Relaxed);
            holder.peak = self.moment::<false>(recent, word).peak;
            *count = count.saturating_add(1);
        } else {
            let recalled: i64 = accounts
                .drain(..)
                .map(|account| account.credit.swap(CLOSED, AcqRel))
                .sum();
            self.window.store(
                WINDOW + std::mem::take(count).min(WINDOW * 4) * WINDOW_FOR_EACH_SETTLEMENT,
                Relaxed,
            );
            self.word.0.store(
                (word & !LOOSE).wrapping_add(recalled << HEADROOM_SHIFT),
                Release,
            );
        }
    }

    fn wait_for_soloist(account: &Account) {
        let since_ns = monotonic::now_ns();
        loop {
            match monotonic::now_ns() - since_ns {
                ..SOLO_GRACE_NS => std::hint::spin_loop(),
                ..SOLO_PATIENCE_NS if account.is_playing_solo.load(Acquire) => {
                    std::thread::yield_now()
                }
                _ => return,
            }
        }
    }
}
