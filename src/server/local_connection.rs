//! The server's side of a connection from the same process, which needs no socket.
//!
//! A command runs at once on the caller's thread, unless an earlier command is still blocked. The engine
//! writes its reply in RESP, as it would for a socket, and the reply is decoded straight away. That way the
//! engine has only one form of output.
//!
//! Each connection also has a task on the server's thread. The task delivers pushes and the replies to
//! blocked commands. If the server has a journal, the task delivers all output, once the changes that the
//! output reveals are on disk.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::shared::Shared;
use crate::Frame;
use crate::clock::Clock;
use crate::engine::{Engine, Execution, Peer, SessionId, SessionState};
use crate::journal::Barrier;
use crate::local::{CallReply, LocalConnection, LocalServer, PushHandler};
use crate::resp::{Args, OwnedArgs, frames};

/// An output buffer that has grown past this is shrunk once it is empty.
const KEPT_OUTPUT_BYTES: usize = 64 << 10;

impl LocalServer for Arc<Shared> {
    fn connect(&self, handler: Arc<dyn PushHandler>) -> io::Result<Arc<dyn LocalConnection>> {
        if self.is_stopping() {
            return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the server has stopped"));
        }
        let id = self.with_engine(|engine| engine.open(Peer::in_process()));
        let connection = Arc::new(Mutex::new(Connection {
            shared: Arc::clone(self),
            id: id.map_err(|refusal| io::Error::other(String::from_utf8_lossy(refusal.text())))?,
            handler: Some(handler),
            is_open: true,
            blocked: None,
            queued: VecDeque::new(),
            output: Vec::new(),
            barrier: Barrier::new(self.journal.clone()),
            task_waker: None,
        }));
        let server_end = ServerEnd(Arc::clone(&connection));
        self.runtime.spawn(poll_fn(move |cx| server_end.lock_and_poll(cx)));
        Ok(Arc::new(CallerEnd(connection)))
    }

    fn has_shut_down(&self) -> bool {
        self.is_stopping()
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn runtime(&self) -> tokio::runtime::Handle {
        self.runtime.clone()
    }
}

/// The caller's handle, which closes the connection when it is dropped. Replies that are only waiting for the
/// disk are still delivered.
struct CallerEnd(Arc<Mutex<Connection>>);

impl LocalConnection for CallerEnd {
    fn call(&self, args: &[&[u8]]) -> CallReply {
        self.0.lock().call(Args(args))
    }
}

impl Drop for CallerEnd {
    fn drop(&mut self) {
        self.0.lock().close();
    }
}

/// The handle of the connection's task. It is dropped when the task ends or the server's thread stops.
struct ServerEnd(Arc<Mutex<Connection>>);

impl ServerEnd {
    fn lock_and_poll(&self, cx: &mut Context) -> Poll<()> {
        self.0.lock().poll(cx)
    }
}

impl Drop for ServerEnd {
    fn drop(&mut self) {
        let mut connection = self.0.lock();
        // The replies that the barrier still holds will never be released. Dropping them tells their callers
        // that the connection has closed.
        connection.barrier = Barrier::new(None);
        connection.close();
        connection.deliver(Delivery::Closed);
    }
}

struct Connection {
    shared: Arc<Shared>,
    id: SessionId,
    /// Receives the pushes. This is `None` once the handler has been told that the connection is closed.
    handler: Option<Arc<dyn PushHandler>>,
    /// Whether the engine still has the session.
    is_open: bool,
    /// Where to send the reply of the command that is blocked, if there is one.
    blocked: Option<oneshot::Sender<Frame>>,
    /// The commands that have not run yet, each with the channel for its reply.
    queued: VecDeque<(OwnedArgs, oneshot::Sender<Frame>)>,
    /// The buffer for the engine's output. It is empty between calls, and is kept only to save allocations.
    output: Vec<u8>,
    /// Holds deliveries back until every change that they may reveal is on disk.
    barrier: Barrier<Delivery>,
    /// Wakes the connection's task, which is the only code that takes deliveries out of the barrier.
    task_waker: Option<Waker>,
}

/// Something to deliver to the caller.
enum Delivery {
    /// A command's reply, and the channel on which its caller waits.
    Reply(Frame, oneshot::Sender<Frame>),
    Push(Vec<Frame>),
    Closed,
}

/// The result of trying to run a command.
enum Attempt {
    /// The command has not run. The engine wakes the task when the command can run, or when the session has
    /// ended.
    NotRun,
    /// The command has run and is blocked, so its reply comes later.
    Blocked,
    Answered(Frame),
}

impl Connection {
    #[inline]
    fn call(&mut self, args: Args) -> CallReply {
        let can_run_now = self.is_open && self.blocked.is_none() && self.queued.is_empty();
        match if can_run_now { self.run(args) } else { Attempt::NotRun } {
            Attempt::Answered(frame) if !self.barrier.is_active() => CallReply::Ready(frame),
            attempt => {
                let (caller, reply) = oneshot::channel();
                match attempt {
                    Attempt::Answered(frame) => self.deliver_when_persisted(Delivery::Reply(frame, caller)),
                    Attempt::Blocked => self.blocked = Some(caller),
                    Attempt::NotRun if self.is_open => self.queued.push_back((args.into(), caller)),
                    // Dropping the sender tells the caller that the connection has closed.
                    Attempt::NotRun => drop(caller),
                }
                CallReply::Pending(reply)
            }
        }
    }

