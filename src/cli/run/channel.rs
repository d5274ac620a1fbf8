//! The messages between `leasehold run`, which holds the lock, and the *keeper*, its child process that
//! supervises the command. Each message is one line on a socket pair: a word, a space and a number. The
//! number is 0 in a message that carries no value.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use crate::cli::system::signals::CaughtSignal;
use crate::uptime::uptime_us;

/// The time on a clock that both processes share. A deadline on this clock stays correct however late its
/// message arrives.
pub fn now() -> Duration {
    Duration::from_micros(uptime_us())
}

#[derive(Clone, Copy)]
pub enum Message {
    /// To the keeper: the lock can be relied on until this time, on the clock of [`now`].
    HeldUntil(Duration),
    /// To the keeper: pass this signal on to the command.
    Signal(CaughtSignal),
    /// To the keeper: the command has run for as long as `--hold-at-most` allows, so end it.
    TimeLimitReached,
    /// From the keeper: the command has ended, and the processes that it left running are being ended too.
    Leftovers,
    /// From the keeper: the command was never started. The keeper's next message says why.
    NotStarted,
    /// From the keeper: the command ended with this status, and nothing that it started is left.
    Exited(ExitStatus),
    /// From the keeper: the lock was not renewed in time, so the command was ended or never started.
    RenewalOverdue,
}

/// One end of the socket pair.
pub struct Channel(Lines<BufReader<UnixStream>>);

impl Channel {
    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Channel> {
        socket.set_nonblocking(true)?;
        Ok(Channel(BufReader::new(UnixStream::from_std(socket)?).lines()))
    }

    /// A failure to send is ignored, since [`receive`](Self::receive) reports that the other side has gone.
    pub async fn send(&mut self, message: Message) {
        let line = match message {
            Message::HeldUntil(deadline) => format!("until {}\n", deadline.as_micros()),
            Message::Signal(CaughtSignal { signal, from_terminal }) => {
                format!("{} {}\n", if from_terminal { "terminal" } else { "sent" }, signal.as_raw())
            }
            Message::Exited(status) => format!("exited {}\n", status.into_raw()),
            Message::TimeLimitReached => "end 0\n".into(),
            Message::NotStarted => "not-started 0\n".into(),
            Message::Leftovers => "leftovers 0\n".into(),
            Message::RenewalOverdue => "overdue 0\n".into(),
        };
        let _ = self.0.get_mut().write_all(line.as_bytes()).await;
    }

    /// Returns `None` once the other side has gone. Cancel safe.
    pub async fn receive(&mut self) -> Option<Message> {
        match self.0.next_line().await.ok()??.split_once(' ')? {
            ("until", micros) => Some(Message::HeldUntil(Duration::from_micros(micros.parse().ok()?))),
            (how @ ("terminal" | "sent"), number) => {
                let signal = Signal::from_named_raw(number.parse().ok()?)?;
                Some(Message::Signal(CaughtSignal { signal, from_terminal: how == "terminal" }))
            }
            ("exited", status) => Some(Message::Exited(ExitStatus::from_raw(status.parse().ok()?))),
            ("end", _) => Some(Message::TimeLimitReached),
            ("not-started", _) => Some(Message::NotStarted),
            ("leftovers", _) => Some(Message::Leftovers),
            ("overdue", _) => Some(Message::RenewalOverdue),
            _ => None,
        }
    }
}
