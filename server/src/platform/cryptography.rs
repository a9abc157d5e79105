//! The cryptography behind the server's port and its connections to other servers.

use std::sync::Arc;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the other provider is slow to build"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Trusts what the system does.
pub fn client_tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots
        .iter()
        .map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(cryptography())
        .root_certs(RootCerts::from(roots))
        .build()
}
