//! Rust and another language on the same keys: each side holds while the other contends.
//!
//! Most tests run on leasehold, on Redis and on a Redis Cluster. Leases are long, including those that
//! Redisson's watchdog renews, so a Java waiter gets the lock in time only if Rust's release wakes it.

mod counters;
mod locks;
mod queue;
mod redis_py;

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Debug;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use leasehold::{Client, Server};
use redis::Value;

use crate::real::RealServer;
use crate::redisson::Redisson;
use crate::support::{LONG, call, eventually, options};

/// A Rust waiter that gets no message waits longer than this before it tries again.
const BEFORE_ANY_POLL: Duration = Duration::from_millis(450);

#[derive(Clone, Copy, PartialEq)]
enum Topology {
    Leasehold,
    Redis,
    Cluster,
}

/// A deployment with a Rust client and a Java client.
struct Site {
    topology: Topology,
    urls: Vec<String>,
    rust: Client,
    java: Redisson,
    _servers: Box<dyn Any + Sync>,
}

impl Site {
    fn start(topology: Topology) -> Site {
        let real = |nodes: Vec<RealServer>| -> (Vec<_>, Box<dyn Any + Sync>) {
            (nodes.iter().map(RealServer::url).collect(), Box::new(nodes))
        };
        let (urls, _servers) = match topology {
            Topology::Leasehold => {
                let server = Server::builder().start().unwrap();
                (vec![server.url()], Box::new(server) as _)
            }
            Topology::Redis => real(vec![RealServer::redis()]),
            Topology::Cluster => real(crate::cluster::start().into()),
        };
        let rust = options().connect_blocking(&urls[0]).unwrap();
        Site { topology, rust, java: connect_java(topology, &urls[0], LONG), urls, _servers }
    }

    /// Starts a Rust call that must wait for `name`, and returns once the server shows the new waiter.
    fn waiting<T: Debug + Send + 'static>(
        &self,
        name: &str,
        wait: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let before = self.waiters(name);
        let waiter = thread::spawn(wait);
        eventually("Rust waits", || waiter.is_finished() || self.waiters(name) > before);
        assert!(!waiter.is_finished(), "Rust did not wait: {:?}", waiter.join());
        waiter
    }

    /// Counts the subscribed channels that contain `name`, plus the waiters in the native lock's queue.
    fn waiters(&self, name: &str) -> usize {
        let channels = |url, list| call::<Vec<String>>(url, &format!("PUBSUB {list} *{name}*")).len();
        let subscribed =
            self.urls.iter().map(|url| channels(url, "CHANNELS") + channels(url, "SHARDCHANNELS"));
        subscribed.sum::<usize>() + self.queued(name).unwrap_or(0)
    }

    fn queued(&self, name: &str) -> Option<usize> {
        let command = (self.topology == Topology::Leasehold).then(|| format!("LOCK.INFO {name}"))?;
        let mut info = call::<Option<HashMap<String, Value>>>(&self.urls[0], &command)?;
        Some(redis::from_redis_value(info.remove("waiters").unwrap()).unwrap())
    }

    /// Shows that `release`, in Java, wakes Rust's `wait` on a name that Java has taken with `hold`.
    ///
    /// A Rust waiter also polls, so only a hand-over within [`BEFORE_ANY_POLL`] proves a wake-up. A busy
    /// machine can make any one hand-over slow, so this repeats until one is fast enough.
    fn assert_java_wakes_rust<H, T: Debug + Send + 'static>(
        &self,
        hold: impl Fn(&str) -> H,
        wait: impl Fn(&Client, &str) -> T + Clone + Send + 'static,
        release: impl Fn(&str, H),
    ) {
        eventually("a release wakes Rust", || {
            let name = format!("wake:{:016x}", fastrand::u64(..));
            let held = hold(&name);
            let start = Instant::now();
            let (client, wait, key) = (self.rust.clone(), wait.clone(), name.clone());
            let waiter = self.waiting(&name, move || wait(&client, &key));
            // A waiter tries once more after it has subscribed.
            thread::sleep(Duration::from_millis(50));
            release(&name, held);
            waiter.join().unwrap();
            start.elapsed() < BEFORE_ANY_POLL
        });
    }
}

fn connect_java(topology: Topology, url: &str, watchdog: Duration) -> Redisson {
    match topology {
        Topology::Cluster => Redisson::cluster(url, watchdog),
        _ => Redisson::with_watchdog(&[url], watchdog),
    }
}

/// Takes `[name = Topology, ...];` and a list of functions. Makes a test, `function::name`, of each function
/// on each topology.
macro_rules! test_on {
    ($topologies:tt; $($module:ident::$test:ident,)+) => {$(
        mod $test {
            test_on!(@each $topologies $module::$test);
        }
    )+};
    (@each [$($name:ident = $topology:ident),+] $module:ident::$test:ident) => {$(
        #[test]
        fn $name() {
            super::$module::$test(&super::Site::start(super::Topology::$topology));
        }
    )+};
}

test_on! { [leasehold = Leasehold, redis = Redis, cluster = Cluster];
    locks::each_kind_held_in_rust_keeps_java_out_and_wakes_it,
    locks::each_kind_held_in_java_keeps_rust_out_and_wakes_it,
    locks::each_sides_renewals_keep_the_other_out,
    locks::contenders_never_overlap_and_share_one_rising_token_sequence,
    locks::a_forced_release_crosses_in_both_directions,
    locks::a_fair_lock_serves_both_sides_in_order_of_arrival,
    locks::a_dead_rust_waiter_does_not_jam_a_fair_lock,
    locks::readers_share_and_neither_sides_release_evicts_the_other,
    locks::a_downgrade_in_rust_admits_java_readers_and_no_writer,
    locks::multi_locks_exclude_each_other,
    counters::a_semaphore_is_shared,
    counters::leased_permits_are_shared,
    counters::an_expired_permit_goes_to_the_other_side,
    counters::a_latch_is_shared,
}

test_on! { [leasehold = Leasehold];
    queue::java_waiters_are_woken_when_the_lock_is_deleted,
    queue::busy_native_waiters_starve_neither_a_java_lock_nor_a_spin_lock,
}

test_on! { [leasehold = Leasehold, redis = Redis];
    redis_py::the_token_lock_is_shared_with_redis_py,
}
