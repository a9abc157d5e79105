mod bad_input;
mod chrome;
mod dumps;
mod heaps;
mod public_samples;
mod recorded;
mod replay;
mod round_trips;

use super::import::{FoldedMetric, ImportOptions, import};
use replay::Replay;
use std::collections::BTreeMap;
use std::io::Read;

fn try_read(file: impl Read, folded_metric: Option<FoldedMetric>) -> Result<Replay, String> {
    let mut replay = Replay::default();
    let outcome = import(
        file,
        ImportOptions {
            name: "dir/input",
            folded_metric,
            identify: None,
        },
        |record| {
            replay.add(record);
            Ok(())
        },
    );
    outcome
        .map(|()| replay)
        .map_err(|error| format!("{error:#}"))
}

fn read(file: impl AsRef<[u8]>) -> Replay {
    try_read(file.as_ref(), None).unwrap()
}

fn error(file: impl AsRef<[u8]>) -> String {
    try_read(file.as_ref(), None)
        .err()
        .expect("the file was accepted")
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/fixtures/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// One of the fuzzer's first inputs.
fn seed(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/../tests/fuzz/seeds/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

impl Replay {
    fn sample_total(&self) -> u64 {
        self.samples.values().sum()
    }

    fn samples_by_leaf(&self) -> BTreeMap<String, u64> {
        let mut leaves = BTreeMap::new();
        for (&stack, count) in &self.samples {
            *leaves
                .entry(self.stack(stack).rsplit(';').next().unwrap().to_owned())
                .or_default() += count;
        }
        leaves
    }

    fn zone_total(&self, wanted: impl Fn(&replay::Zone) -> bool) -> (usize, u64) {
        let zones = || self.zones.iter().filter(|zone| wanted(zone));
        (zones().count(), zones().map(|zone| zone.duration).sum())
    }

    /// The count in the warning that starts with `what`.
    fn noted(&self, what: &str) -> u64 {
        let warning = self
            .warnings
            .iter()
            .find(|warning| warning.starts_with(what));
        warning.map_or(0, |warning| {
            warning
                .rsplit(' ')
                .next()
                .unwrap()
                .trim_end_matches('.')
                .parse()
                .unwrap()
        })
    }
}
