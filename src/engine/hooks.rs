//! Hooks: the two ways in which other modules plug into an engine.
//!
//! An [`Observer`] is told what happens and can change nothing. An engine may have several, such as the
//! tracker that records a test's lock history. An [`Interceptor`] can fail, delay or drop each request,
//! connection and message, which is how a test server injects faults. An engine has at most one. With no
//! hooks installed, each place that would call a hook costs one branch.

use std::any::Any;

use super::blocking::Wait;
use super::commands::{Command, flag};
use super::store::KeyChange;
use super::{DbKey, Engine, Execution, Session, SessionId};
use crate::resp::{Args, Error};

pub(crate) trait Observer: Any + Send {
    fn observe(&mut self, engine: &Engine, signal: Signal);
}

/// An interceptor also gets each [`Signal`], after the observers. While it decides about a request or
/// message, it may read the observers' state.
pub(crate) trait Interceptor: Observer {
    /// Decides what happens to a request, before the request runs.
    fn intercept(&mut self, engine: &Engine, request: Request) -> Verdict;

    /// Whether the message is to be delivered. If not, it is silently dropped.
    fn delivers(&mut self, engine: &Engine, message: Message) -> bool;

    fn accepts_connections(&self) -> bool;
}

/// A request that a client has sent.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub session: &'a Session,
    /// `None` if there is no such command.
    pub command: Option<&'static Command>,
    pub args: Args<'a>,
}

/// An interceptor's decision about a request.
pub(crate) enum Verdict {
    Run,
    /// Answer with this error, and do not run the request.
    Fail(Error),
    /// Postpone the request by this many milliseconds, and then ask the interceptor again.
    Delay(u64),
    /// Close the connection, and do not run the request.
    Disconnect,
    /// Run the request, and close the connection without sending the reply.
    RunUnanswered,
    /// Call this function, which may run requests of other sessions, and then ask the interceptor again.
    CallFirst(fn(&mut Engine)),
}

