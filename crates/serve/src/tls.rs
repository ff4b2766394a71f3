//! Certificates and keys, from their files.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[expect(deprecated, reason = "ring lacks only post-quantum key exchange, and builds quickly")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn about<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(about(path))?;
    if all.is_empty() { Err(about(path)("it holds no certificate in PEM form")) } else { Ok(all) }
}

pub(crate) fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let secret = PrivateKeyDer::from_pem_file(key).map_err(about(key))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(about(chain))?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, secret);
    Ok(Arc::new(config.map_err(about(chain))?).into())
}

/// Trusts the authorities in the file, or else the system's.
pub(crate) fn connector(authorities: Option<&Path>) -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        authorities
            .map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
    );
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(Arc::new(
        builder
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
    .into())
}
