//! The two ways to plug into an engine.
//!
//! An [`Observer`] is told what goes on and can change nothing. An engine may have several. An
//! [`Interceptor`] decides what becomes of each request, connection and message, and an engine has at most
//! one. With no hooks installed, each place that would call them costs one branch. The engine does not know
//! what its hooks are for.

use std::any::Any;

use super::blocking::Wait;
use super::commands::{Command, flag};
use super::store::KeyChange;
use super::{DbKey, Engine, Execution, Session, SessionId};
use crate::resp::{Args, Error};

pub(crate) trait Observer: Any + Send {
    fn observe(&mut self, engine: &Engine, signal: Signal);
}

/// An interceptor also gets each [`Signal`], after the observers. It may consult the observers while it
/// decides.
pub(crate) trait Interceptor: Observer {
    fn intercept(&mut self, engine: &Engine, request: Request) -> Verdict;

    fn delivers(&mut self, engine: &Engine, message: Message) -> bool;

    fn accepts_connections(&self) -> bool;
}

/// What a client has sent.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub session: &'a Session,
    /// `None` if there is no such command.
    pub command: Option<&'static Command>,
    pub args: Args<'a>,
}

/// What is to become of a request.
pub(crate) enum Verdict {
    Run,
    /// Answer with this error instead.
    Fail(Error),
    /// Ask again once the clock has moved on by this many milliseconds.
    Delay(u64),
    /// Close the connection instead.
    Disconnect,
    /// Run it, and close the connection without answering.
    RunUnanswered,
    /// Call this, which may run requests of other sessions, and then ask again.
    First(fn(&mut Engine)),
}

/// Something that is about to be sent to clients that have not just asked for it.
#[derive(Clone, Copy)]
pub(crate) enum Message<'a> {
    Published {
        channel: &'a [u8],
        subscribers: usize,
    },
    /// News of a lock, for a client that asked with `NOTIFY`.
    Notified {
        key: &'a [u8],
        to: SessionId,
    },
}

