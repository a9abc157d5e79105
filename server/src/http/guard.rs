//! Keeps web pages out. Any page can make a browser call a loopback port, directly or by pointing its own
//! host name there.

use super::error::ApiError;
use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use std::net::IpAddr;

pub(super) async fn check(request: Request, next: Next) -> Result<Response, ApiError> {
    let refuse = |reason: &str| Err(ApiError::new(StatusCode::FORBIDDEN, reason));
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !is_loopback(host) {
        return refuse("this server answers only to localhost and loopback addresses");
    }
    let own_origin = format!("http://{host}");
    if !request
        .headers()
        .get_all(ORIGIN)
        .iter()
        .all(|origin| origin.as_bytes().eq_ignore_ascii_case(own_origin.as_bytes()))
    {
        return refuse("this server does not answer pages from other origins");
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
