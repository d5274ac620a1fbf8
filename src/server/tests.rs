//! Tests of what a panic does to a server. No request is known to cause a panic, so these tests install a
//! `Recorder`, the store's hook for the journal, that panics on purpose.

use std::time::Duration;

use super::{Server, block_on};
use crate::clock::Now;
use crate::engine::store::{Effect, Recorder};
use crate::{Frame, JournalError};

/// Passes effects and commits on to the journal's recorder, if any, but panics when the key `bug` changes.
struct PanickingRecorder(Option<Box<dyn Recorder>>);

impl Recorder for PanickingRecorder {
    fn record(&mut self, db: usize, key: &[u8], effect: Effect) {
        assert!(key != b"bug", "a planted bug");
        if let Some(recorder) = &mut self.0 {
            recorder.record(db, key, effect);
        }
    }

    fn uncommitted_bytes(&self) -> usize {
        0
    }

    fn require_sync(&mut self) {}

    fn commit(&mut self, now: Now) {
        self.0.iter_mut().for_each(|recorder| recorder.commit(now));
    }
}

fn install_panicking_recorder(server: &Server) {
    server.shared.with_engine(|engine| {
        let recorder = &mut engine.store_mut().recorder;
        *recorder = Some(Box::new(PanickingRecorder(recorder.take())));
    });
}

#[track_caller]
fn assert_stops_and_reports(server: Server) {
    block_on(server.stopped());
    assert!(matches!(server.call(["PING"]), Frame::SimpleError { .. }));
    assert!(matches!(server.stop(), Err(JournalError::Panicked { message }) if message == "a planted bug"));
}

#[test]
fn a_panic_halfway_through_a_command_stops_the_server_and_journals_none_of_it() {
    // Each command writes the key `half`, and then panics as it writes `bug`. The key `whole` is written by
    // an earlier command that completes.
    let script = "redis.call('set', 'half', 1) redis.call('set', 'bug', 1)";
    for command in [&["MSET", "half", "1", "bug", "1"][..], &["EVAL", script, "0"]] {
        let dir = tempfile::tempdir().unwrap();
        let server = Server::builder().dir(dir.path()).start().unwrap();
        let bystander = server.connection();
        bystander.call(["SET", "whole", "1"]);
        install_panicking_recorder(&server);
        assert!(matches!(server.call(command), Frame::SimpleError { .. }));
        assert!(matches!(bystander.call(["GET", "half"]), Frame::SimpleError { .. }));
        assert_stops_and_reports(server);

        let server = Server::builder().dir(dir.path()).start().unwrap();
        assert_eq!(server.call(["GET", "half"]), Frame::Null);
        assert_ne!(server.call(["GET", "whole"]), Frame::Null);
    }
}

#[test]
fn a_panic_in_a_tcp_request_closes_the_socket_unanswered_even_with_no_journal() {
    use std::io::{Read, Write};

    let server = Server::builder().start().unwrap();
    install_panicking_recorder(&server);
    let mut socket = std::net::TcpStream::connect(server.addr()).unwrap();
    socket.write_all(b"MSET half 1 bug 1\r\n").unwrap();
    let has_reply = matches!(socket.read(&mut [0]), Ok(1));
    assert!(!has_reply);
    assert_stops_and_reports(server);
}

#[test]
fn a_panic_in_a_timer_stops_the_server() {
    let server = Server::builder().manual_clock().start().unwrap();
    server.call(["SET", "bug", "1", "PX", "10"]);
    install_panicking_recorder(&server);
    server.advance(Duration::from_secs(1));
    assert_stops_and_reports(server);
}

#[test]
fn a_panic_in_an_essential_task_stops_the_server() {
    let server = Server::builder().start().unwrap();
    server.shared.runtime.spawn(server.shared.clone().run_essential(async { panic!("a planted bug") }));
    assert_stops_and_reports(server);
}
