//! How connections behave when clients pipeline, stall or leave.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use leasehold::Server;

use super::{PATIENCE, Talk, frozen};

fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.addr()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn read_to_end(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_client_may_send_a_huge_pipeline_before_it_reads_anything() {
    let server = frozen();
    let (mut stream, value) = (connect(&server), "v".repeat(10_000));
    let request = format!("*2\r\n$4\r\nECHO\r\n$10000\r\n{value}\r\n");
    stream.write_all(request.repeat(6000).as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(read_to_end(stream) == format!("$10000\r\n{value}\r\n").repeat(6000).as_bytes());
}

#[test]
fn a_protocol_error_answers_what_came_before_and_closes_only_that_connection() {
    let server = frozen();
    let [mut bad, mut good] = [(); 2].map(|()| connect(&server));
    bad.write_all(b"PING\r\n*1\r\n*1\r\nSET after x\r\n").unwrap();
    assert_eq!(read_to_end(bad), b"+PONG\r\n-ERR Protocol error: expected '$', got '*'\r\n");
    good.write_all(b"DBSIZE\nQUIT\n").unwrap();
    assert_eq!(read_to_end(good), b":0\r\n+OK\r\n");
}

#[test]
fn a_waiter_that_hangs_up_is_not_granted_the_lock() {
    let server = frozen();
    let (talk, mut waiter) = (Talk::to(&server), connect(&server));
    talk.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK");
    waiter.write_all(b"LOCK.ACQUIRE door bob LEASE 1000 WAIT FOREVER\r\nSET after x\r\n").unwrap();
    waiter.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_to_end(waiter), b"");
    talk.expect("LOCK.RELEASE door ann", "1").expect("DBSIZE", "0");
}

#[test]
fn notify_is_refused_where_pushes_cannot_be_told_from_replies() {
    let server = frozen();
    let mut stream = connect(&server);
    stream.write_all(b"LOCK.ACQUIRE door ann LEASE 9 NOTIFY\r\nQUIT\r\n").unwrap();
    assert_eq!(read_to_end(stream), b"-ERR NOTIFY needs RESP3: send HELLO 3 first\r\n+OK\r\n");
}

#[test]
fn a_connection_that_goes_back_to_resp2_leaves_its_queues_and_gets_no_pushes() {
    let server = frozen();
    let mut stream = connect(&server);
    let waits = "LOCK.ACQUIRE door ann LEASE 9 NOTIFY\nLOCK.ACQUIRE door bob LEASE 9 WAIT 9 NOTIFY";
    stream.write_all(format!("HELLO 3\n{waits}\nHELLO 2\nDEL door\nEXISTS door\nQUIT\n").as_bytes()).unwrap();
    // `*0` ends the reply to `HELLO 2`. The replies to the last three commands follow, with no push between.
    assert!(read_to_end(stream).ends_with(b"*0\r\n:1\r\n:0\r\n+OK\r\n"));
}
