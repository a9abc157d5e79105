//! The handshake for `wss://`.

use super::{connection::Lost, endpoint::Endpoint};
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, ServerName, pem::PemObject},
    },
};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the other provider is slow to build"
)]
pub(super) async fn connect(
    endpoint: &Endpoint,
    socket: TcpStream,
) -> Result<TlsStream<TcpStream>, Lost> {
    let host = endpoint.host();
    let failed =
        |error: &dyn std::fmt::Display| Lost::Refused(format!("TLS with {host} failed: {error}"));
    // The provider is named, because the program may have installed another, or none.
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| failed(&error))?
        .with_root_certificates(authorities(endpoint).map_err(Lost::Refused)?)
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(|error| failed(&error))?;
    TlsConnector::from(Arc::new(config))
        .connect(name, socket)
        .await
        .map_err(|error| {
            match error
                .get_ref()
                .and_then(|cause| cause.downcast_ref::<rustls::Error>())
            {
                Some(error @ rustls::Error::InvalidCertificate(_)) => failed(&format_args!(
                    "{error}; HEAPLINE_CA_FILE names the authority to trust"
                )),
                Some(error) => failed(error),
                None => Lost::Broken,
            }
        })
}

/// The authorities to trust. They are read for each connection, so that a long run follows a renewed file.
fn authorities(endpoint: &Endpoint) -> Result<RootCertStore, String> {
    let mut store = RootCertStore::empty();
    let Some(path) = &endpoint.ca_file else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(store);
    };
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read HEAPLINE_CA_FILE {}: {error}", path.display()))?;
    match store.add_parsable_certificates(certificates) {
        (0, _) => Err(format!(
            "HEAPLINE_CA_FILE {} holds no PEM certificate",
            path.display()
        )),
        _ => Ok(store),
    }
}
