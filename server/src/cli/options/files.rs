//! Reading the files that a command is given.

use crate::formats::import::FoldedMetric;
use crate::formats::load::Loader;
use crate::model::program::BlameRules;
use crate::registry::name_the_rest;
use crate::run::Run;
use crate::symbols::{PathOrigin, Symbolizer};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Quicker work shows no bar.
const BAR_AFTER: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct SymbolArgs {
    /// A folder to search for debug files by build id; may be repeated
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

impl SymbolArgs {
    pub fn symbolizer(&self) -> Symbolizer {
        let symbolizer = Symbolizer::new(self.symbols.clone());
        match std::env::var("DEBUGINFOD_URLS").ok().zip(dirs::cache_dir()) {
            Some((urls, cache)) => {
                symbolizer.with_servers(&urls, cache.join("heapline/debuginfod"))
            }
            None => symbolizer,
        }
    }
}

#[derive(clap::Args)]
pub struct LoadArgs {
    #[command(flatten)]
    pub symbols: SymbolArgs,
    /// What the counts in a file of folded stacks measure [default: the metric in its name, or cpu-samples]
    #[arg(long, value_name = "METRIC", value_enum)]
    folded_metric: Option<FoldedMetric>,
    /// Blame the innermost frame outside the standard library, whoever wrote it, and fold no library
    #[arg(long)]
    innermost: bool,
    /// Count this function, crate, library, file or folder as your own code; takes *, and may be repeated
    #[arg(long, value_name = "PATTERN")]
    own: Vec<String>,
    /// Count it as a dependency or an allocation wrapper, so that its callers are blamed
    #[arg(long, value_name = "PATTERN")]
    not_own: Vec<String>,
    /// The files of a process tree have most of their modules in common.
    #[arg(skip)]
    symbolizer: OnceLock<Symbolizer>,
}

impl LoadArgs {
    pub fn load(&self, path: &Path) -> Result<Arc<Run>> {
        let symbolizer = self
            .symbolizer
            .get_or_init(|| self.symbols.symbolizer().patient());
        let retry_symbols = !self.symbols.symbols.is_empty();
        let run = with_progress(format!("Reading {}", path.display()), |progress| {
            Loader {
                find_names: &|run| name_the_rest(run, symbolizer, PathOrigin::Local, retry_symbols),
                identify: &|code, written| symbolizer.identify(code, written, PathOrigin::Local),
                progress,
                folded_metric: self.folded_metric,
            }
            .load(path)
        })?;
        let rules = BlameRules {
            innermost: self.innermost,
            own: self.own.clone(),
            not_own: self.not_own.clone(),
            suppressions: Vec::new(),
        };
        run.update(|state| state.model.blame_rules = rules.into());
        Ok(run)
    }
}

/// Shows a bar on standard error if that is a terminal.
pub fn with_progress<T>(message: String, work: impl FnOnce(crate::run::Progress) -> T) -> T {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
    let bar = ProgressBar::hidden()
        .with_style(style)
        .with_message(message);
    let shown = std::cell::Cell::new(false);
    let result = work(&|done, total| {
        if bar.elapsed() > BAR_AFTER && !shown.replace(true) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_length(total);
        bar.set_position(done);
    });
    bar.finish_and_clear();
    result
}
