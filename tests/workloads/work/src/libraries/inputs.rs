//! The raw material of the libraries' inputs.

use fastrand::Rng;
use serde_json::{Value, json};

pub fn word(dice: &mut Rng) -> String {
    (0..dice.usize(3..12)).map(|_| dice.lowercase()).collect()
}

/// Joins so many parts, each made from its number.
pub fn document(parts: usize, mut part: impl FnMut(usize, &mut Rng) -> String) -> String {
    let mut dice = Rng::with_seed(1);
    (0..parts).map(|at| part(at, &mut dice)).collect()
}

pub fn users(count: usize) -> Value {
    let dice = &mut Rng::with_seed(2);
    let user = |id| {
        let scores: Vec<usize> = (0..dice.usize(..12)).map(|_| dice.usize(..1000)).collect();
        let tags: Vec<String> = (0..dice.usize(..6)).map(|_| word(dice)).collect();
        let address = json!({"street": word(dice), "city": word(dice), "position": [1.5, 2.5]});
        json!({"id": id, "name": word(dice), "scores": scores, "tags": tags, "address": address})
    };
    (0..count).map(user).collect()
}
