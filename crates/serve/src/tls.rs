//! Loads TLS certificates and keys from their files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: pem::Error },
    #[error("{}: it holds no certificate in PEM form", path.display())]
    NoCertificate { path: PathBuf },
    /// The certificate is invalid, or does not belong to the key.
    #[error("{}: {cause}", path.display())]
    BadCertificate { path: PathBuf, cause: rustls::Error },
    #[error(transparent)]
    Setup(#[from] rustls::Error),
}

#[expect(deprecated, reason = "ring lacks only post-quantum key exchange, and builds quickly")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| TlsError::Unreadable { path: path.into(), cause })?;
    if all.is_empty() { Err(TlsError::NoCertificate { path: path.into() }) } else { Ok(all) }
}

pub(crate) fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    let private_key = PrivateKeyDer::from_pem_file(key)
        .map_err(|cause| TlsError::Unreadable { path: key.into(), cause })?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private_key)
        .map_err(|cause| TlsError::BadCertificate { path: chain.into(), cause })?;
    Ok(Arc::new(config).into())
}

/// Trusts the certificate authorities in the file, or the system's if there is no file.
pub(crate) fn connector(authorities: Option<&Path>) -> Result<TlsConnector, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
