//! The client in a program with no runtime.

use std::thread;
use std::time::Duration;

use leasehold::{Client, Lease, Redlock, Server, Wait};

use super::behaviour::site::{BRISK, SHORT, assert_busy, assert_lost};
use super::number;

#[test]
fn the_watchdog_runs_while_the_caller_works() {
    let server = Server::builder().start().unwrap();
    let lock = Client::connect_blocking(server.url()).unwrap().lock("a").lease(Lease::renewed(BRISK));
    let outcome = lock.run_blocking(Wait::NONE, |held| {
        // Blocks this thread for longer than the lease, without driving the holder's client.
        assert_busy(server.client().lock("a").acquire_blocking(Wait::up_to(BRISK + SHORT)));
        held.check()
    });
    assert_eq!(outcome, Ok(Ok(())));
    assert_eq!(lock.is_locked_blocking(), Ok(false));
}

#[test]
fn work_that_outlasts_its_lease_is_reported() {
    let server = Server::builder().manual_clock().start().unwrap();
    let lock = server.client().lock("a").lease(Lease::fixed(SHORT));
    assert_lost(lock.run_blocking(Wait::NONE, |_| server.advance(SHORT)));
}

#[test]
fn threads_take_turns() {
    let server = Server::builder().start().unwrap();
    let clients = [server.client(), Client::connect_blocking(server.url()).unwrap()];
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(4) {
            scope.spawn(|| {
                for _ in 0..50 {
                    let guard = client.lock("a").acquire_blocking(Wait::FOREVER).unwrap();
                    assert_eq!((number(&server, "INCR inside"), number(&server, "DECR inside")), (1, 0));
                    guard.release_blocking().unwrap();
                }
            });
        }
    });
}

#[test]
fn a_program_that_panics_leaves_its_lock_free() {
    let server = Server::builder().start().unwrap();
    let url = server.url();
    let program = thread::spawn(move || {
        let client = Client::connect_blocking(url).unwrap();
        let _guard = client.lock("a").acquire_blocking(Wait::NONE).unwrap();
        std::panic::resume_unwind(Box::new("the work failed"));
    });
    assert_eq!(program.join().unwrap_err().downcast_ref(), Some(&"the work failed"));
    assert_eq!(number(&server, "EXISTS a"), 0);
}

#[test]
fn every_kind_has_its_blocking_calls() {
    let servers = [(); 3].map(|()| Server::builder().start().unwrap());
    let redlock = Redlock::connect_blocking(servers.iter().map(Server::url)).unwrap().lock("red");
    let guard = redlock.acquire_blocking(Wait::NONE).unwrap();
    guard.extend_blocking(Duration::from_secs(60)).unwrap();
    assert_eq!(redlock.info_blocking().unwrap().unwrap().holders, [guard.owner()]);

    let client = servers[0].client();
    let reader = client.write_lock("a").acquire_blocking(Wait::NONE).unwrap().downgrade_blocking().unwrap();
    assert_eq!(client.read_lock("a").force_release_blocking(), Ok(true));
    assert_lost(reader.release_blocking());

    let (semaphore, latch) = (client.semaphore("b"), client.latch("c"));
    assert_eq!((semaphore.init_blocking(1), semaphore.add_blocking(1)), (Ok(true), Ok(2)));
    semaphore.acquire_blocking(2, Wait::NONE).unwrap().release_blocking().unwrap();
    assert_eq!((latch.init_blocking(1), latch.count_down_blocking()), (Ok(true), Ok(0)));
    assert_eq!(latch.wait_blocking(Wait::NONE), Ok(()));
}
