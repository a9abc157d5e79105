//! The address at which users reach a server that is behind a proxy.

use anyhow::{Context, Error, Result, ensure};
use axum::http::Uri;
use std::fmt;
use std::str::FromStr;

#[derive(Clone)]
pub struct PublicUrl {
    /// The scheme, host and port, as a browser writes them in `Origin`.
    pub(super) origin: String,
    /// Empty, or as in `/tools/heapline`.
    pub(super) prefix: String,
}

impl FromStr for PublicUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXPECTED: &str = "expected a URL like https://example.com/heapline/";
        let uri: Uri = text.parse().context(EXPECTED)?;
        let scheme = uri
            .scheme_str()
            .filter(|scheme| matches!(*scheme, "http" | "https"));
        let (scheme, authority) = scheme.zip(uri.authority()).context(EXPECTED)?;
        ensure!(
            uri.query().is_none() && !authority.as_str().contains('@'),
            EXPECTED
        );
        let default_port = if scheme == "https" { ":443" } else { ":80" };
        let authority = authority
            .as_str()
            .strip_suffix(default_port)
            .unwrap_or(authority.as_str());
        Ok(Self {
            origin: format!("{scheme}://{}", authority.to_ascii_lowercase()),
            prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}/", self.origin, self.prefix)
    }
}
