//! Every request passes here first. Whatever is not named as public needs the full token.
//!
//! A server without tokens has only to keep web pages out: any page can make a browser call a loopback port,
//! directly or by pointing its own host name there.

use super::access::{self, Right};
use super::error::ApiError;
use super::limits::{self, Refused};
use super::{Shared, assets};
use axum::extract::{Request, State};
use axum::http::header::{self, HOST, HeaderName, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use heapline_proto::wire::INGEST_PATH;
use std::net::IpAddr;
use std::sync::Arc;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Each is set unless the route has set it.
const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) async fn check(
    State(shared): State<Arc<Shared>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match strip_prefix(&shared, &mut request) {
        Some(redirect) => redirect.into_response(),
        None => match admit(&shared, &request) {
            Ok(()) => {
                next.run(limits::time_body(request, shared.settings.limits.idle))
                    .await
            }
            Err(error) => error.into_response(),
        },
    };
    let challenge = response.status() == StatusCode::UNAUTHORIZED;
    for (name, value) in SAFETY_HEADERS
        .into_iter()
        .chain(challenge.then_some((header::WWW_AUTHENTICATE, "Bearer")))
    {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A proxy may pass the prefix on or take it off.
fn strip_prefix(shared: &Shared, request: &mut Request) -> Option<Redirect> {
    let prefix = &shared
        .settings
        .public_url
        .as_ref()
        .filter(|url| !url.prefix.is_empty())?
        .prefix;
    if request.uri().path() == prefix {
        // The page's relative addresses need the slash.
        return Some(Redirect::temporary(&format!("{prefix}/")));
    }
    let rest = request
        .uri()
        .path_and_query()?
        .as_str()
        .strip_prefix(prefix.as_str())?;
    *request.uri_mut() = rest.starts_with('/').then_some(rest)?.parse().ok()?;
    None
}

fn admit(shared: &Shared, request: &Request) -> Result<(), ApiError> {
    let headers = request.headers();
    let host = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    if shared.settings.tokens.is_none() && !is_loopback(host) {
        let reason =
            "without a token, this server answers only to localhost and loopback addresses";
        return Err(shared.refuse(Refused::Origin, StatusCode::FORBIDDEN, reason));
    }
    if !is_from_our_page(shared, headers, host) {
        let reason = "this server does not answer pages from other origins; behind a proxy, start it with --public-url";
        return Err(shared.refuse(Refused::Origin, StatusCode::FORBIDDEN, reason));
    }
    let Some(tokens) = &shared.settings.tokens else {
        return Ok(());
    };
    let (status, reason) = match tokens.right_of(headers) {
        right if right >= needed(request.method(), request.uri().path()) => return Ok(()),
        Right::Ingest => (
            StatusCode::FORBIDDEN,
            "this token only lets programs send; reading needs the server's main token",
        ),
        _ if access::bearer(headers).is_some() => {
            (StatusCode::UNAUTHORIZED, "the token is not this server's")
        }
        _ => (
            StatusCode::UNAUTHORIZED,
            "this server needs a token: HEAPLINE_TOKEN in a program, or an Authorization: Bearer header",
        ),
    };
    Err(shared.refuse(Refused::Token, status, reason))
}

fn needed(method: &Method, path: &str) -> Right {
    match path {
        _ if method != Method::GET && method != Method::HEAD => Right::All,
        INGEST_PATH => Right::Ingest,
        // The page holds no data, and is where a user signs in.
        _ if path == "/health" || assets::exists(path) => Right::None,
        _ => Right::All,
    }
}

/// Programs and scripts send no `Origin`.
fn is_from_our_page(shared: &Shared, headers: &HeaderMap, host: &str) -> bool {
    let settings = &shared.settings;
    let ours = [
        settings.tls.is_none().then(|| format!("http://{host}")),
        // A proxy may have taken the TLS off.
        (settings.tls.is_some() || settings.tokens.is_some()).then(|| format!("https://{host}")),
        settings.public_url.as_ref().map(|url| url.origin.clone()),
    ];
    let is_ours = |origin: &HeaderValue| {
        ours.iter()
            .flatten()
            .any(|own| origin.as_bytes().eq_ignore_ascii_case(own.as_bytes()))
    };
    headers.get_all(ORIGIN).iter().all(is_ours)
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}
