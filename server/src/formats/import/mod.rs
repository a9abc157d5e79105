//! Recognises a file by its content and hands it to its importer.

mod builder;
mod chrome;
mod easy_profiler;
mod folded;
mod heaptrack;
mod hxtelemetry;
mod input;
mod limits;
mod pprof;

pub use folded::FoldedMetric;

use crate::model::program::file_name;
use anyhow::{Context, anyhow};
use builder::{Builder, Sink};
use heapline_proto::v1::Record;
use input::{Input, Result, Stop, bad};
use std::io::Read;

const UNKNOWN: &str = "this is not a Heapline recording, Chrome trace, easy_profiler capture, heaptrack data \
                       file, pprof profile, hxtelemetry stream or file of folded stacks";

#[derive(Clone, Copy, Default)]
pub struct ImportOptions<'a> {
    /// The file's name, for messages and as the run's name where the file gives none.
    pub name: &'a str,
    pub folded_metric: FoldedMetric,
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
        let head = input.head()?;
        match head {
            [] => bad!("the file is empty"),
            _ if easy_profiler::recognises(head) => easy_profiler::read(input, builder),
            _ if hxtelemetry::recognises(head) => hxtelemetry::read(input, builder),
            _ if heaptrack::recognises(head) => heaptrack::read(input, builder),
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
            _ if !head.contains(&0) => folded::read(input, builder, options.folded_metric),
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
            let place = input.place();
            builder.warn(format!(
                "The data stops unfinished at {place}. Everything whole before that is shown."
            ));
        }
        builder.finish(!input.cut)
    });
    outcome.map_err(|stop| match stop {
        Stop::Cut => anyhow!(
            "{name}, {}: the data ends before anything in it is whole",
            input.place()
        ),
        Stop::Bad(cause) => anyhow!("{name}, {}: {cause}", input.place()),
        Stop::Refused(error) => error.context(format!("{name}, {}", input.place())),
    })
}
