//! The state that a server's tasks and handles share, above all the engine and the mutex around it.
//!
//! An [`Alarm`] says when the engine's next timer is due. It has two deadlines: `clock_ms` on the server's
//! clock, which a test can freeze or advance, and `real_ms` in real time. The timer task sleeps until the
//! alarm, and any access to the engine that creates an earlier timer wakes that task.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use super::admission::Admission;
use super::history::HistoryWriter;
use crate::clock::Clock;
use crate::engine::{Alarm, Engine};
use crate::journal::{Journal, JournalError};

pub(super) struct Shared {
    state: Mutex<State>,
    pub clock: Clock,
    /// Decides whether to accept each new connection, and tracks the open connections.
    pub admission: Admission,
    /// The runtime of the server's thread.
    pub runtime: Handle,
    pub journal: Option<Arc<Journal>>,
    /// Writes incidents, such as expired leases, to the log and the data directory.
    pub history: Option<Mutex<HistoryWriter>>,
    /// Wakes the timer task, [`run_timers`](Self::run_timers), when a new timer is due before the time at
    /// which that task planned to wake.
    pub earlier_alarm: Notify,
    /// Notified whenever the server's thread runs out of work.
    pub idle: Arc<Notify>,
    /// Held while a test advances the clock, so that advances happen one at a time.
    pub advancing: tokio::sync::Mutex<()>,
    /// The tasks that accept connections, one for each TCP address. Aborting one closes its socket.
    pub accepting: Mutex<Vec<JoinHandle<()>>>,
    /// Becomes true when the server is told to stop.
    stopping: watch::Sender<bool>,
}

struct State {
    engine: Engine,
    /// The alarm that [`Shared::run_timers`] sleeps until.
    current_alarm: Alarm,
    /// The first panic, converted to the error that `Server::stop` returns.
    panic: Option<JournalError>,
}

impl Shared {
    pub fn new(
        engine: Engine,
        journal: Option<Journal>,
        history: Option<HistoryWriter>,
        clock: Clock,
        admission: Admission,
        runtime: Handle,
        idle: Arc<Notify>,
    ) -> Shared {
        Shared {
            state: Mutex::new(State { engine, current_alarm: Alarm::NEVER, panic: None }),
            clock,
            admission,
            runtime,
            journal: journal.map(Arc::new),
            history: history.map(Mutex::new),
            earlier_alarm: Notify::new(),
            idle,
            advancing: tokio::sync::Mutex::new(()),
            accepting: Mutex::default(),
            stopping: watch::Sender::new(false),
        }
    }

    /// Locks the engine, gives it the current time, runs `work`, and hands the changes to the journal. The
    /// time is read under the mutex, so the engine never sees time go backwards. A panic stops the server,
    /// and is raised again in the caller.
    #[inline]
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.try_with_engine(work).unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Like [`with_engine`](Self::with_engine), but returns a panic instead of raising it again.
    #[inline]
    pub fn try_with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> std::thread::Result<T> {
        let state = &mut *self.state.lock();
        let result = self.run_catching_panic(state, work);
        let alarm = state.engine.alarm();
        if alarm.clock_ms < state.current_alarm.clock_ms || alarm.real_ms < state.current_alarm.real_ms {
            state.current_alarm = alarm;
            self.earlier_alarm.notify_one();
        }
        if state.engine.is_shutdown_requested() {
            self.stop();
        }
        result
    }

    /// Gives read-only access to the engine, without updating its time or firing timers.
    pub fn read_engine<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&self.state.lock().engine)
    }

    /// Fires the timers that are due, and returns the next alarm.
    pub fn fire_due_timers(&self) -> Alarm {
        let state = &mut *self.state.lock();
        // No work is passed, because `run_catching_panic` gives the engine the time, which fires the timers.
        // If a timer panics, the server stops and `Server::stop` reports the panic.
        let _ = self.run_catching_panic(state, |_| {});
        state.current_alarm = state.engine.alarm();
        state.current_alarm
    }

    #[inline]
    fn run_catching_panic<T>(
        &self,
        state: &mut State,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> std::thread::Result<T> {
        let result = catch_unwind(AssertUnwindSafe(|| {
            state.engine.tick(self.clock.read());
            let result = work(&mut state.engine);
            state.engine.commit();
            result
        }));
        result.inspect_err(|panic| self.halt(state, &**panic))
    }

    /// Runs a task that the server cannot do without, and stops the server if it panics.
    pub async fn run_essential(self: Arc<Shared>, task: impl Future<Output = ()>) {
        let mut task = std::pin::pin!(task);
        poll_fn(|cx| {
            catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(cx))).unwrap_or_else(|panic| {
                self.halt(&mut self.state.lock(), &*panic);
                Poll::Ready(())
            })
        })
        .await;
    }

    /// Stops the server after a panic, which may have left a command half done. This runs before the engine's
    /// mutex is unlocked, so that no client sees the half-done change and the journal never records it.
    #[cold]
    fn halt(&self, state: &mut State, panic: &(dyn Any + Send)) {
        if let Some(journal) = &self.journal {
            journal.fail(JournalError::from_panic(panic));
        }
        state.engine.halt();
        state.panic.get_or_insert_with(|| JournalError::from_panic(panic));
        self.stop();
    }

    pub fn take_panic(&self) -> Option<JournalError> {
        self.state.lock().panic.take()
    }

    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// Completes once the server has been told to stop.
    pub async fn stopping(&self) {
        drop(self.stopping.subscribe().wait_for(|&stopping| stopping).await);
    }
}
