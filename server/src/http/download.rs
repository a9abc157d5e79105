//! Sends a file while it is being made.

use crate::run::RunState;
use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use std::io::{self, BufWriter, Write};
use tokio::sync::mpsc;

const PIECE_BYTES: usize = 256 << 10;

/// Safe in a header and on any file system.
pub(super) fn file_name(run: &RunState, extension: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let app: String = run
        .model
        .info
        .app
        .chars()
        .take(64)
        .map(|c| if is_plain(c) { c } else { '-' })
        .collect();
    let app = Some(app.trim_matches('-'))
        .filter(|app| !app.is_empty())
        .unwrap_or("run");
    format!("{app}-{:.8}.{extension}", run.id)
}

/// `write` goes at the reader's pace, and fails when the reader leaves. If it fails, the download does too.
pub(super) fn stream(
    name: &str,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> Response {
    let (sender, mut pieces) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut output = BufWriter::with_capacity(PIECE_BYTES, Pieces(sender.clone()));
        if let Err(error) = write(&mut output).and_then(|()| output.flush()) {
            drop(sender.blocking_send(Err(error)));
        }
    });
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=\"{name}\""),
        ),
    ];
    (
        headers,
        Body::from_stream(futures_util::stream::poll_fn(move |context| {
            pieces.poll_recv(context)
        })),
    )
        .into_response()
}

struct Pieces(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(bytes.to_vec()))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
