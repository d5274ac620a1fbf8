//! Opens a TCP, TLS or Unix socket to a server, and finds the credentials to sign in with.
//!
//! The password file, the trusted root certificates and the client's certificate are read for each new
//! socket, so any of them can be replaced while the client is running.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::{ConnectionAddr, ErrorKind, RedisConnectionInfo, RedisError};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::address::Address;
use crate::client::base::{Cause, ClientOptions, Error, Password};
use crate::password_file;

/// A socket of any kind.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// Opens one client's sockets.
pub(super) struct Sockets {
    options: ClientOptions,
    password: LastGood<String>,
    tls: LastGood<Arc<ClientConfig>>,
}

/// The last value that was read successfully from some files. It is used while the files are unusable, for
/// example while a password or certificate is being replaced.
struct LastGood<T>(Mutex<Option<T>>);

impl<T: Clone> LastGood<T> {
    /// Takes the result of reading the files again, and returns the value to use.
    fn update(&self, reread: Result<T, Error>) -> Result<T, Error> {
        let mut last = self.0.lock();
        match (reread, &*last) {
            (Ok(value), _) => Ok(last.insert(value).clone()),
            (Err(error), Some(value)) => {
                tracing::warn!(%error, "using what the file held before");
                Ok(value.clone())
            }
            (Err(error), None) => Err(error),
        }
    }
}

impl Sockets {
    pub fn new(options: &ClientOptions) -> Sockets {
        Sockets { options: options.clone(), password: LastGood(None.into()), tls: LastGood(None.into()) }
    }

    /// The user, password and database to sign in with.
    pub fn login(&self, address: &Address) -> Result<RedisConnectionInfo, Error> {
        let login = address.info.redis_settings().clone().set_skip_set_lib_name();
        // A password in the URL takes priority over the password in the client's options. The latter is never
        // sent to a sentinel, which has its own password: for a sentinel, `uses_password_option` is false.
        let password = match self.options.password.as_ref().filter(|_| address.uses_password_option) {
            _ if login.password().is_some() => return Ok(login),
            Some(Password::Given(password)) => password.clone(),
            Some(Password::File(path)) => self.password.update(read_password(path))?,
            // Without a password, the `redis` crate would not send the user's name, and the client would act
            // as the user `default`. So an empty password is sent.
            None if login.username().is_some_and(|user| user != "default") => String::new(),
            None => return Ok(login),
        };
        Ok(login.set_password(password))
    }

    pub async fn open(&self, address: &Address) -> Result<Box<dyn Stream>, Error> {
        let opened = match address.info.addr() {
            ConnectionAddr::Tcp(host, port) => {
                self.connect_tcp(host, *port).await.map(|tcp| Box::new(tcp) as _)
            }
            ConnectionAddr::TcpTls { host, port, .. } => {
                let config = self.tls_config(address).await?;
                let expected_name = host;
                match (self.connect_tls(&config, host, *port, expected_name).await, &address.given_host) {
                    // Clusters and sentinels announce IP addresses, while certificates usually carry names.
                    // So try again with `given_host`, the host name that the user gave.
                    (Err(error), Some(name)) if is_certificate_name_mismatch(&error) => {
                        self.connect_tls(&config, host, *port, name).await
                    }
                    (opened, _) => opened,
                }
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                tokio::net::UnixStream::connect(path).await.map(|it| Box::new(it) as _)
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        };
        opened.map_err(|error| {
            Error::unavailable(&address.to_string(), with_advice(error.to_string()))
                .caused_by(Cause::new(error))
        })
    }

    /// Whether the host refuses connections to the port. If a connection opens, it is closed without sending
    /// anything.
    pub async fn is_port_closed(&self, host: &str, port: u16) -> bool {
        self.connect_tcp(host, port)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// Tries all of the host's addresses at once, since some may be unreachable.
    async fn connect_tcp(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let addresses = tokio::net::lookup_host((host, port)).await?;
        let attempts: Vec<_> = addresses.map(|address| Box::pin(TcpStream::connect(address))).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        let (stream, _) = tokio::time::timeout(self.options.reply_timeout(), select_ok(attempts)).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Connects to `host`, and expects a certificate for `name`.
    async fn connect_tls(
        &self,
        config: &Arc<ClientConfig>,
        host: &str,
        port: u16,
        name: &str,
    ) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let tcp = self.connect_tcp(host, port).await?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(name, tcp).await?))
    }

