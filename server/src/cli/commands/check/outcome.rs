//! How each file did, which is also the JSON.

use crate::cli::options::suppressions::Suppressions;
use crate::cli::text::plain;
use crate::query::budget::Verdict;
use anyhow::Result;
use heapline_proto::v1::BlindSpot;
use serde::Serialize;
use std::fmt::{self, Display};
use std::path::Path;

/// The worst decides for several files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Passed,
    Unjudged,
    Over,
}

#[derive(Serialize)]
pub(super) struct Outcome {
    pub passed: bool,
    pub complete: bool,
    pub warnings: Vec<String>,
    /// The blind spots on which a budget depends.
    pub blind_spots: Vec<Blindness>,
    pub budgets: Vec<Verdict>,
    #[serde(skip_serializing_if = "Suppressions::is_empty")]
    pub suppressions: Suppressions,
}

#[derive(Serialize)]
pub(super) struct Blindness {
    pub file: String,
    #[serde(flatten)]
    pub spot: BlindSpot,
    pub allowed: bool,
}

impl Display for Blindness {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, reason) = (self.spot.kind_name(), plain(&self.spot.reason));
        write!(out, "{} has a partial heap ({kind}). {reason}", self.file)
    }
}

impl Outcome {
    pub fn is_blind(&self) -> bool {
        self.blind_spots.iter().any(|blindness| !blindness.allowed)
    }

    /// A figure of a partial heap proves nothing: a free that was missed looks like a leak, and a partial baseline
    /// makes too small a budget.
    pub fn status(&self) -> Status {
        let is_sure = |verdict: &Verdict| !self.is_blind() || !verdict.measure.is_of_heap();
        match self
            .budgets
            .iter()
            .any(|verdict| verdict.over && is_sure(verdict))
        {
            true => Status::Over,
            false if self.passed => Status::Passed,
            false => Status::Unjudged,
        }
    }

    /// Why it could not be judged, and what to do.
    pub fn advice(&self) -> Option<String> {
        let blindness = self.blind_spots.iter().find(|blindness| !blindness.allowed);
        (self.status() == Status::Unjudged).then(|| match blindness {
            Some(blindness) => {
                format!("{blindness}\n--allow-partial-heap judges it by what was seen")
            }
            None => {
                "an incomplete recording cannot pass; --allow-incomplete judges it by what it has"
                    .into()
            }
        })
    }
}

#[derive(Serialize)]
pub(super) struct Outcomes {
    passed: bool,
    pub files: Vec<OfFile>,
    /// Summed over the files.
    #[serde(skip_serializing_if = "Suppressions::is_empty")]
    pub suppressions: Suppressions,
}

#[derive(Serialize)]
pub(super) struct OfFile {
    pub file: String,
    #[serde(flatten)]
    pub result: Judged,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Judged {
    Outcome(Outcome),
    Error { passed: bool, error: String },
}

impl OfFile {
    pub fn status(&self) -> Status {
        match &self.result {
            Judged::Outcome(outcome) => outcome.status(),
            Judged::Error { .. } => Status::Unjudged,
        }
    }
}

impl Outcomes {
    pub fn new<'a>(
        results: impl Iterator<Item = (&'a Path, Result<Outcome>)>,
        suppressions: &Suppressions,
    ) -> Self {
        let (mut files, mut sum) = (Vec::new(), None);
        for (file, result) in results {
            let result = match result {
                Ok(outcome) => {
                    if !outcome.suppressions.is_empty() {
                        let so_far = sum.unwrap_or_else(|| suppressions.clone());
                        sum = Some(so_far.plus(&outcome.suppressions.amounts()));
                    }
                    Judged::Outcome(outcome)
                }
                Err(error) => Judged::Error {
                    passed: false,
                    error: format!("{error:#}"),
                },
            };
            let file = file.display().to_string();
            files.push(OfFile { file, result });
        }
        Self {
            passed: files.iter().all(|file| file.status() == Status::Passed),
            files,
            suppressions: sum.unwrap_or_default(),
        }
    }

    pub fn status(&self) -> Status {
        self.files
            .iter()
            .map(OfFile::status)
            .max()
            .unwrap_or(Status::Unjudged)
    }

    pub fn advice(&self) -> Vec<String> {
        let of_file = |OfFile { file, result }: &OfFile| match result {
            Judged::Outcome(outcome) if outcome.is_blind() => outcome.advice(),
            Judged::Outcome(outcome) => Some(format!("{file}: {}", outcome.advice()?)),
            Judged::Error { error, .. } => Some(format!("{file}: {}", plain(error))),
        };
        self.files.iter().filter_map(of_file).collect()
    }
}
