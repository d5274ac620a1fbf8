//! The client for programs without async. Each `_blocking` method runs the async method of the same name, and
//! waits for its result.
//!
//! One background thread, started on first use and shared by the process, drives the connections of these
//! clients and renews their leases while the caller works.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

use super::client::Client;
use super::counters::{Latch, LeasedSemaphore, Permits, Semaphore};
use super::guard::Guard;
use super::listing::HeldLock;
use super::lock::{Lock, LockInfo};
use super::markers::Writer;
use super::redlock::Redlock;
use crate::client::base::{ClientOptions, Error, Wait};
use crate::client::holding::ClientState;

/// How long dropping a blocking client waits for releases that are still under way.
const FLUSH_ON_DROP_TIMEOUT: Duration = Duration::from_secs(1);

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().expect("cannot start a runtime");
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("leasehold-client".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).expect("cannot start a thread");
    handle
});

/// Waits, when it is dropped, for the releases that are still under way. Otherwise a program that exits right
/// after dropping its guards would leave its locks held.
struct FlushOnDrop(Arc<ClientState>);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        // Blocking inside an async runtime would panic.
        if Handle::try_current().is_err() {
            RUNTIME.block_on(self.0.context.with_timeout(FLUSH_ON_DROP_TIMEOUT, self.0.backend.flush()));
        }
    }
}

impl Client {
    fn with_flush_on_drop(self) -> Client {
        Client { _flush_on_drop: Some(Arc::new(FlushOnDrop(self.state.clone()))), ..self }
    }
}

/// Defines methods that each block on an async method, written as `fn blocking_name = async_name(...)`.
macro_rules! blocking_methods {
    ($type:ident: $(fn $name:ident = $async_name:ident($($arg:ident: $arg_type:ty),*) -> $output:ty;)+) => {$(
        #[doc = concat!(
            "[`", stringify!($async_name), "`](", stringify!($type), "::", stringify!($async_name), "), blocking."
        )]
        /// Panics if called from async code.
        pub fn $name(&self, $($arg: $arg_type),*) -> $output {
            RUNTIME.block_on(self.$async_name($($arg),*))
        }
    )+};
}

impl ClientOptions {
    /// As [`Client::connect_blocking`], with these settings.
    pub fn connect_blocking(self, url: impl AsRef<str>) -> Result<Client, Error> {
        RUNTIME.block_on(self.connect(url)).map(Client::with_flush_on_drop)
    }

    /// As [`Redlock::connect_blocking`], with these settings.
    pub fn connect_redlock_blocking(
        self,
        urls: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Redlock, Error> {
        Ok(Redlock(RUNTIME.block_on(self.connect_redlock(urls))?.0.with_flush_on_drop()))
    }
}

impl Client {
    /// [`connect`](Client::connect) for programs without async. Panics if called from async code.
    ///
    /// A background thread renews this client's leases. Dropping its last clone waits up to a second
    /// for the releases of dropped guards.
    ///
    /// ```no_run
    /// # use leasehold::{Client, Wait};
    /// let client = Client::connect_blocking("redis://127.0.0.1")?;
    /// let guard = client.lock("migrations").acquire_blocking(Wait::FOREVER)?;
    /// guard.release_blocking()?;
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn connect_blocking(url: impl AsRef<str>) -> Result<Client, Error> {
        ClientOptions::new().connect_blocking(url)
    }

    blocking_methods! { Client:
        fn flush_blocking = flush() -> ();
        fn locks_blocking = locks(pattern: &str) -> Result<Vec<HeldLock>, Error>;
    }
}

impl Redlock {
    /// [`connect`](Redlock::connect) for programs without async. See [`Client::connect_blocking`].
    pub fn connect_blocking(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Redlock, Error> {
        ClientOptions::new().connect_redlock_blocking(urls)
    }
}

impl<K> Lock<K> {
    blocking_methods! { Lock:
        fn acquire_blocking = acquire(wait: Wait) -> Result<Guard<K>, Error>;
        fn info_blocking = info() -> Result<Option<LockInfo>, Error>;
        fn is_locked_blocking = is_locked() -> Result<bool, Error>;
        fn force_release_blocking = force_release() -> Result<bool, Error>;
    }

    /// [`run`](Lock::run), blocking. Panics if called from async code.
    ///
    /// Nothing can interrupt `work`, so it should call [`Guard::check`] between its steps.
    pub fn run_blocking<T>(&self, wait: Wait, work: impl FnOnce(&Guard<K>) -> T) -> Result<T, Error> {
        let guard = self.acquire_blocking(wait)?;
        let output = work(&guard);
        RUNTIME.block_on(guard.release_after_work()).map(|()| output)
    }
}

impl<K> Guard<K> {
    blocking_methods! { Guard:
        fn extend_blocking = extend(term: Duration) -> Result<(), Error>;
        fn lost_blocking = lost() -> Error;
    }

    /// [`release`](Guard::release), blocking. Panics if called from async code.
    pub fn release_blocking(self) -> Result<(), Error> {
        RUNTIME.block_on(self.release())
    }
}

impl Guard<Writer> {
    /// [`downgrade`](Guard::downgrade), blocking. Panics if called from async code.
    pub fn downgrade_blocking(self) -> Result<Guard, Error> {
        RUNTIME.block_on(self.downgrade())
    }
}

impl LeasedSemaphore {
    blocking_methods! { LeasedSemaphore:
        fn init_blocking = init(permits: u32) -> Result<bool, Error>;
        fn add_blocking = add(permits: i32) -> Result<i64, Error>;
        fn available_blocking = available() -> Result<i64, Error>;
    }
}

impl Semaphore {
    blocking_methods! { Semaphore:
        fn init_blocking = init(permits: u32) -> Result<bool, Error>;
        fn add_blocking = add(permits: i32) -> Result<i64, Error>;
        fn available_blocking = available() -> Result<i64, Error>;
        fn acquire_blocking = acquire(count: u32, wait: Wait) -> Result<Permits, Error>;
    }
}

impl Permits {
    /// [`release`](Permits::release), blocking. Panics if called from async code.
    pub fn release_blocking(self) -> Result<(), Error> {
        RUNTIME.block_on(self.release())
    }
}

impl Latch {
    blocking_methods! { Latch:
        fn init_blocking = init(count: u32) -> Result<bool, Error>;
        fn count_down_blocking = count_down() -> Result<u64, Error>;
        fn count_blocking = count() -> Result<u64, Error>;
        fn wait_blocking = wait(wait: Wait) -> Result<(), Error>;
    }
}