    async fn tls_config(&self, address: &Address) -> Result<Arc<ClientConfig>, Error> {
        let (server, certificate) = (address.to_string(), self.options.certificate.clone());
        // Parsing the system's roots takes long enough to delay the runtime's other tasks.
        let read = tokio::task::spawn_blocking(move || read_tls_config(&server, certificate)).await;
        self.tls.update(read.unwrap_or(Err(Error::Misuse("the client's runtime has shut down"))))
    }
}

/// Returns the first password in the file, which may list several.
fn read_password(path: &Path) -> Result<String, Error> {
    let invalid = |cause| Error::invalid_file("password file", path, cause);
    let text = std::fs::read_to_string(path).map_err(|error| invalid(Cause::new(error)))?;
    Ok(password_file::passwords(&text).map_err(|reason| invalid(Cause::new(reason)))?.swap_remove(0))
}

/// `certificate` has the paths of the client's certificate chain and of its private key. `server` is only for
/// error messages.
fn read_tls_config(
    server: &str,
    certificate: Option<(PathBuf, PathBuf)>,
) -> Result<Arc<ClientConfig>, Error> {
    let (mut roots, found) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        let message = format!("no trusted root could be read{cause}; name their file in SSL_CERT_FILE");
        return Err(Error::unavailable(server, message));
    }
    #[allow(deprecated, reason = "aws-lc-rs, the recommended provider, is far slower to build than ring")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots);
    let Some((chain_file, key_file)) = certificate else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };

    let bad_chain = |cause| Error::invalid_file("client certificate", &chain_file, cause);
    let bad_key = |cause| Error::invalid_file("client key", &key_file, cause);
    let chain = CertificateDer::pem_file_iter(&chain_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| bad_chain(Cause::new(error)))?;
    if chain.is_empty() {
        return Err(bad_chain(Cause::new("it holds no certificate in PEM")));
    }
    let key = PrivateKeyDer::from_pem_file(&key_file).map_err(|error| bad_key(Cause::new(error)))?;
    builder.with_client_auth_cert(chain, key).map(Arc::new).map_err(|error| bad_key(Cause::new(error)))
}

/// Whether TLS failed only because the server's certificate lacks the expected name.
fn is_certificate_name_mismatch(error: &io::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(
        tls_error,
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
    )
}

/// Describes why a connection failed, with advice if the cause is a mistake about TLS.
pub(super) fn explain(error: &RedisError) -> String {
    if error.kind() == ErrorKind::Parse {
        return "its reply is not in Redis's protocol; if the port speaks TLS, use rediss://".into();
    }
    let mut message = error.to_string();
    // A server that does not know a command quotes its arguments, which may include the password.
    message.truncate(message.find("with args").unwrap_or(message.len()));
    with_advice(message)
}

/// Adds advice to the message of a well-known mistake about TLS.
fn with_advice(message: String) -> String {
    // The TLS library's errors arrive as text.
    let advice = if message.contains("corrupt message") {
        "if the port does not speak TLS, use redis://"
    } else if message.contains("CaUsedAsEndEntity") {
        "issue the server's certificate again, with basicConstraints=CA:FALSE"
    } else if message.contains("UnknownIssuer") || message.contains("BadSignature") {
        "to trust a private or self-signed certificate, name its file in SSL_CERT_FILE"
    } else if message.contains("CertificateRequired") {
        "give a client certificate with --client-cert and --client-key, or ClientOptions::client_certificate"
    } else {
        return message;
    };
    format!("{message}; {advice}")
}
