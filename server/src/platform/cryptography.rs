//! The cryptography behind the server's port and its connections to ClickHouse.

use std::sync::Arc;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the other provider is slow to build"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
