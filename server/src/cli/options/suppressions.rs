//! Reading the suppression files of LeakSanitizer and heaptrack, and accounting for their lines.

use crate::cli::text::{TextTable, plain};
use crate::model::program::Suppression;
use crate::query::heap::{Amount, leak_metrics, leaks};
use crate::run::RunState;
use crate::words::{bytes, count};
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::{Metric, Scope};
use serde::Serialize;
use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Each is tried on every name of the run.
const MAX_PATTERNS: usize = 10_000;

/// The kinds of line that AddressSanitizer, ThreadSanitizer and UndefinedBehaviorSanitizer read all look like this.
fn is_other_kind(kind: &str) -> bool {
    let is_word = |letter: char| letter.is_ascii_lowercase() || "_-".contains(letter);
    kind.len() > 3 && kind.chars().all(is_word) && !kind.starts_with("lea")
}

#[derive(clap::Args)]
pub struct SuppressionArgs {
    /// Leave out the leaks that this file of LeakSanitizer's or heaptrack's names; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
}

/// The `leak:` lines of all the files, in order, with what each has suppressed.
#[derive(Clone, Default, Serialize)]
pub struct Suppressions(Vec<Line>);

#[derive(Clone, Serialize)]
struct Line {
    file: String,
    line: usize,
    pattern: String,
    used: bool,
    #[serde(flatten)]
    amount: Amount,
}

impl SuppressionArgs {
    pub fn read(&self) -> Result<Suppressions> {
        let mut lines = Vec::new();
        for path in &self.suppressions {
            let context = || format!("cannot use {} as suppressions", path.display());
            lines.extend(read(path).with_context(context)?);
        }
        ensure!(
            lines.len() <= MAX_PATTERNS,
            "there are more than 10,000 suppressions"
        );
        Ok(Suppressions(lines))
    }
}

/// The scope in which to ask a run for this metric. Only what stays live can be suppressed.
pub fn suppressed(run: &RunState, scope: &Scope, metric: Metric) -> Scope {
    let has_any = !run.model.blame_rules.suppressions.is_empty();
    Scope {
        without_runtime_caches: has_any && leak_metrics(metric).is_some(),
        ..scope.clone()
    }
}

fn read(path: &Path) -> Result<Vec<Line>> {
    let mut content = Vec::new();
    encoding_rs_io::DecodeReaderBytes::new(File::open(path)?)
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut content)?;
    ensure!(
        content.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than 1 MiB"
    );
    let (file, mut lines, mut strange) = (path.display().to_string(), Vec::new(), Vec::new());
    let content = String::from_utf8_lossy(&content).replace("\r\n", "\n");
    for (line, text) in (1..).zip(content.split(['\n', '\r'])) {
        // Files that were joined have a byte-order mark in the middle.
        let text = text.trim_start_matches('\u{feff}').trim();
        match text.split_once(':') {
            _ if text.is_empty() || text.starts_with('#') => {}
            Some(("leak", pattern)) => {
                ensure!(
                    !pattern.is_empty(),
                    "line {line} has no pattern after leak:"
                );
                lines.push(Line {
                    file: file.clone(),
                    line,
                    pattern: pattern.to_owned(),
                    used: false,
                    amount: Amount::default(),
                });
            }
            Some((kind, _)) if is_other_kind(kind) => {}
            _ => strange.push(line),
        }
    }
    if let Some(first) = strange.first() {
        ensure!(
            !lines.is_empty(),
            "line {first} is not of the form leak:PATTERN, and neither is any other"
        );
        // As heaptrack does. A line that is skipped can only make a gate stricter.
        let more = match strange.len() - 1 {
            0 => String::new(),
            more => format!(", as are {more} more"),
        };
        say!("heapline: {file}:{first} is not of the form leak:PATTERN and is skipped{more}");
    }
    Ok(lines)
}

impl Suppressions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn patterns(&self) -> Vec<Suppression> {
        Vec::from_iter(self.0.iter().map(|line| Suppression::new(&line.pattern)))
    }

    /// With these amounts, one for each line, added.
    pub fn plus(mut self, amounts: &[Amount]) -> Self {
        for (line, &amount) in self.0.iter_mut().zip(amounts) {
            line.amount += amount;
            line.used |= amount != Amount::default();
        }
        self
    }

    /// With what each line suppresses of this metric, or of the live heap if it cannot be suppressed.
    pub fn counted_in(&self, run: &RunState, scope: &Scope, metric: Metric) -> Result<Self> {
        if self.is_empty() {
            return Ok(Self::default());
        }
        let metric = leak_metrics(metric).map_or(Metric::LiveBytes, |_| metric);
        let leaks = leaks(run, scope, metric).context("suppressions apply to leaks")?;
        Ok(self.clone().plus(&leaks.suppressed))
    }

    pub fn amounts(&self) -> Vec<Amount> {
        Vec::from_iter(self.0.iter().map(|line| line.amount))
    }

    pub fn write_used(&self, out: &mut dyn Write, title: &str) -> io::Result<()> {
        let mut used = Vec::from_iter(self.0.iter().filter(|line| line.used));
        if used.is_empty() {
            return Ok(());
        }
        used.sort_by_key(|line| Reverse(line.amount.bytes));
        let mut total = Amount::default();
        used.iter().for_each(|line| total += line.amount);
        let mut table = TextTable::new(["bytes", "blocks", ""]);
        let rows = used.iter().map(|line| (line.amount, line.to_string()));
        for (amount, label) in [(total, "total".to_owned())].into_iter().chain(rows) {
            table.row([bytes(amount.bytes), count(amount.blocks), label]);
        }
        writeln!(out, "\n{title}")?;
        table.write(out)
    }

    pub fn write_unused(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut unused = self.0.iter().filter(|line| !line.used).peekable();
        if unused.peek().is_some() {
            writeln!(out, "\nUnused suppressions")?;
        }
        unused.try_for_each(|line| writeln!(out, "  {}", plain(&line.to_string())))
    }
}

impl Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "leak:{}  ({}:{})", self.pattern, self.file, self.line)
    }
}
