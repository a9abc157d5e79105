//! `--hxtelemetry`.

use crate::runs::{Registry, serve_hxtelemetry};
use anyhow::{Context, Result};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

#[derive(clap::Args)]
pub(super) struct HaxeArgs {
    /// Also take Haxe programs that use hxtelemetry [default address: 127.0.0.1:7934]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:7934")]
    hxtelemetry: Option<String>,
}

impl HaxeArgs {
    pub fn listen(&self, registry: &Arc<Registry>) -> Result<Option<SocketAddr>> {
        let Some(name) = &self.hxtelemetry else { return Ok(None) };
        let listener =
            TcpListener::bind(name).with_context(|| format!("cannot listen for hxtelemetry on {name}"))?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "hxtelemetry has no authentication, so anyone who can reach {address} can add runs"
            );
        }
        serve_hxtelemetry(listener, Arc::clone(registry))?;
        Ok(Some(address))
    }
}
