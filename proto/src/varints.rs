//! Reads a packed column in place. Decoding millions of rows into vectors first takes longer than using them.

use prost::encoding::decode_varint;

const TOP_BITS: u64 = 0x8080_8080_8080_8080;

/// How many rows [`Varints::fill`] takes at once.
pub const BATCH: usize = 1024;
/// The bytes in which it finds all the rows' ends at once.
const WINDOW: usize = 64;
/// After a row of more than four bytes, so many are taken one by one.
const SINGLE_ROWS: usize = 16;

/// Ends early at one that is malformed.
pub struct Varints<'a>(pub &'a [u8]);

impl Varints<'_> {
    /// The next row of a column that may have been left empty.
    #[inline]
    pub fn cell(&mut self) -> u64 {
        self.next().unwrap_or(0)
    }

    /// Takes the next rows, and returns how many there were. One by one, each would wait for the length of the last.
    pub fn fill(&mut self, rows: &mut [u64; BATCH]) -> usize {
        let (mut words, mut filled) = ([0; BATCH], 0);
        loop {
            let count = self.gather_short(&mut words[filled..]);
            for (row, &word) in rows[filled..]
                .iter_mut()
                .zip(&words[filled..filled + count])
            {
                *row = short_value(word).into();
            }
            filled += count;
            for row in rows[filled..].iter_mut().take(SINGLE_ROWS) {
                let Some(value) = self.next() else {
                    return filled;
                };
                (*row, filled) = (value, filled + 1);
            }
            if filled == BATCH {
                return filled;
            }
        }
    }

    /// Copies the first four bytes of each row, for as long as none in a window is longer. Returns how many.
    fn gather_short(&mut self, words: &mut [u32]) -> usize {
        let mut count = 0;
        while let Some(bytes) = self.0.first_chunk::<{ WINDOW + 3 }>()
            && let Some(words) = words[count..].first_chunk_mut::<WINDOW>()
        {
            // A bit for each byte. The product moves a word's top bits into its highest byte.
            let top_bits = |word: &[u8; 8]| {
                (u64::from_le_bytes(*word) & TOP_BITS).wrapping_mul(0x0002_0408_1020_4081) >> 56
            };
            let goes_on =
                (bytes.as_chunks().0.iter().rev()).fold(0, |bits, word| bits << 8 | top_bits(word));
            if goes_on & goes_on >> 1 & goes_on >> 2 & goes_on >> 3 != 0 {
                break;
            }
            let (ends, mut starts) = (!goes_on, !goes_on << 1 | 1);
            let rows = ends.count_ones() as usize;
            // Whole groups make the loop's length predictable. The words beyond the last row are written over.
            for group in words
                .as_chunks_mut::<8>()
                .0
                .iter_mut()
                .take(rows.div_ceil(8))
            {
                for word in group {
                    let at = (starts | 1 << (WINDOW - 1)).trailing_zeros() as usize;
                    *word = u32::from_le_bytes([
                        bytes[at],
                        bytes[at + 1],
                        bytes[at + 2],
                        bytes[at + 3],
                    ]);
                    starts &= starts.wrapping_sub(1);
                }
            }
            (self.0, count) = (
                &self.0[WINDOW - ends.leading_zeros() as usize..],
                count + rows,
            );
        }
        count
    }

    /// Passes over rows without working out their values.
    #[inline]
    pub fn pass(&mut self, mut rows: usize) {
        while let Some((word, rest)) = self.0.split_first_chunk().filter(|_| rows > 8) {
            // Adds up the bytes that end a row.
            let ends =
                ((!u64::from_le_bytes(*word) & TOP_BITS) >> 7).wrapping_mul(TOP_BITS >> 7) >> 56;
            (self.0, rows) = (rest, rows - ends as usize);
        }
        while let Some((&byte, rest)) = self.0.split_first().filter(|_| rows > 0) {
            (self.0, rows) = (rest, rows - usize::from(byte < 0x80));
        }
    }

    #[cold]
    fn next_slowly(&mut self) -> Option<u64> {
        decode_varint(&mut self.0)
            .inspect_err(|_| self.0 = &[])
            .ok()
    }
}

/// The row that begins this word, and ends within it.
#[inline]
fn short_value(word: u32) -> u32 {
    let ends = !word & TOP_BITS as u32;
    let bytes = word & (ends ^ ends.wrapping_sub(1));
    let pairs = bytes & 0x007f_007f | (bytes & 0x7f00_7f00) >> 1;
    pairs & 0x3fff | (pairs & 0x3fff_0000) >> 2
}

impl Iterator for Varints<'_> {
    type Item = u64;

    /// Lengths are too mixed to predict, so this takes eight bytes at once and has no branch on them.
    #[inline]
    fn next(&mut self) -> Option<u64> {
        let word = match self.0.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None if self.0.is_empty() => return None,
            None => TOP_BITS,
        };
        let ends = !word & TOP_BITS;
        if ends == 0 {
            return self.next_slowly();
        }
        self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
        let bytes = word & (ends ^ (ends - 1));
        let pairs = bytes & 0x007f_007f_007f_007f | (bytes & 0x7f00_7f00_7f00_7f00) >> 1;
        let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
        Some(fours & 0x0fff_ffff | fours >> 32 << 28)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_passes_what_prost_wrote() {
        let values: Vec<u64> = (0..300u64)
            .map(|row| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (row * 11 % 64))
            .collect();
        let mut bytes = Vec::new();
        values
            .iter()
            .for_each(|&value| prost::encoding::encode_varint(value, &mut bytes));

        for passed in 0..values.len() + 2 {
            let mut column = Varints(&bytes);
            column.pass(passed);
            assert!(
                column.eq(values.iter().copied().skip(passed)),
                "after {passed}"
            );
        }
    }

    #[test]
    fn batches_have_what_prost_wrote() {
        for (count, long_every) in [
            (0, 1),
            (BATCH as u64, 9999),
            (5000, 1),
            (5000, 40),
            (5000, 700),
        ] {
            let value = |row: u64| {
                let bits = if row.is_multiple_of(long_every) {
                    29 + row % 36
                } else {
                    1 + row * row % 28
                };
                row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)
            };
            let mut bytes = Vec::new();
            (0..count).for_each(|row| prost::encoding::encode_varint(value(row), &mut bytes));
            let (mut column, mut rows, mut read) = (Varints(&bytes), [0; BATCH], Vec::new());
            while let filled @ 1.. = column.fill(&mut rows) {
                assert!(filled == BATCH || column.0.is_empty());
                read.extend_from_slice(&rows[..filled]);
            }
            assert_eq!(read, Vec::from_iter((0..count).map(value)));
        }
    }

    #[test]
    fn ends_at_a_malformed_row() {
        assert!(Varints(&[5, 0x80]).eq([5]));
        assert_eq!(Varints(&[0xff; 30]).count(), 0);
        assert_eq!(
            Varints(&[[1; 100], [0xff; 100]].concat()).fill(&mut [0; BATCH]),
            100
        );
    }
}
