//! Lets a run go on changing while questions read it as it was.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Clones share one value. Changing a value that is still shared copies it first, so borrow it mutably only for a
/// real change, and outside of loops.
#[derive(Clone, Default)]
pub struct CopyOnWrite<T>(Arc<T>);

impl<T> From<T> for CopyOnWrite<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for CopyOnWrite<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for CopyOnWrite<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}
