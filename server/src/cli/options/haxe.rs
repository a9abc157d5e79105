//! `--hxtelemetry`.

use crate::registry::{Registry, serve_hxtelemetry};
use anyhow::{Context, Result, ensure};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

#[derive(clap::Args)]
pub struct HaxeArgs {
    /// Also take Haxe programs that use hxtelemetry, on loopback [default address: 127.0.0.1:7934]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:7934")]
    hxtelemetry: Option<String>,
}

impl HaxeArgs {
    pub fn listen(&self, registry: &Arc<Registry>, idle: Duration) -> Result<Option<SocketAddr>> {
        let Some(name) = &self.hxtelemetry else {
            return Ok(None);
        };
        let cannot_listen = || format!("cannot listen for hxtelemetry on {name}");
        let addresses: Vec<_> = name
            .to_socket_addrs()
            .with_context(cannot_listen)?
            .collect();
        ensure!(
            addresses.iter().all(|address| address.ip().is_loopback()),
            "hxtelemetry cannot carry a token, so it listens on loopback only; \
             reach it through a tunnel, such as `adb reverse` or `ssh -L`"
        );
        let listener = TcpListener::bind(addresses.as_slice()).with_context(cannot_listen)?;
        let address = listener.local_addr()?;
        ensure!(
            crate::platform::can_check_owner(address),
            "hxtelemetry cannot carry a token, and this system does not tell whose a connection is; \
             save the program's stream to a file and open that, or use a server on Linux"
        );
        serve_hxtelemetry(listener, Arc::clone(registry), idle)?;
        Ok(Some(address))
    }
}