/// What an [`Observer`] is told.
#[derive(Clone, Copy)]
pub(crate) enum Signal<'a> {
    /// A request is about to run, or to be queued in a transaction.
    Received(Request<'a>),
    /// The interceptor has interfered with a request. `is_run` is true if the request still runs, now or
    /// after a delay, and false if it is rejected or its connection is closed.
    Disturbed {
        request: Request<'a>,
        is_run: bool,
    },
    /// A command is about to run: the request itself, or one of a transaction or script.
    Calling(&'static Command, Args<'a>),
    /// A script called a command that does not exist.
    Unknown(Args<'a>),
    Changed(KeyChange<'a>),
    /// A message is being delivered to a channel's subscribers.
    Published {
        channel: &'a [u8],
    },
    /// A request, timer or hand-over is complete, and the next waiter, if any, is about to be served.
    Settling,
    /// Every waiter that the last request or timer made ready has been served.
    Settled,
    /// An owner has left a native lock's queue, with the lock or without.
    Dequeued {
        lock: &'a DbKey,
        owner: &'a [u8],
    },
    Unsubscribed {
        channel: &'a [u8],
        session: SessionId,
    },
    Flushed {
        db: usize,
    },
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

    pub fn accept_connections(&self) -> bool {
        self.interceptor.as_ref().is_none_or(|interceptor| interceptor.accepts_connections())
    }
}

/// Installing hooks, and reaching them again.
impl Engine {
    pub fn set_interceptor(&mut self, interceptor: impl Interceptor) {
        self.hooks.interceptor = Some(Box::new(interceptor));
    }

    pub fn add_observer(&mut self, observer: impl Observer) {
        self.hooks.observers.push(Box::new(observer));
    }

    /// Lends out the interceptor, which must be a `T`.
    pub fn with_interceptor<T: Interceptor, R>(&mut self, work: impl FnOnce(&mut T, &Engine) -> R) -> R {
        let result = self.ask_interceptor(|interceptor, engine| {
            (interceptor as &mut dyn Any).downcast_mut().map(|interceptor| work(interceptor, engine))
        });
        result.flatten().expect("only those who installed an interceptor ask for it")
    }

    /// The observer that is a `T`, of which there must be one. An observer cannot ask for another.
    pub fn observer<T: Observer>(&self) -> &T {
        let mut observers = self.hooks.observers.iter();
        let observer = observers.find_map(|observer| (&**observer as &dyn Any).downcast_ref());
        observer.expect("only those who installed an observer ask for it")
    }

    /// Lends out the observer that is a `T`, of which there must be one.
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
            self.tell_hooks(|hook, engine| hook.observe(engine, signal));
        }
    }

    /// Whether the interceptor has this message dropped.
    #[inline]
    pub(super) fn interceptor_drops(&mut self, message: Message) -> bool {
        self.hooks.interceptor.is_some()
            && self.ask_interceptor(|interceptor, engine| interceptor.delivers(engine, message))
                == Some(false)
    }

    #[inline(never)]
    fn tell_hooks(&mut self, tell: impl Fn(&mut dyn Observer, &Engine)) {
        let mut observers = std::mem::take(&mut self.hooks.observers);
        observers.iter_mut().for_each(|observer| tell(&mut **observer, self));
        self.hooks.observers = observers;
        self.ask_interceptor(|interceptor, engine| tell(interceptor, engine));
    }

    #[inline(never)]
    fn ask_interceptor<T>(&mut self, ask: impl FnOnce(&mut dyn Interceptor, &Engine) -> T) -> Option<T> {
        let mut interceptor = self.hooks.interceptor.take()?;
        let answer = ask(&mut *interceptor, self);
        self.hooks.interceptor = Some(interceptor);
        Some(answer)
    }

    #[inline(never)]
    pub(super) fn execute_with_hooks(&mut self, id: SessionId, args: Args) -> Execution {
        let command = self.commands.get(args);
        if command.is_some_and(|command| self.is_paused_for(id, command)) {
            return self.dispatch(id, args);
        }
        let verdict = self.ask_interceptor(|interceptor, engine| {
            interceptor.intercept(engine, Request { session: &engine.sessions[id], command, args })
        });
        let verdict = verdict.unwrap_or(Verdict::Run);
        if !matches!(verdict, Verdict::Run | Verdict::First(_)) {
            let is_run = matches!(verdict, Verdict::Delay(_) | Verdict::RunUnanswered);
            self.tell_hooks(|hook, engine| {
                let request = Request { session: &engine.sessions[id], command, args };
                hook.observe(engine, Signal::Disturbed { request, is_run });
            });
        }
        if matches!(verdict, Verdict::Run | Verdict::RunUnanswered) {
            self.tell_hooks(|hook, engine| {
                hook.observe(
                    engine,
                    Signal::Received(Request { session: &engine.sessions[id], command, args }),
                );
            });
        }
        match verdict {
            Verdict::Run => return self.dispatch(id, args),
            Verdict::Fail(error) => self.respond(id, false, |engine, _| {
                if !command.is_some_and(|command| command.has(flag::RUNS_QUEUED)) {
                    return Err(engine.reject_in_transaction(args, error));
                }
                engine.discard_transaction(id);
                Err(error)
            }),
            Verdict::Delay(ms) => {
                self.current.session = id;
                self.block(Wait::Delay, Some(self.now.ms().saturating_add(ms)));
                return Execution::Postponed;
            }
            Verdict::First(work) => {
                work(self);
                return self.execute_with_hooks(id, args);
            }
            Verdict::Disconnect => self.end_session(id),
            Verdict::RunUnanswered => {
                let answered = self.sessions[id].out.bytes.len();
                self.dispatch(id, args);
                self.sessions[id].out.bytes.truncate(answered);
                self.end_session(id);
            }
        }
        self.propagate_changes();
        Execution::Slow
    }
}
