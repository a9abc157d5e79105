//! Signing a browser in and out. The guard has checked the token by the time a request gets here.

use super::Shared;
use super::error::ApiError;
use anyhow::Context;
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Value, json};
use std::sync::Arc;

const CANNOT_END: &str = "cannot remove the sign-in from the data folder";

/// What the page needs to know about this server, and why it would be refused, which a websocket cannot tell it.
pub(super) async fn describe(Extension(shared): Extension<Arc<Shared>>) -> Json<Value> {
    Json(json!({
        "needs_token": shared.settings.tokens.is_some(),
        "fleet": shared.settings.fleet.is_some(),
        "full": shared.viewers.taken() == shared.viewers.count,
    }))
}

pub(super) async fn sign_in(
    Extension(shared): Extension<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let Some(tokens) = &shared.settings.tokens else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let is_https = headers
        .get(ORIGIN)
        .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    // The browser is about to lose the cookie that it has, and could then never sign that one out.
    tokens.sign_ins.end(&headers).context(CANNOT_END)?;
    Ok(setting(&tokens.sign_ins.begin(is_https)?))
}

pub(super) async fn sign_out(
    Extension(shared): Extension<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    Ok(match &shared.settings.tokens {
        Some(tokens) => setting(&tokens.sign_ins.end(&headers).context(CANNOT_END)?),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

fn setting(cookie: &cookie::Cookie) -> Response {
    (StatusCode::NO_CONTENT, [(SET_COOKIE, cookie.to_string())]).into_response()
}
