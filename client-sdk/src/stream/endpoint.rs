//! Where the server takes streams, and what it takes to be let in.

use heapline_proto::wire;
use std::{fmt, net::IpAddr, path::PathBuf};
use tokio_tungstenite::tungstenite::{
    client::IntoClientRequest,
    http::{HeaderValue, Request, Uri, header::AUTHORIZATION},
};

const DEFAULT_URL: &str = "ws://127.0.0.1:7117";

/// A secret, which no `Debug` output shows.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    /// A token that was read from a file tends to end in a newline.
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn hide_in(&self, text: &str) -> String {
        if self.0.is_empty() {
            text.to_owned()
        } else {
            text.replace(&self.0, "[token]")
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[token]")
    }
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    uri: Uri,
    token: Option<Token>,
    /// Nobody chose this server, and any user of the machine can listen at its address.
    pub(super) is_default: bool,
    /// Who ran `sudo`. On our own thread, reading the environment would race with the program's `setenv`.
    pub(super) sudoer: Option<u32>,
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    pub(super) ca_file: Option<PathBuf>,
}

impl Endpoint {
    /// What [`Self::parse`] takes, in words for the user.
    pub const EXPECTED: &str = "a URL like ws://127.0.0.1:7117 or wss://HOST/PREFIX";

    /// `None` unless `url` is `ws[s]://HOST[:PORT][/PREFIX]`.
    pub fn parse(url: &str) -> Option<Self> {
        let uri: Uri = format!("{}{}", url.trim_end_matches('/'), wire::INGEST_PATH)
            .parse()
            .ok()?;
        let has_bad_port = uri.port().is_none() && uri.authority()?.as_str() != uri.host()?;
        // In `ws://a:1@b`, as in `ws://a:1#b`, the part that looks like the server's address need not be it.
        let is_good = !url.contains(['@', '#'])
            && !uri.host()?.is_empty()
            && matches!(uri.scheme_str(), Some("ws" | "wss"))
            && uri.query().is_none()
            && !has_bad_port;
        is_good.then_some(Self {
            uri,
            token: None,
            is_default: false,
            sudoer: None,
            ca_file: None,
        })
    }

    /// The server of a program that names none. A token shows that it is meant, whoever runs it.
    pub fn by_default(has_token: bool) -> Option<Self> {
        Some(Self {
            is_default: !has_token,
            sudoer: std::env::var("SUDO_UID")
                .ok()
                .and_then(|user| user.parse().ok()),
            ..Self::parse(DEFAULT_URL)?
        })
    }

    /// An error if the token and the profile would cross a network in the clear, though TLS was meant.
    pub fn secured(
        self,
        token: Option<Token>,
        ca_file: Option<PathBuf>,
    ) -> Result<Self, &'static str> {
        let is_loopback = self.host() == "localhost"
            || self
                .host()
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
        if ca_file.is_some() && !self.is_tls() && !is_loopback {
            return Err(
                "HEAPLINE_CA_FILE asks for TLS, but the URL begins with ws:// and not wss://",
            );
        }
        Ok(Self {
            token,
            ca_file,
            ..self
        })
    }

    pub(super) fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("wss")
    }

    pub(super) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The host and port, for the user.
    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.uri.host().unwrap_or_default(), self.port())
    }

    pub(super) fn port(&self) -> u16 {
        self.uri
            .port_u16()
            .unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    /// The opening handshake, or why there can be none.
    pub(super) fn request(&self) -> Result<Request<()>, String> {
        if self.is_tls() && !cfg!(feature = "tls") {
            return Err("wss:// needs the `tls` feature of the heapline crate".into());
        }
        let mut request = (&self.uri)
            .into_client_request()
            .map_err(|error| error.to_string())?;
        if let Some(Token(token)) = &self.token {
            let value = HeaderValue::try_from(format!("Bearer {token}"))
                .ok()
                .filter(|_| token.is_ascii());
            let mut value = value.ok_or("HEAPLINE_TOKEN may hold only printable ASCII")?;
            value.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        Ok(request)
    }
}
