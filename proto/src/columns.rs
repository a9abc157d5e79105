//! The schema's two column conventions: deltas, and leaving out a column of zeros.

/// A number that a `*_delta` column can hold.
pub trait Delta: Copy + Default {
    /// Wrapping `self - previous`.
    fn since(self, previous: Self) -> Self;
    /// Wrapping `self + delta`.
    fn advance(self, delta: Self) -> Self;
}

macro_rules! impl_delta {
    ($($number:ty),*) => {$(
        impl Delta for $number {
            #[inline]
            fn since(self, previous: Self) -> Self {
                self.wrapping_sub(previous)
            }

            #[inline]
            fn advance(self, delta: Self) -> Self {
                self.wrapping_add(delta)
            }
        }
    )*};
}
impl_delta!(u32, u64, i64);

/// Makes a `*_delta` column. Given a vector, it reuses its memory.
pub fn to_deltas<T: Delta>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut previous = T::default();
    values
        .into_iter()
        .map(|value| value.since(std::mem::replace(&mut previous, value)))
        .collect()
}

/// Reads a `*_delta` column.
pub fn from_deltas<T: Delta>(deltas: &[T]) -> impl ExactSizeIterator<Item = T> {
    let mut value = T::default();
    deltas.iter().map(move |&delta| {
        value = value.advance(delta);
        value
    })
}

/// Makes a column, which is empty if all its values are zero.
pub fn sparse<T: Default + PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let column: Vec<T> = values.into_iter().collect();
    if column.iter().all(|value| *value == T::default()) {
        Vec::new()
    } else {
        column
    }
}

/// Reads one row of a column that may have been left empty.
pub fn cell<T: Copy + Default>(column: &[T], row: usize) -> T {
    column.get(row).copied().unwrap_or_default()
}
