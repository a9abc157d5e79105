//! Who may do what: tokens, and the cookie that stands in for one in a browser.

use anyhow::{Result, ensure};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{Context, Digest, SHA256};
use ring::hmac;
use ring::rand::SystemRandom;
use std::time::UNIX_EPOCH;
use subtle::ConstantTimeEq;

pub(super) const COOKIE_SECONDS: u64 = 30 * 24 * 3600;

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
    /// Signs the time at which a cookie ends.
    cookie_key: hmac::Key,
}

impl Tokens {
    pub fn new(all: &str, ingest: Option<&str>) -> Result<Self> {
        for token in ingest.iter().chain([&all]) {
            let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(
                is_plain,
                "a token may hold only printable ASCII, without spaces"
            );
        }
        ensure!(
            ingest != Some(all),
            "the ingest token must differ from the token that may also read"
        );
        let name = BASE64_URL_SAFE_NO_PAD.encode(digest("cookie name", all.as_bytes()));
        Ok(Self {
            all: digest("token", all.as_bytes()),
            ingest: ingest.map(|token| digest("token", token.as_bytes())),
            cookie_name: format!("heapline-{name:.6}"),
            cookie_key: hmac::Key::new(
                hmac::HMAC_SHA256,
                digest("cookie key", all.as_bytes()).as_ref(),
            ),
        })
    }

    /// 192 random bits.
    pub fn generate() -> Result<String> {
        let bytes = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
        let bytes = bytes
            .map_err(|_| anyhow::anyhow!("the system has no randomness to make a token from"))?;
        Ok(format!(
            "hl_{}",
            BASE64_URL_SAFE_NO_PAD.encode(bytes.expose())
        ))
    }

    /// A request that presents a token is judged by that alone.
    pub(super) fn right_of(&self, headers: &HeaderMap) -> Right {
        let Some(token) = bearer(headers) else {
            return if self.has_cookie(headers, unix_seconds()) {
                Right::All
            } else {
                Right::None
            };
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
    pub(super) fn new_cookie(&self) -> String {
        self.cookie(unix_seconds() + COOKIE_SECONDS)
    }

    pub(super) fn cookie_name(&self) -> &str {
        &self.cookie_name
    }

    fn cookie(&self, ends: u64) -> String {
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.cookie_key, &ends.to_be_bytes()));
        format!("{}={ends}.{signature}", self.cookie_name)
    }

    fn has_cookie(&self, headers: &HeaderMap, now: u64) -> bool {
        let end_of = |cookie: &str| {
            let value = cookie.strip_prefix(&self.cookie_name)?.strip_prefix('=')?;
            value.split_once('.')?.0.parse::<u64>().ok()
        };
        let cookies = headers
            .get_all(COOKIE)
            .iter()
            .flat_map(|header| header.as_bytes().split(|&byte| byte == b';'));
        cookies
            .filter_map(|cookie| str::from_utf8(cookie.trim_ascii()).ok())
            .any(|cookie| {
                end_of(cookie).is_some_and(|ends| {
                    now < ends && self.cookie(ends).as_bytes().ct_eq(cookie.as_bytes()).into()
                })
            })
    }
}

fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn digest(purpose: &str, secret: &[u8]) -> Digest {
    let mut context = Context::new(&SHA256);
    [b"heapline ", purpose.as_bytes(), b"\0", secret]
        .into_iter()
        .for_each(|part| context.update(part));
    context.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_ends_when_it_says_and_cannot_be_prolonged() {
        let tokens = Tokens::new("ours", None).unwrap();
        let is_good = |cookie: &str, now| {
            tokens.has_cookie(
                &HeaderMap::from_iter([(COOKIE, cookie.parse().unwrap())]),
                now,
            )
        };
        let cookie = tokens.cookie(1000);
        assert_eq!(
            [is_good(&cookie, 999), is_good(&cookie, 1000)],
            [true, false]
        );
        assert!(!is_good(&cookie.replace("=1000.", "=2000."), 999));
        assert!(!is_good(
            &Tokens::new("theirs", None).unwrap().cookie(1000),
            999
        ));
    }
}
