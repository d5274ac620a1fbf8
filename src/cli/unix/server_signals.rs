//! The signals that a server acts on.

use std::io;

use rustix::process::Signal as SignalNumber;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::serve::SignalRequest;

pub struct ServerSignals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl ServerSignals {
    /// Installs handlers for SIGTERM, SIGINT, SIGHUP and SIGXFSZ, so that they no longer kill the process.
    pub fn catch() -> io::Result<ServerSignals> {
        // With SIGXFSZ caught, a write past `ulimit -f` fails with an error that the journal reports. The
        // handler stays installed after `_caught` is dropped.
        let _caught = signal(SignalKind::from_raw(SignalNumber::XFSZ.as_raw()))?;
        Ok(ServerSignals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for the next signal. Cancel safe.
    pub async fn next(&mut self) -> SignalRequest {
        tokio::select! {
            _ = self.terminate.recv() => SignalRequest::Stop,
            _ = self.interrupt.recv() => SignalRequest::Stop,
            _ = self.hangup.recv() => SignalRequest::Reload,
        }
    }
}