    #[inline]
    fn run(&mut self, args: Args) -> Attempt {
        let Connection { shared, id, output, .. } = self;
        let state_if_run = shared.try_with_engine(|engine| {
            let has_run = engine.execute(*id, args) != Execution::Postponed;
            has_run.then(|| take_output(engine, *id, output))
        });
        match state_if_run {
            Ok(Some(state)) => self.decode_output(state).map_or(Attempt::Blocked, Attempt::Answered),
            Ok(None) => Attempt::NotRun,
            // The engine has panicked, which stops the server. `Server::stop` reports the panic.
            Err(_panic) => {
                self.close();
                Attempt::NotRun
            }
        }
    }

    /// Decodes and empties `output`. It forwards the pushes, and returns the reply to the last command unless
    /// that command is blocked. A command that is answered only by pushes yields a null.
    #[inline]
    fn decode_output(&mut self, state: SessionState) -> Option<Frame> {
        let (mut output, mut reply) = (std::mem::take(&mut self.output), None);
        for frame in frames(&output) {
            match frame {
                Frame::Push { data, .. } => self.deliver_when_persisted(Delivery::Push(data)),
                frame => reply = Some(frame),
            }
        }
        output.clear();
        output.shrink_to(KEPT_OUTPUT_BYTES);
        self.output = output;
        reply.or((state == SessionState::Ready).then_some(Frame::Null))
    }

    /// The body of the connection's task. It ends once the handler has been told that the connection is
    /// closed, or the journal has failed.
    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        self.task_waker = None;
        if self.is_open {
            self.catch_up(cx.waker());
        }
        loop {
            match self.barrier.poll_release(cx) {
                Poll::Ready(Ok(Some(delivery))) => self.deliver(delivery),
                Poll::Ready(Err(_journal_failure)) => return Poll::Ready(()),
                // `None` means that the barrier is empty.
                Poll::Ready(Ok(None)) if !self.is_open => return Poll::Ready(()),
                Poll::Ready(Ok(None)) => {
                    self.task_waker = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    /// Forwards the pushes and any late reply that the engine has produced, and then runs the queued
    /// commands.
    fn catch_up(&mut self, waker: &Waker) {
        let state = self.shared.with_engine(|engine| {
            engine.wake_on_change(self.id, waker);
            take_output(engine, self.id, &mut self.output)
        });
        if let Some(frame) = self.decode_output(state)
            && let Some(caller) = self.blocked.take()
        {
            self.deliver_when_persisted(Delivery::Reply(frame, caller));
        }
        if matches!(state, SessionState::Closing | SessionState::Aborted) {
            return self.close();
        }
        while self.blocked.is_none()
            && let Some((args, caller)) = self.queued.pop_front()
        {
            let attempt = self.run(Args(&args.borrow()));
            match attempt {
                Attempt::Answered(frame) => self.deliver_when_persisted(Delivery::Reply(frame, caller)),
                Attempt::Blocked => self.blocked = Some(caller),
                Attempt::NotRun if self.is_open => return self.queued.push_front((args, caller)),
                Attempt::NotRun => {}
            }
        }
    }

    /// Delivers at once, or through the barrier if there is a journal.
    fn deliver_when_persisted(&mut self, delivery: Delivery) {
        if self.barrier.is_active() {
            self.barrier.hold(delivery);
            self.wake_task();
        } else {
            self.deliver(delivery);
        }
    }

    fn deliver(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Reply(frame, caller) => drop(caller.send(frame)),
            Delivery::Push(message) => {
                if let Some(handler) = &self.handler {
                    handler.push(message);
                }
            }
            Delivery::Closed => self.handler.take().into_iter().for_each(|handler| handler.closed()),
        }
    }

    fn wake_task(&mut self) {
        self.task_waker.take().into_iter().for_each(Waker::wake);
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.is_open) {
            // This runs in destructors, which must not panic. If the engine panics here, `Server::stop`
            // reports that.
            let _ = self.shared.try_with_engine(|engine| engine.close(self.id));
            (self.blocked, self.queued) = Default::default();
            self.deliver_when_persisted(Delivery::Closed);
            self.wake_task();
        }
    }
}

/// Moves the session's output into `output`, and returns the session's state.
#[inline]
fn take_output(engine: &mut Engine, id: SessionId, output: &mut Vec<u8>) -> SessionState {
    engine.take_output(id, output);
    engine.status(id).state
}
