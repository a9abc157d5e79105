//! Signing a browser in and out. The guard has checked the token by the time a request gets here.
//!
//! The cookie names no path, so a browser keeps it for the folder that this route is in, whatever the prefix.

use super::Shared;
use super::access::COOKIE_SECONDS;
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use axum::{Extension, Json};
use serde_json::{Value, json};
use std::sync::Arc;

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
) -> impl IntoResponse {
    let is_https = headers
        .get(ORIGIN)
        .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_https { "; Secure" } else { "" };
    let cookie = shared.settings.tokens.as_ref().map(|tokens| {
        (
            SET_COOKIE,
            format!(
                "{}; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Strict{secure}",
                tokens.new_cookie()
            ),
        )
    });
    (StatusCode::NO_CONTENT, AppendHeaders(cookie))
}

pub(super) async fn sign_out(Extension(shared): Extension<Arc<Shared>>) -> impl IntoResponse {
    let tokens = shared.settings.tokens.as_ref();
    let cookie = tokens.map(|tokens| (SET_COOKIE, format!("{}=; Max-Age=0", tokens.cookie_name())));
    (StatusCode::NO_CONTENT, AppendHeaders(cookie))
}
