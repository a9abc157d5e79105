//! Every request passes here first. Whatever is not named as public needs the full token.
//!
//! A server without tokens is its owner's, so it keeps out the machine's other users, and whoever can borrow the
//! owner's sockets: a proxy, or a web page, which can call a loopback port directly or by pointing its own name there.

use super::access::{self, Right, Tokens};
use super::error::ApiError;
use super::limits::{self, Refused};
use super::sign_ins::SignIn;
use super::{Shared, assets};
use crate::platform::Stranger;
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

/// Headers that every response gets, unless its route has set them.
const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Proxies add these to what they pass on.
const FORWARDING_HEADERS: [&str; 4] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip"];
const FORWARDING_PREFIX: &str = "x-forwarded-";

/// Whether the request's connection is the owner's. Each request to a server without tokens carries this.
#[derive(Clone, Copy)]
pub(super) struct Peer(pub Result<(), Stranger>);

/// On what terms a request was let in. Every route can extract this.
#[derive(Clone)]
pub(super) struct Pass(Option<SignIn>);

impl Pass {
    /// Whatever lasts, like a websocket, must stop when this returns.
    pub async fn withdrawn(&self, shared: &Shared) {
        match self.0.as_ref().zip(shared.settings.tokens.as_ref()) {
            Some((sign_in, tokens)) => tokens.sign_ins.until_ended(sign_in).await,
            None => std::future::pending().await,
        }
    }
}

pub(super) async fn check(
    State(shared): State<Arc<Shared>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match strip_prefix(&shared, &mut request) {
        Some(redirect) => redirect.into_response(),
        None => match admit(&shared, &request) {
            Ok(pass) => {
                request.extensions_mut().insert(pass);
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

fn admit(shared: &Shared, request: &Request) -> Result<Pass, ApiError> {
    let headers = request.headers();
    let host = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    if shared.settings.tokens.is_none() {
        admit_owner(shared, request, host)?;
    }
    if !is_from_our_page(shared, headers, host) {
        let reason = "this server does not answer pages from other origins; behind a proxy, start it with --public-url";
        return Err(shared.refuse(Refused::Origin, StatusCode::FORBIDDEN, reason));
    }
    match &shared.settings.tokens {
        Some(tokens) => admit_holder(shared, tokens, request),
        None => Ok(Pass(None)),
    }
}

fn admit_owner(shared: &Shared, request: &Request, host: &str) -> Result<(), ApiError> {
    let refuse = |why, reason: &str| Err(shared.refuse(why, StatusCode::FORBIDDEN, reason));
    let headers = request.headers();
    let tells_of_proxy =
        |name: &&str| FORWARDING_HEADERS.contains(name) || name.starts_with(FORWARDING_PREFIX);
    if let Some(name) = headers.keys().map(HeaderName::as_str).find(tells_of_proxy) {
        let reason = format!(
            "this request came through a proxy (it has the header {name}), and the server has no token; start it with --public-url"
        );
        return refuse(Refused::Origin, &reason);
    }
    let peer = request.extensions().get::<Peer>();
    let launched = shared
        .settings
        .launch_token
        .as_ref()
        .zip(access::bearer(headers));
    if let Err(stranger) = peer.map_or(Err(Stranger::Unknown), |peer| peer.0)
        && !(launched.is_some_and(|(known, token)| known.is(token))
            && needed(request.method(), request.uri().path()) == Right::Ingest)
    {
        let reason = format!(
            "{stranger}; to let others in, start it with HEAPLINE_TOKEN set, and give them that token"
        );
        return refuse(Refused::User, &reason);
    }
    if !is_loopback(host) {
        return refuse(
            Refused::Origin,
            "without a token, this server answers only to localhost and loopback addresses",
        );
    }
    Ok(())
}

/// A request that presents a token is judged by that alone.
fn admit_holder(shared: &Shared, tokens: &Tokens, request: &Request) -> Result<Pass, ApiError> {
    let token = access::bearer(request.headers());
    if token.is_none()
        && let Some(sign_in) = tokens.sign_ins.find(request.headers())
    {
        return Ok(Pass(Some(sign_in)));
    }
    let (status, reason) = match token.map_or(Right::None, |token| tokens.right_of(token)) {
        right if right >= needed(request.method(), request.uri().path()) => return Ok(Pass(None)),
        Right::Ingest => (
            StatusCode::FORBIDDEN,
            "this token only lets programs send; reading needs the server's main token",
        ),
        _ if token.is_some() => (StatusCode::UNAUTHORIZED, "the token is not this server's"),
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
