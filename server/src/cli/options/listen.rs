//! Where a server listens, and on what terms.

use crate::http::{self, LaunchToken, Limits, PublicUrl, Settings, Tokens};
use anyhow::{Context, Result, ensure};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};

const DEFAULT_PORT: u16 = 7117;
const MAX_IDLE: Duration = Duration::from_secs(365 * 24 * 3600);
const SHORT_TOKEN: usize = 16;

/// When a server comes back, all its programs connect at once.
const BACKLOG: u32 = 1024;

#[derive(clap::Args)]
pub struct ListenArgs {
    /// An address and port; port 0 takes any free one. Beyond loopback, peers need a token [default: 127.0.0.1:7117]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The token for sending and reading [default: none on loopback, where only you get in; else a new one, which is printed]
    #[arg(
        long,
        env = "HEAPLINE_TOKEN",
        hide_env_values = true,
        help_heading = "Remote use"
    )]
    token: Option<String>,
    /// A second token, which only lets programs send
    #[arg(
        long,
        value_name = "TOKEN",
        env = "HEAPLINE_INGEST_TOKEN",
        hide_env_values = true
    )]
    #[arg(help_heading = "Remote use")]
    ingest_token: Option<String>,
    /// Serve HTTPS and wss:// with this PEM certificate chain
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key",
        help_heading = "Remote use"
    )]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_cert",
        help_heading = "Remote use"
    )]
    tls_key: Option<PathBuf>,
    /// Where users reach this server, such as https://example.com/heapline/ behind a proxy. Peers need a token
    #[arg(long, value_name = "URL", help_heading = "Remote use")]
    public_url: Option<PublicUrl>,
    /// The most programs at a time
    #[arg(long, value_name = "N", default_value_t = Limits::default().programs, help_heading = "Remote use")]
    max_programs: u32,
    /// The most dashboards at a time
    #[arg(long, value_name = "N", default_value_t = Limits::default().viewers, help_heading = "Remote use")]
    max_viewers: u32,
    /// Close a connection that sends or takes nothing for this long
    #[arg(long, value_name = "TIME", default_value_t = Limits::default().idle.into(), help_heading = "Remote use")]
    idle_timeout: humantime::Duration,
}

/// A bound port that nothing serves yet.
pub struct Port {
    pub listener: TcpListener,
    pub settings: Settings,
    /// The address for a browser on this machine.
    pub url: String,
    /// The address for a browser anywhere.
    pub public_url: String,
    /// Nobody knows it until it is printed.
    pub new_token: Option<String>,
}

impl Port {
    /// Listens on any free port of loopback.
    pub async fn private() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/", listener.local_addr()?);
        // A child that sits in a debugger is not gone.
        let settings = Settings {
            limits: Limits {
                idle: MAX_IDLE,
                ..Limits::default()
            },
            ..Settings::default()
        };
        Ok(Self {
            listener,
            settings,
            public_url: url.clone(),
            url,
            new_token: None,
        })
    }
}

impl ListenArgs {
    /// With `any_port`, a default port that is taken gives way to a free one.
    pub async fn bind(&self, any_port: bool) -> Result<Port> {
        let idle = *self.idle_timeout;
        let allowed = Duration::from_secs(1)..=MAX_IDLE;
        ensure!(
            allowed.contains(&idle),
            "--idle-timeout must be from a second to a year"
        );
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = tls
            .map(|(certificate, key)| http::load_tls(certificate, key))
            .transpose()?;
        let listener = self.listener(any_port).await?;
        let address = listener.local_addr()?;
        let is_exposed = !address.ip().is_loopback();

        let (token, ingest_token) = (
            given(self.token.as_deref()),
            given(self.ingest_token.as_deref()),
        );
        let peers_are_remote =
            is_exposed || self.public_url.is_some() || token.or(ingest_token).is_some();
        let needs_token = peers_are_remote || !crate::platform::can_check_owner(address);
        if needs_token && !peers_are_remote {
            tracing::warn!(
                "this system does not tell whose a connection is, so the server needs a token"
            );
        }
        let new_token = (needs_token && token.is_none())
            .then(Tokens::generate)
            .transpose()?;
        let tokens = token
            .or(new_token.as_deref())
            .map(|token| Tokens::new(token, ingest_token))
            .transpose()?;
        if (is_exposed || self.public_url.is_some())
            && token
                .iter()
                .chain(&ingest_token)
                .any(|token| token.len() < SHORT_TOKEN)
        {
            tracing::warn!("a token of under {SHORT_TOKEN} characters can be guessed");
        }
        if is_exposed && tls.is_none() && self.public_url.is_none() {
            tracing::warn!("tokens and profiles cross the network unencrypted; see --tls-cert");
        }

        let scheme = if tls.is_some() { "https" } else { "http" };
        let url_at = |any_host: &str| match address.ip().is_unspecified() {
            true => format!("{scheme}://{any_host}:{}/", address.port()),
            false => format!("{scheme}://{address}/"),
        };
        let limits = Limits {
            programs: self.max_programs,
            viewers: self.max_viewers,
            idle,
        };
        Ok(Port {
            listener,
            url: url_at(if address.is_ipv4() {
                "127.0.0.1"
            } else {
                "[::1]"
            }),
            public_url: (self.public_url.as_ref()).map_or_else(
                || url_at(&gethostname::gethostname().to_string_lossy()),
                PublicUrl::to_string,
            ),
            settings: Settings {
                peers_are_remote,
                tokens,
                launch_token: None,
                tls,
                public_url: self.public_url.clone(),
                limits,
                fleet: None,
            },
            new_token,
        })
    }

    async fn listener(&self, any_port: bool) -> Result<TcpListener> {
        let Some(name) = &self.listen else {
            return match listen((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()) {
                Err(_) if any_port => Ok(listen((Ipv4Addr::LOCALHOST, 0).into())?),
                bound => bound.with_context(|| {
                    format!("cannot listen on port {DEFAULT_PORT}; choose another with --listen")
                }),
            };
        };
        let addresses = tokio::net::lookup_host(name).await;
        let mut addresses =
            addresses.with_context(|| format!("{name:?} is not an address with a port"))?;
        let first = listen(
            addresses
                .next()
                .with_context(|| format!("{name:?} has no address"))?,
        );
        let bound = addresses.fold(first, |bound, address| bound.or_else(|_| listen(address)));
        bound.with_context(|| format!("cannot listen on {name}"))
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(crate::platform::REUSES_ADDRESSES)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A token that came from a file tends to end in a newline, and an empty variable is as good as none.
fn given(token: Option<&str>) -> Option<&str> {
    token
        .map(str::trim)
        .filter(|token| !token.is_empty() && !LaunchToken::looks_like_one(token))
}
