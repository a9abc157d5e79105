//! Who may do what, by token.

use super::sign_ins::SignIns;
use anyhow::{Result, ensure};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{Digest, SHA256};
use subtle::ConstantTimeEq;

/// What a client may do. Each right includes the ones before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Right {
    None,
    Ingest,
    All,
}

/// Only a digest is kept, so that neither a log nor the time that a comparison takes can tell a token.
struct Known(Digest);

impl Known {
    fn new(token: &str) -> Self {
        Self(ring::digest::digest(&SHA256, token.as_bytes()))
    }

    fn is(&self, token: &str) -> bool {
        self.0.as_ref().ct_eq(Self::new(token).0.as_ref()).into()
    }
}

pub struct Tokens {
    all: Known,
    ingest: Option<Known>,
    pub(super) sign_ins: SignIns,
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
        let all = Known::new(all);
        Ok(Self {
            sign_ins: SignIns::new(all.0.as_ref()),
            all,
            ingest: ingest.map(Known::new),
        })
    }

    /// 192 random bits.
    pub fn generate() -> Result<String> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)
            .map_err(|_| anyhow::anyhow!("the system has no randomness to make a token from"))?;
        Ok(format!("hl_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
    }

    pub(super) fn right_of(&self, token: &str) -> Right {
        match (
            self.all.is(token),
            self.ingest.as_ref().is_some_and(|ingest| ingest.is(token)),
        ) {
            (true, _) => Right::All,
            (_, true) => Right::Ingest,
            _ => Right::None,
        }
    }
}

/// Lets a program that we start send, and nothing else, even once it has become another user.
pub struct LaunchToken(Known);

impl LaunchToken {
    const PREFIX: &str = "launch_";

    /// A new token, and its text for the program.
    pub fn generate() -> Result<(Self, String)> {
        let text = format!("{}{}", Self::PREFIX, Tokens::generate()?);
        Ok((Self(Known::new(&text)), text))
    }

    /// A server that is itself being profiled inherits one, which is not meant as its own token.
    pub fn looks_like_one(token: &str) -> bool {
        token
            .strip_prefix(Self::PREFIX)
            .is_some_and(|rest| rest.starts_with("hl_"))
    }

    pub(super) fn is(&self, token: &str) -> bool {
        self.0.is(token)
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
