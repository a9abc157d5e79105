//! A running program's file need not tell the truth.

use super::{compile, functions_in};
use crate::platform::{
    inspect::{Image, Mapping, Process},
    perf,
};
use std::{fs, os::unix::fs::MetadataExt};

#[test]
fn damaged_headers_and_tables_cause_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    // Without padding between the segments, most bytes matter.
    let path = compile(folder.path(), "subject", &["-Wl,-z,noseparate-code"]);
    let functions = functions_in(path.to_str().unwrap());
    let whole = fs::read(&path).unwrap();
    let mapping = Mapping {
        range: 0x10_0000..0x20_0000,
        offset: 0,
        inode: fs::metadata(&path).unwrap().ino(),
        path: path.clone(),
    };
    let code_end = functions
        .iter()
        .find(|(_, name)| name == "main")
        .unwrap()
        .0
        .end as usize;
    let (mut random, mut regular) = (fastrand::Rng::with_seed(7), Vec::new());
    for damage in (0..600).map(|round| round % 30) {
        let mut bytes = whole.clone();
        for _ in 0..damage {
            let parts = [0..700, code_end..code_end + 1200];
            let part = parts[random.usize(..4).min(1)].clone();
            bytes[random.usize(part)] = [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
        }
        fs::write(&path, bytes).unwrap();
        let Some(mut image) = Image::from_file(Process::This, &mapping, perf::now_ns()) else {
            continue;
        };
        let places = functions
            .iter()
            .flat_map(|(range, _)| [range.start + 1, range.end]);
        regular.push(
            places
                .filter(|place| {
                    image
                        .rule_at(mapping.range.start + place)
                        .is_some_and(|rule| rule.is_regular())
                })
                .count(),
        );
    }
    assert!(regular[0] > 20 && regular.iter().any(|count| (1..regular[0]).contains(count)));
}
