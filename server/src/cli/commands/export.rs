//! `heapline export`.

use super::report::tree_findings;
use crate::cli::options::files::LoadArgs;
use crate::cli::options::scope::{ScopeArgs, SourceArgs};
use crate::cli::options::tree::TreeArgs;
use crate::cli::text::plain;
use crate::formats::export::{self, ExportOptions, Extra, Format, Weight};
use crate::platform::private;
use crate::query;
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::FindingsQuery;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Each step reads every process's heap once more.
const TREE_CHART_STEPS: u64 = 40;

#[derive(clap::Args)]
pub struct Export {
    /// A recording, or another profiler's file
    file: PathBuf,
    #[arg(long)]
    format: Format,
    /// What to weigh stacks by: live-bytes, live-blocks, allocations, allocated-bytes, peak-bytes,
    /// cpu-samples, wait-ns, or any metric of `report` [default: live-bytes]
    #[arg(long)]
    metric: Option<Weight>,
    /// An earlier recording to compare with, for html and svg
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// What an html page otherwise leaves out
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    include: Vec<Extra>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    processes: TreeArgs,
}

impl Export {
    pub fn run(self) -> Result<ExitCode> {
        let load = |file| self.processes.load(&self.load, file, &Default::default());
        let (tree, scope) = (load(&self.file)?, self.scope.scope());
        let base = self.base.as_ref().map(|file| load(file)?.sum(&scope));
        let sources = (self.include.contains(&Extra::Source)).then(|| self.source.roots());
        let mut options = ExportOptions {
            weight: self.metric,
            base: base.transpose()?,
            sources: sources.transpose()?,
            command: self.include.contains(&Extra::Command),
            findings: None,
            scope,
        };
        let has_stacks = matches!(
            self.format,
            Format::Html | Format::Svg | Format::Folded | Format::Pprof
        );
        let is_of_heap = has_stacks && matches!(options.weight(tree.first()), Weight::Heap(_));
        let is_page = self.format == Format::Html;
        let steps = if is_page { TREE_CHART_STEPS } else { 1 };
        let sum = is_of_heap.then(|| tree.sum_in_steps(&options.scope, steps));
        let sum = sum.transpose()?;
        if is_page && is_of_heap && tree.has_several() {
            let query = FindingsQuery { limit: 20 };
            let mut findings = tree_findings(&tree, &options.scope, &query, options.command)?;
            findings.notes.push(format!(
                "The heap is the sum of {} runs of one process tree, and what a process held at its end stays live. CPU samples and waits are only in a page of one, made with --alone.",
                tree.runs().len()
            ));
            options.findings = Some(findings);
        }
        let run = sum.as_deref().unwrap_or(tree.first());
        if tree.has_several() && !is_of_heap {
            say!(
                "heapline: this is the tree's first process alone; export each other one from its own file"
            );
        }

        for warning in &query::overview(run).warnings {
            say!("heapline: {}", plain(warning));
        }
        let write = |output: &mut dyn Write| {
            let mut output = BufWriter::new(output);
            for note in export::export(run, self.format, &options, &mut output)? {
                say!("heapline: {}", plain(&note));
            }
            Ok(output.flush()?)
        };
        match &self.output {
            None => write(&mut io::stdout().lock())?,
            Some(path) => {
                let mut inputs = [&self.file].into_iter().chain(&self.base);
                let is_input = path.canonicalize().is_ok_and(|path| {
                    inputs.any(|input| input.canonicalize().is_ok_and(|input| input == path))
                });
                ensure!(
                    !is_input,
                    "{} is the input; choose another name for the output",
                    path.display()
                );
                write_whole(path, write)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The file appears only once all of it is written, and is the owner's alone. A link stays a link.
fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    if path
        .symlink_metadata()
        .is_ok_and(|metadata| !metadata.is_file())
    {
        return write(
            &mut private::options()
                .read(false)
                .create(true)
                .truncate(true)
                .open(path)?,
        );
    }
    let mut file = private::temporary_beside(path, ".tmp")?;
    write(&mut file)?;
    Ok(private::replace(path, file)?)
}
