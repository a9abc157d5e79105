//! Files in and out: a dropped file becomes a run, and a run becomes a download.

use super::error::ApiError;
use super::workers::ExportSeat;
use super::{Shared, download, params};
use crate::formats::export::{self, ExportOptions, Extra, Format, Weight};
use crate::formats::import::FoldedMetric;
use crate::formats::load::Loader;

use crate::registry::{Registry, name_the_rest};
use crate::run::{Interest, Run};
use crate::symbols::PathOrigin;
use anyhow::{Context, anyhow};
use axum::body::{Body, HttpBody};
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use bytesize::ByteSize;
use futures_util::StreamExt;
use heapline_proto::v1::RunSummary;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;
use tokio::io::AsyncWriteExt;

const MAX_UPLOAD_BYTES: u64 = 4 << 30;

/// One for each thing that an export had to leave out. Clients join repeated headers with commas.
const NOTE_HEADER: &str = "heapline-note";
const ESCAPED_IN_NOTES: &AsciiSet = &CONTROLS.add(b'%').add(b',');
const MAX_NOTES: usize = 8;
/// nginx answers 502 in place of a response with over 4 KiB of headers.
const MAX_NOTE_BYTES: usize = 3000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ImportQuery {
    name: Option<String>,
    folded_metric: Option<FoldedMetric>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportQuery {
    format: Format,
    metric: Option<String>,
    base: Option<String>,
    #[serde(default)]
    include: Vec<Extra>,
}

pub(super) async fn import(
    State(runs): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Json<RunSummary>, ApiError> {
    let ImportQuery {
        name,
        folded_metric,
    } = params::parse(&query.unwrap_or_default())?;
    let file = store(body, MAX_UPLOAD_BYTES.min(runs.max_bytes())).await?;
    let paths = shared.paths();
    let load = move || {
        let find_names = &|run: &_| name_the_rest(run, &runs.symbolizer, paths, false);
        let loader = Loader {
            folded_metric,
            find_names,
            identify: &|code, written| runs.symbolizer.identify(code, written, paths),
            ..Loader::default()
        };
        // Whatever is wrong with the file, even a failure to read it, is the request's fault.
        let run = loader
            .load_file(file, name.as_deref().unwrap_or("upload"))
            .map_err(|error| anyhow!("{error:#}"))?;
        run.update(|state| state.model.info.remote |= paths == PathOrigin::Remote);
        runs.keep(run)
    };
    Ok(Json(shared.workers.imports.take(load).await?))
}

pub(super) async fn recording(
    State(runs): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    let seat = ExportSeat::take(&shared)?;
    let run = shared.workers.load(&runs, &id).await?.read();
    let saved = run.save();
    Ok(download::stream(
        &download::file_name(&run, "heapline"),
        move |output| {
            let _seat = seat;
            saved.write(output)
        },
    ))
}

/// The whole export is made first, so that a failure is an error and a slow reader keeps no view of the run.
pub(super) async fn export(
    State(runs): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    let (scope, rest) = params::split(query.as_deref())?;
    let ExportQuery {
        format,
        metric,
        base,
        include,
    } = params::parse(&rest)?;
    let weight = metric
        .map(|name| name.parse::<Weight>())
        .transpose()
        .map_err(anyhow::Error::msg)?;
    let seat = ExportSeat::take(&shared)?;
    let run = shared.workers.load(&runs, &id).await?;
    let base = match base {
        Some(id) => Some(shared.workers.load(&runs, &id).await?),
        None => None,
    };
    let make = move |interest: &Interest| {
        let read = |run: Arc<Run>| crate::query::with_blame_rules(run.read_for(interest), &scope);
        let run = read(run);
        let options = ExportOptions {
            weight,
            base: base.map(|base| read(base).into()),
            sources: (include.contains(&Extra::Source)).then(|| runs.source_roots(&run)),
            command: include.contains(&Extra::Command),
            findings: None,
            scope,
        };
        let mut output = BufWriter::new(WhileWanted {
            file: tempfile::tempfile()?,
            interest,
        });
        let notes = export::export(&run, format, &options, &mut output)?;
        let mut file = output.into_inner().map_err(io::Error::from)?.file;
        file.rewind()?;
        // Folded stacks cannot say what they count, so their name does.
        let extension = match format {
            Format::Folded => format!("{}.{}", options.weight(&run), format.extension()),
            _ => format.extension().into(),
        };
        Ok((download::file_name(&run, &extension), file, notes))
    };
    let (name, mut file, notes) = seat.work(make).await?;
    let download = download::stream(&name, move |output| io::copy(&mut file, output).map(drop));
    Ok((AppendHeaders(note_headers(&notes)), download).into_response())
}

/// The first notes that fit. One that does not is cut short.
fn note_headers(notes: &[String]) -> Vec<(&'static str, String)> {
    let (mut headers, mut room) = (Vec::new(), MAX_NOTE_BYTES);
    for note in notes.iter().take(MAX_NOTES) {
        let mut text = String::new();
        for letter in note.split_inclusive(|_| true) {
            let encoded = utf8_percent_encode(letter, ESCAPED_IN_NOTES).to_string();
            let Some(rest) = room.checked_sub(encoded.len()) else {
                headers.push((NOTE_HEADER, text + "..."));
                return headers;
            };
            room = rest;
            text += &encoded;
        }
        headers.push((NOTE_HEADER, text));
    }
    headers
}

/// Stops an export that has read all it needs, and only writes.
struct WhileWanted<'a> {
    file: File,
    interest: &'a Interest,
}

impl Write for WhileWanted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.interest.check().and_then(|()| self.file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

async fn store(body: Body, limit: u64) -> Result<File, ApiError> {
    const CANNOT_STORE: &str = "cannot write a temporary file";
    let mut bytes = 0;
    let check = |bytes| match bytes > limit {
        true => Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!(
                "uploads are limited to {}; give a larger file to heapline open",
                ByteSize(limit)
            ),
        )),
        false => Ok(()),
    };
    check(body.size_hint().lower())?;
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().context(CANNOT_STORE)?);
    let mut pieces = body.into_data_stream();
    while let Some(piece) = pieces.next().await {
        let piece = piece.context("the upload broke off")?;
        bytes += piece.len() as u64;
        check(bytes)?;
        file.write_all(&piece).await.context(CANNOT_STORE)?;
    }
    file.flush().await.context(CANNOT_STORE)?;
    Ok(file.into_std().await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_notes_fit_a_proxy_and_stay_readable() {
        let notes = ["One, two.".into(), "é".repeat(5000), "Left out.".into()];
        let texts = Vec::from_iter(note_headers(&notes).into_iter().map(|header| header.1));
        assert_eq!(texts, ["One%2C two.".into(), "%C3%A9".repeat(498) + "..."]);
    }
}