/// A push that is about to be sent.
#[derive(Clone, Copy)]
pub(crate) enum Message<'a> {
    /// A pub/sub message.
    Published { channel: &'a [u8], subscribers: usize },
    /// A push about the lock `key`, for a client that sent `LOCK.ACQUIRE` with `NOTIFY`.
    Notified { key: &'a [u8], to: SessionId },
}

/// An event in the engine, as an [`Observer`] is told of it.
#[derive(Clone, Copy)]
pub(crate) enum Signal<'a> {
    /// A request is about to run, or to be queued in a transaction.
    Received(Request<'a>),
    /// The interceptor has interfered with a request. `still_runs` is true if the request still runs, now or
    /// after a delay, and false if it is rejected or its connection is closed.
    Interfered {
        request: Request<'a>,
        still_runs: bool,
    },
    /// A command is about to run, either as a request or inside a transaction or script.
    Calling(&'static Command, Args<'a>),
    /// A script called a command that does not exist.
    UnknownCommand(Args<'a>),
    /// A key has changed.
    Changed(KeyChange<'a>),
    /// A message is being delivered to a channel's subscribers.
    Published {
        channel: &'a [u8],
    },
    /// The engine has finished running a request, firing a timer or serving a waiter. If a waiter can now be
    /// served, that happens next.
    OperationEnded,
    /// The engine has served all the waiters that it could after the last request or timer.
    WaitersServed,
    /// An owner has stopped waiting in `LOCK.ACQUIRE`, whether or not it got the lock.
    Dequeued {
        lock: &'a DbKey,
        owner: &'a [u8],
    },
    Unsubscribed {
        channel: &'a [u8],
        session: SessionId,
    },
    /// All keys of a database were removed or replaced at once, with no `Changed` signal for each.
    Flushed {
        db: usize,
    },
    /// A session has ended.
    Closed(SessionId),
}

/// The installed hooks. A hook is moved out while it runs, so that it can borrow the rest of the engine.
#[derive(Default)]
pub(super) struct Hooks {
    interceptor: Option<Box<dyn Interceptor>>,
    observers: Vec<Box<dyn Observer>>,
}

impl Hooks {
    #[inline]
    pub fn are_installed(&self) -> bool {
        self.interceptor.is_some() || !self.observers.is_empty()
    }

    pub fn accepts_connections(&self) -> bool {
        self.interceptor.as_ref().is_none_or(|interceptor| interceptor.accepts_connections())
    }
}

/// Installing hooks, and accessing the installed hooks.
impl Engine {
    pub fn set_interceptor(&mut self, interceptor: impl Interceptor) {
        self.hooks.interceptor = Some(Box::new(interceptor));
    }

    pub fn add_observer(&mut self, observer: impl Observer) {
        self.hooks.observers.push(Box::new(observer));
    }

    /// Calls `work` with the interceptor. Panics if the interceptor is not a `T`.
    pub fn with_interceptor<T: Interceptor, R>(&mut self, work: impl FnOnce(&mut T, &Engine) -> R) -> R {
        let result = self.ask_interceptor(|interceptor, engine| {
            (interceptor as &mut dyn Any).downcast_mut().map(|interceptor| work(interceptor, engine))
        });
        result.flatten().expect("only those who installed an interceptor ask for it")
    }

    /// The observer of type `T`. Panics if there is none, or if an observer calls this.
    pub fn observer<T: Observer>(&self) -> &T {
        let mut observers = self.hooks.observers.iter();
        let observer = observers.find_map(|observer| (&**observer as &dyn Any).downcast_ref());
        observer.expect("only those who installed an observer ask for it")
    }

    /// Calls `work` with the observer of type `T`. Panics if there is none.
    pub fn with_observer<T: Observer, R>(&mut self, work: impl FnOnce(&mut T, &Engine) -> R) -> R {
        let mut observers = std::mem::take(&mut self.hooks.observers);
        let observer =
            observers.iter_mut().find_map(|observer| (&mut **observer as &mut dyn Any).downcast_mut());
        let result = work(observer.expect("only those who installed an observer ask for it"), self);
        self.hooks.observers = observers;
        result
    }
}

/// The places from which the engine calls its hooks.
impl Engine {
    #[inline]
    pub(super) fn signal(&mut self, signal: Signal) {
        if self.hooks.are_installed() {
            self.for_each_hook(|hook, engine| hook.observe(engine, signal));
        }
    }

    /// Whether the interceptor decides to drop this message.
    #[inline]
    pub(super) fn interceptor_drops(&mut self, message: Message) -> bool {
        self.hooks.interceptor.is_some()
            && self.ask_interceptor(|interceptor, engine| interceptor.delivers(engine, message))
                == Some(false)
    }

    #[inline(never)]
    fn for_each_hook(&mut self, visit: impl Fn(&mut dyn Observer, &Engine)) {
        let mut observers = std::mem::take(&mut self.hooks.observers);
        observers.iter_mut().for_each(|observer| visit(&mut **observer, self));
        self.hooks.observers = observers;
        self.ask_interceptor(|interceptor, engine| visit(interceptor, engine));
    }

    #[inline(never)]
    fn ask_interceptor<T>(&mut self, ask: impl FnOnce(&mut dyn Interceptor, &Engine) -> T) -> Option<T> {
        let mut interceptor = self.hooks.interceptor.take()?;
        let answer = ask(&mut *interceptor, self);
        self.hooks.interceptor = Some(interceptor);
        Some(answer)
    }

    /// Runs a request as the interceptor decides, and tells the observers.
    #[inline(never)]
    pub(super) fn execute_with_hooks(&mut self, id: SessionId, args: Args) -> Execution {
        let command = self.commands.get(args);
        // `dispatch` postpones a request that `CLIENT PAUSE` holds back. The hooks see the request when it is
        // submitted again.
        if command.is_some_and(|command| self.is_paused_for(id, command)) {
            return self.dispatch(id, args);
        }
        let verdict = self.ask_interceptor(|interceptor, engine| {
            interceptor.intercept(engine, Request { session: &engine.sessions[id], command, args })
        });
        let verdict = verdict.unwrap_or(Verdict::Run);
        if !matches!(verdict, Verdict::Run | Verdict::CallFirst(_)) {
            let still_runs = matches!(verdict, Verdict::Delay(_) | Verdict::RunUnanswered);
            self.for_each_hook(|hook, engine| {
                let request = Request { session: &engine.sessions[id], command, args };
                hook.observe(engine, Signal::Interfered { request, still_runs });
            });
        }
        if matches!(verdict, Verdict::Run | Verdict::RunUnanswered) {
            self.for_each_hook(|hook, engine| {
                hook.observe(
                    engine,
                    Signal::Received(Request { session: &engine.sessions[id], command, args }),
                );
            });
        }
        match verdict {
            Verdict::Run => return self.dispatch(id, args),
            Verdict::Fail(error) => {
                // Like any other reply, this error is dropped under `CLIENT REPLY OFF` or `SKIP`.
                let ignores_reply_mode = false;
                let is_exec = command.is_some_and(|command| command.has(flag::RUNS_QUEUED));
                self.respond(id, ignores_reply_mode, |engine, _| {
                    if !is_exec {
                        return Err(engine.reject_in_transaction(args, error));
                    }
                    // A failed `EXEC` gets the interceptor's error unchanged, and not as an `EXECABORT`.
                    engine.discard_transaction(id);
                    Err(error)
                });
            }
            Verdict::Delay(ms) => {
                // `block` acts on the current session.
                self.current.session = id;
                self.block(Wait::Delay, Some(self.now.ms().saturating_add(ms)));
                return Execution::Postponed;
            }
            Verdict::CallFirst(work) => {
                work(self);
                return self.execute_with_hooks(id, args);
            }
            Verdict::Disconnect => self.end_session(id),
            Verdict::RunUnanswered => {
                let len_before_reply = self.sessions[id].out.bytes.len();
                self.dispatch(id, args);
                self.sessions[id].out.bytes.truncate(len_before_reply);
                self.end_session(id);
            }
        }
        self.propagate_changes();
        // `Slow` only tells the driver to read the clock again.
        Execution::Slow
    }
}
