//! Catches the console's events that would end this process, so that it can clean up first.

use std::io;

use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};

pub struct Signals {
    ctrl_c: CtrlC,
    ctrl_break: CtrlBreak,
    window_closed: CtrlClose,
    shutdown: CtrlShutdown,
}

impl Signals {
    pub fn catch() -> io::Result<Signals> {
        Ok(Signals {
            ctrl_c: windows::ctrl_c()?,
            ctrl_break: windows::ctrl_break()?,
            window_closed: windows::ctrl_close()?,
            shutdown: windows::ctrl_shutdown()?,
        })
    }

    /// Waits for the next event. Cancel safe.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.ctrl_c.recv() => {}
            _ = self.ctrl_break.recv() => {}
            _ = self.window_closed.recv() => {}
            _ = self.shutdown.recv() => {}
        }
    }
}
