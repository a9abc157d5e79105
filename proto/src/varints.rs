//! Reads a packed column in place. Decoding millions of rows into vectors first takes longer than using them.

use prost::encoding::decode_varint;

const TOP_BITS: u64 = 0x8080_8080_8080_8080;

/// Ends early at one that is malformed.
pub struct Varints<'a>(pub &'a [u8]);

impl Varints<'_> {
    /// The next row of a column that may have been left empty.
    #[inline]
    pub fn cell(&mut self) -> u64 {
        self.next().unwrap_or(0)
    }

    pub fn rows(&self) -> usize {
        self.0.iter().filter(|&&byte| byte < 0x80).count()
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
        assert_eq!(Varints(&bytes).rows(), values.len());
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
    fn ends_at_a_malformed_row() {
        assert!(Varints(&[5, 0x80]).eq([5]));
        assert_eq!(Varints(&[0xff; 30]).count(), 0);
    }
}
