//! The standard library's collections.

use crate::turns::repeat;
use std::collections::BTreeMap;

/// An index of names, whose entries come, grow and go.
pub fn btree() {
    let mut dice = fastrand::Rng::with_seed(3);
    let mut index = BTreeMap::<String, Vec<u32>>::new();
    repeat(14, || {
        for at in 0..50_000 {
            let key = format!("user/{}", dice.u32(..50_000));
            if at % 3 == 0 {
                index.remove(&key);
            } else {
                index.entry(key).or_default().push(at);
            }
        }
    });
}
