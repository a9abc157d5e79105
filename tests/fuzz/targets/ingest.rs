//! Any batch that a program sends is refused or applied, and whatever was applied can be exported.
//!
//! The input is a batch before compression, so that mutations reach the records.

#![no_main]

use heapline_proto::v1::{RunInfo, record::Kind};
use heapline_proto::wire;
use heapline_server::formats::export::{ExportOptions, Format, export};
use heapline_server::formats::load;
use heapline_server::query;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = wire::unpack(bytes);
    let Ok(batch) = wire::unpack(&wire::pack(bytes)) else {
        return;
    };
    let run = load::collect(|sink| {
        sink(Kind::Run(RunInfo::default()).into())?;
        // A refusal closes the connection, and the run keeps what came before.
        let _ = batch.records.into_iter().try_for_each(sink);
        Ok(())
    });
    let run = run.unwrap();
    let run = run.read();
    let mut options = ExportOptions::default();
    options.scope.from_ns = query::overview(&run)
        .run
        .map(|summary| summary.duration_ns / 2);
    for format in [
        Format::Folded,
        Format::Pprof,
        Format::EasyProfiler,
        Format::Heapline,
    ] {
        let _ = export(&run, format, &options, &mut std::io::sink());
    }
});
