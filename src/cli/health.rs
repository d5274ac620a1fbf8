//! `leasehold health`

use std::process::ExitCode;

use super::Exit;
use super::connection::Connection;

/// Exit 0 if the server accepts the password and answers. It takes no lock and writes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold health --timeout 2s
  leasehold health --url rediss://locks.internal --password-file password")]
pub struct Health {
    #[command(flatten)]
    connection: Connection,
}

impl Health {
    /// Connecting is the whole check, because the handshake authenticates and waits for a reply. A leasehold
    /// server sends that reply only once its journal has saved all earlier writes, so a stuck journal also
    /// fails the check.
    pub async fn run(self) -> Exit {
        self.connection.client_options()?.connect(self.connection.one_url()?).await?;
        Ok(ExitCode::SUCCESS)
    }
}
