//! Turns a PEM certificate chain and private key into a TLS acceptor, or explains what is wrong with them.

use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// What is wrong with a TLS certificate or key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The certificates are missing or damaged.
    #[error("cannot read the TLS certificate: {0}; it must be PEM, from -----BEGIN CERTIFICATE-----")]
    Certificate(String),
    /// The key is missing, damaged or encrypted.
    #[error("cannot read the TLS key: {0}; it must be unencrypted PEM, from -----BEGIN PRIVATE KEY-----")]
    Key(String),
    /// The key belongs to another certificate.
    #[error("the TLS key is not the first certificate's; the server's own must come before its issuers'")]
    Mismatch,
}

pub(super) fn acceptor(certificates: &[u8], key: &[u8]) -> Result<TlsAcceptor, TlsError> {
    // The parser's own messages are not used, because they can quote the private key.
    let describe = |error| match error {
        pem::Error::NoItemsFound => "there is none".to_owned(),
        _ => "it is damaged".to_owned(),
    };
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>();
    let chain =
        chain.and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) });
    let chain = chain.map_err(describe).map_err(TlsError::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(describe).map_err(TlsError::Key)?;
    #[allow(deprecated, reason = "aws-lc-rs, the recommended provider, is far slower to build than ring")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config.map(|config| Arc::new(config).into()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => TlsError::Mismatch,
        rustls::Error::InvalidCertificate(cause) => TlsError::Certificate(cause.to_string()),
        other => TlsError::Key(other.to_string()),
    })
}
