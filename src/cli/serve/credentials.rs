//! The passwords and TLS files, which are read at the start and again on SIGHUP.

use std::error::Error;
use std::path::{Path, PathBuf};

use leasehold::{Server, ServerBuilder};

use crate::cli::options::{self, Password};
use crate::cli::status::UsageError;

#[derive(clap::Args)]
pub struct Credentials {
    #[command(flatten)]
    password: Password,
    /// Speak only TLS on the port, with this PEM certificate chain
    #[arg(long, value_name = "FILE", env = "LEASEHOLD_TLS_CERT", requires = "tls_key")]
    #[arg(value_parser = options::path())]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", env = "LEASEHOLD_TLS_KEY", requires = "tls_cert")]
    #[arg(value_parser = options::path())]
    tls_key: Option<PathBuf>,
}

impl Credentials {
    pub fn apply(&self, builder: ServerBuilder) -> Result<ServerBuilder, UsageError> {
        let builder = builder.passwords(self.password.read_all()?);
        Ok(match self.read_tls()? {
            Some((certificates, key)) => builder.tls(certificates, key),
            None => builder,
        })
    }

    /// Reads the files again, and logs the outcome. If any file is bad, none is used.
    pub fn reload(&self, server: &Server) {
        match self.try_reload(server) {
            Ok(outcome) => tracing::info!("{outcome}"),
            Err(error) => {
                tracing::error!("reload failed, so the old settings stay: {}", crate::cli::printable(error));
            }
        }
    }

    fn try_reload(&self, server: &Server) -> Result<String, Box<dyn Error>> {
        let (passwords, mut reloaded) = (self.password.read_all()?, Vec::new());
        // TLS is set first, because it can still fail, whereas passwords that have been read are valid.
        if let Some((certificates, key)) = self.read_tls()? {
            server.set_tls(certificates, key)?;
            reloaded.push("the TLS certificate".to_owned());
        }
        if let count @ 1.. = passwords.len() {
            server.set_passwords(passwords)?;
            reloaded.push(format!("{count} password{}", if count == 1 { "" } else { "s" }));
        }
        Ok(match reloaded.is_empty() {
            true => "nothing to reload: there is no password or TLS certificate".into(),
            false => format!("reloaded {}", reloaded.join(" and ")),
        })
    }

    /// Returns the certificate chain and the private key, or `None` if TLS is off.
    fn read_tls(&self) -> Result<Option<(String, String)>, UsageError> {
        let (Some(certificates), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        Ok(Some((read_pem(certificates)?, read_pem(key)?)))
    }
}

pub fn read_pem(path: &Path) -> Result<String, UsageError> {
    let text =
        options::read_text(path).map_err(|why| UsageError(format!("cannot read {path:?} as PEM: {why}")))?;
    // Each line is trimmed, because text that was copied from a YAML file may be indented.
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}
