//! Who may do what: tokens, and the cookie that stands in for one in a browser.

use anyhow::{Result, ensure};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{Context, Digest, SHA256};
use ring::rand::SystemRandom;
use subtle::ConstantTimeEq;

/// Each includes the ones before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Right {
    None,
    Ingest,
    All,
}

/// Only digests are kept, so that neither a log nor the time that a comparison takes can tell a token.
pub struct Tokens {
    all: Digest,
    ingest: Option<Digest>,
    /// Cookies ignore ports, so servers with different tokens need different names.
    cookie_name: String,
    cookie_value: String,
}

impl Tokens {
    pub fn new(all: &str, ingest: Option<&str>) -> Result<Self> {
        for token in ingest.iter().chain([&all]) {
            let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_plain, "a token may hold only printable ASCII, without spaces");
        }
        ensure!(ingest != Some(all), "the ingest token must differ from the token that may also read");
        let derived = |purpose| BASE64_URL_SAFE_NO_PAD.encode(digest(purpose, all.as_bytes()));
        Ok(Self {
            all: digest("token", all.as_bytes()),
            ingest: ingest.map(|token| digest("token", token.as_bytes())),
            cookie_name: format!("heapline-{:.6}", derived("cookie name")),
            cookie_value: derived("cookie value"),
        })
    }

    /// 192 random bits.
    pub fn generate() -> Result<String> {
        let bytes = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
        let bytes =
            bytes.map_err(|_| anyhow::anyhow!("the system has no randomness to make a token from"))?;
        Ok(format!("hl_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes.expose())))
    }

    /// A request that presents a token is judged by that alone.
    pub(super) fn right_of(&self, headers: &HeaderMap) -> Right {
        let Some(token) = bearer(headers) else {
            return if self.has_cookie(headers) { Right::All } else { Right::None };
        };
        let given = digest("token", token.as_bytes());
        let is = |known: &Digest| bool::from(known.as_ref().ct_eq(given.as_ref()));
        match (is(&self.all), self.ingest.as_ref().is_some_and(is)) {
            (true, _) => Right::All,
            (_, true) => Right::Ingest,
            _ => Right::None,
        }
    }

    /// As `name=value`.
    pub(super) fn cookie(&self) -> String {
        format!("{}={}", self.cookie_name, self.cookie_value)
    }

    pub(super) fn cookie_name(&self) -> &str {
        &self.cookie_name
    }

    fn has_cookie(&self, headers: &HeaderMap) -> bool {
        let expected = self.cookie();
        let mut cookies =
            headers.get_all(COOKIE).iter().flat_map(|header| header.as_bytes().split(|&byte| byte == b';'));
        cookies.any(|cookie| cookie.trim_ascii().ct_eq(expected.as_bytes()).into())
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn digest(purpose: &str, secret: &[u8]) -> Digest {
    let mut context = Context::new(&SHA256);
    [b"heapline ", purpose.as_bytes(), b"\0", secret].into_iter().for_each(|part| context.update(part));
    context.finish()
}
