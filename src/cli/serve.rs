//! `leasehold serve`

use std::net::IpAddr;
use std::process::ExitCode;

use leasehold::Server;

use super::Exit;

/// Run a lock server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  leasehold serve --memory --port 6380")]
pub struct Serve {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The port to listen on, or 0 for a free one
    #[arg(long, value_name = "N", default_value_t = 6379)]
    port: u16,
    /// Keep nothing on disk: a restart frees every lock and resets every token
    #[arg(long, required = true)]
    memory: bool,
}

impl Serve {
    pub async fn run(self) -> Exit {
        let server = Server::builder().bind(self.bind).port(self.port).start()?;
        println!("{}", server.url());
        server.stopped().await;
        Ok(ExitCode::SUCCESS)
    }
}
