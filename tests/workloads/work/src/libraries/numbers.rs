//! Arithmetic of any precision.

use crate::turns::repeat;
use num_rational::BigRational;

/// The Bernoulli numbers as exact fractions, by the Akiyama-Tanigawa algorithm.
pub fn rationals() {
    let whole = |number: usize| BigRational::from_integer(number.into());
    repeat(4, || {
        let mut row = Vec::new();
        for order in 0..120 {
            row.push(whole(order + 1).recip());
            for at in (1..=order).rev() {
                row[at - 1] = whole(at) * (&row[at - 1] - &row[at]);
            }
        }
        row[0].to_string()
    });
}
