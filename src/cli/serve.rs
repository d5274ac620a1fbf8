//! `leasehold serve`

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use leasehold::Server;

use super::Exit;

/// Run a lock server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  leasehold serve --port 6380 --dir /var/lib/leasehold")]
pub struct Serve {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The port to listen on, or 0 for a free one
    #[arg(long, value_name = "N", default_value_t = 6379)]
    port: u16,
    /// Where to keep the data [default: leasehold/PORT in the user's state directory]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Answer before a change is synced. Survives a killed process, but not a power cut
    #[arg(long)]
    background_sync: bool,
    /// Keep nothing on disk: a restart frees every lock and resets every token
    #[arg(long, conflicts_with_all = ["dir", "background_sync"])]
    memory: bool,
}

impl Serve {
    pub async fn run(self) -> Exit {
        let mut builder = Server::builder().bind(self.bind).port(self.port);
        if !self.memory {
            builder = builder.dir(self.dir.map_or_else(|| default_dir(self.port), Ok)?);
        }
        if self.background_sync {
            builder = builder.background_sync();
        }
        let server = builder.start()?;
        println!("{}", server.url());
        server.stopped().await;
        server.stop()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// One for each port, so that a restart finds its own data and no other server's.
fn default_dir(port: u16) -> Result<PathBuf, &'static str> {
    if port == 0 {
        return Err("--port 0 has no default data directory: give --dir DIR, or --memory to keep nothing");
    }
    let state = dirs::state_dir().or_else(dirs::data_local_dir);
    let state = state.ok_or("this user has no home directory to keep data in: give --dir DIR")?;
    Ok(state.join("leasehold").join(port.to_string()))
}
