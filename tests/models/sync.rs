//! What the checked files take for `std::sync`.

pub use loom::sync::Mutex;

pub mod atomic {
    use crate::{
        cell::{Cell, RefCell},
        fault::{self, Fault},
    };
    use loom::sync::atomic as model;
    pub use model::{Ordering, fence};

    /// A grace period stands for a fence in the thread that waits, and for one wherever another has a compiler fence.
    pub fn grace() {
        if !fault::is(Fault::SlowStores) {
            model::fence(Ordering::SeqCst);
        }
    }

    pub fn compiler_fence(order: Ordering) {
        if !fault::is(Fault::NoGrace) && !fault::is(Fault::SlowStores) {
            model::fence(order);
        }
    }

    thread_local!(static ZEROS: RefCell<Vec<&'static model::AtomicU64>> = const { RefCell::new(Vec::new()) });

    /// A record as the ledger has it at first. Only the words that get used cost the checker anything.
    ///
    /// # Safety
    /// The record is made of this module's atomics alone.
    #[allow(unsafe_code)]
    pub unsafe fn zeroed<T>(used_words: usize) -> Box<T> {
        ZEROS.with_borrow_mut(|zeros| zeros.extend((0..used_words).map(|_| word(0))));
        // SAFETY: an empty cell of a reference is a null pointer.
        unsafe { Box::new_zeroed().assume_init() }
    }

    fn word(value: u64) -> &'static model::AtomicU64 {
        Box::leak(Box::new(model::AtomicU64::new(value)))
    }

    macro_rules! atomics {
        ($($name:ident($type:ty, $from_word:expr);)*) => {$(
            pub struct $name(Cell<Option<&'static model::AtomicU64>>);

            impl $name {
                pub fn new(value: $type) -> Self {
                    Self(Cell::new(Some(word(value as _))))
                }

                fn word(&self) -> &'static model::AtomicU64 {
                    self.0.update(|word| word.or_else(|| ZEROS.with_borrow_mut(Vec::pop)));
                    self.0.get().expect("more words are used than were announced")
                }

                pub fn load(&self, order: Ordering) -> $type {
                    $from_word(self.word().load(order))
                }

                pub fn store(&self, value: $type, order: Ordering) {
                    // Loom lets a plain store slip before another thread's earlier update, which no machine does.
                    self.word().swap(value as _, if fault::is(Fault::NoRelease) { Ordering::Relaxed } else if order == Ordering::SeqCst { Ordering::Release } else { order });
                    // Loom does not order such a store before such a load, as the language does.
                    if order == Ordering::SeqCst && fault::is(Fault::SlowStores) {
                        model::fence(order);
                    }
                }

                pub fn swap(&self, value: $type, order: Ordering) -> $type {
                    if fault::is(Fault::TornSwap) {
                        let old = self.load(Ordering::Acquire);
                        self.store(value, Ordering::Release);
                        return old;
                    }
                    $from_word(self.word().swap(value as _, order))
                }

                pub fn compare_exchange(&self, old: $type, new: $type, success: Ordering, failure: Ordering) -> Result<$type, $type> {
                    self.word().compare_exchange(old as _, new as _, success, failure).map($from_word).map_err($from_word)
                }

                pub fn try_update(&self, success: Ordering, failure: Ordering, mut change: impl FnMut($type) -> Option<$type>) -> Result<$type, $type> {
                    let change = |word| change($from_word(word)).map(|new| new as _);
                    self.word().fetch_update(success, failure, change).map($from_word).map_err($from_word)
                }

                pub fn fetch_add(&self, value: $type, order: Ordering) -> $type {
                    $from_word(self.word().fetch_add(value as _, order))
                }

                pub fn fetch_and(&self, value: $type, order: Ordering) -> $type {
                    $from_word(self.word().fetch_and(value as _, order))
                }

                pub fn fetch_or(&self, value: $type, order: Ordering) -> $type {
                    $from_word(self.word().fetch_or(value as _, order))
                }
            }
        )*};
    }

    atomics! {
        AtomicBool(bool, |word| word != 0);
        AtomicI64(i64, u64::cast_signed);
        AtomicU32(u32, |word| word as u32);
        AtomicU64(u64, crate::convert::identity);
        AtomicUsize(usize, |word| word as usize);
    }
}
