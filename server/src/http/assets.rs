//! Serves the dashboard's files.

use super::error::ApiError;
use crate::bundle;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};

struct Asset {
    name: &'static str,
    content_type: &'static str,
    content: &'static str,
}

const fn asset(name: &'static str, content_type: &'static str, content: &'static str) -> Asset {
    Asset {
        name,
        content_type,
        content,
    }
}

static BUNDLE: &[Asset] = &[
    asset("app.css", "text/css", bundle::STYLE),
    asset("app.js", "text/javascript", bundle::SCRIPT),
    asset("decoder.js", "text/javascript", bundle::DECODER),
    asset("icon.svg", "image/svg+xml", bundle::ICON),
    asset("index.html", "text/html", bundle::PAGE),
];

fn find(path: &str) -> Option<&'static Asset> {
    let name = Some(path.trim_start_matches('/'))
        .filter(|name| !name.is_empty())
        .unwrap_or("index.html");
    BUNDLE.iter().find(|asset| asset.name == name)
}

pub(super) fn exists(path: &str) -> bool {
    find(path).is_some()
}

pub(super) async fn file(uri: Uri) -> Result<Response, ApiError> {
    let asset = find(uri.path())
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is nothing at this path"))?;
    let headers = [
        (CONTENT_TYPE, asset.content_type),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, asset.content).into_response())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_built_file_is_carried() {
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/web-dist")).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            assert!(super::exists(&name), "add {name} to BUNDLE");
        }
    }
}
