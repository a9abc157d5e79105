//! The dashboard's files, built from `web/` and carried inside the binary.

use super::error::ApiError;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};

#[derive(rust_embed::Embed)]
#[folder = "web-dist"]
struct Bundle;

pub(super) fn exists(path: &str) -> bool {
    Bundle::iter().any(|known| known == name(path))
}

fn name(path: &str) -> &str {
    Some(path.trim_start_matches('/'))
        .filter(|name| !name.is_empty())
        .unwrap_or("index.html")
}

pub(super) async fn file(uri: Uri) -> Result<Response, ApiError> {
    let file = Bundle::get(name(uri.path()))
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is nothing at this path"))?;
    Ok((
        [
            (CONTENT_TYPE, file.metadata.mimetype()),
            (CACHE_CONTROL, "no-cache"),
        ],
        file.data,
    )
        .into_response())
}
