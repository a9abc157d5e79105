//! Recognises a file by its content and hands it to its importer.

mod builder;
mod chrome;
mod easy_profiler;
mod folded;
mod heap_dump;
mod heaptrack;
mod hxtelemetry;
mod input;
mod json;
mod limits;
mod pprof;
mod valgrind;

pub use folded::FoldedMetric;

use crate::model::program::file_name;
use crate::symbols::{Identified, MappedCode};
use anyhow::{Context, anyhow};
use builder::{Builder, Sink};
use heapline_proto::v1::Record;
use input::{Input, Result, Stop, bad};
use std::io::Read;

const UNKNOWN: &str = "this is not a profile that Heapline reads. It reads its own recordings, Chrome traces, folded \
                       stacks, and the files of pprof, heaptrack, jemalloc, gperftools, Massif, DHAT, V8, \
                       easy_profiler and hxtelemetry";

/// Finds the very file that a process had mapped.
pub type Identify<'a> = &'a dyn Fn(&MappedCode) -> Option<Identified>;

#[derive(Clone, Copy, Default)]
pub struct ImportOptions<'a> {
    /// The file's name, for messages and as the run's name where the file gives none.
    pub name: &'a str,
    pub folded_metric: Option<FoldedMetric>,
    /// For the formats that hold addresses in place of names.
    pub identify: Option<Identify<'a>>,
}

/// Reads a file of any foreign format, compressed or not, and gives `sink` its records in order.
///
/// A cut file gives what is whole, then a warning and no `End`.
pub fn import(
    file: impl Read,
    options: ImportOptions,
    mut sink: impl FnMut(Record) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let input = Input::file(file).with_context(|| format!("cannot read {}", options.name))?;
    run(input, options.name, &mut sink, |input, builder| {
        let is_cut = input.head()?.is_empty() && input.cut;
        let head = input.head()?;
        match head {
            [] if is_cut => Err(Stop::Cut),
            [] => bad!("the file is empty"),
            _ if easy_profiler::recognises(head) => easy_profiler::read(input, builder),
            _ if hxtelemetry::recognises(head) => hxtelemetry::read(input, builder),
            _ if heaptrack::recognises(head) => heaptrack::read(input, builder),
            _ if heap_dump::recognises(head) => heap_dump::read(input, builder, options.identify),
            _ if valgrind::is_massif(head) => valgrind::read_massif(input, builder),
            _ if valgrind::is_dhat(head) => valgrind::read_dhat(input, builder),
            _ if valgrind::is_callgrind(head) => {
                bad!(
                    "this is the output of Callgrind or Cachegrind, and not a profile that Heapline reads"
                )
            }
            _ if chrome::recognises(head) => chrome::read(input, builder),
            _ if pprof::recognises(head) => pprof::read(input, builder),
            _ if pprof::is_legacy_text(head) => {
                bad!("this is pprof's old text format; convert it with go tool pprof -proto")
            }
            _ if head.starts_with(b"\x89MCAP")
                || head.starts_with(heapline_proto::wire::DUMP_MAGIC) =>
            {
                bad!("this is a compressed Heapline recording; decompress it first")
            }
            _ if !head.contains(&0) => {
                let named = || FoldedMetric::in_name(file_name(options.name));
                folded::read(input, builder, options.folded_metric.or_else(named))
            }
            _ => bad!("{UNKNOWN}"),
        }
    })
}

/// Reads a live hxtelemetry connection. `sink` gets each frame's records as soon as the frame ends.
pub fn import_hxtelemetry(
    connection: impl Read,
    peer: &str,
    mut sink: impl FnMut(Record) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    run(Input::live(connection), peer, &mut sink, hxtelemetry::read)
}

fn run(
    mut input: Input,
    name: &str,
    sink: Sink,
    read: impl FnOnce(&mut Input, &mut Builder) -> Result<()>,
) -> anyhow::Result<()> {
    let mut builder = Builder::new(file_name(name), sink);
    let outcome = read(&mut input, &mut builder).and_then(|()| {
        if input.cut {
            builder.stops_at(&input.place());
        }
        builder.finish(!input.cut)
    });
    outcome.map_err(|stop| match stop {
        Stop::Cut => anyhow!(
            "{name}, {}: the file is cut short: the data ends before anything in it is whole",
            input.place()
        ),
        Stop::Bad(cause) => anyhow!("{name}, {}: {cause}", input.place()),
        Stop::Refused(error) => error.context(format!("{name}, {}", input.place())),
    })
}
