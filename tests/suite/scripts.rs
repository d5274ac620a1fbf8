//! Lua scripts on the embedded server. Their replies are compared with Redis's in conformance/cases, so this
//! file has only the behaviour that cannot be compared, such as leasehold's own limits.

use leasehold::{Frame, Server};

fn start() -> Server {
    Server::builder().manual_clock().start().unwrap()
}

fn number(data: i64) -> Frame {
    Frame::Number { data, attributes: None }
}

#[track_caller]
fn assert_error(reply: Frame, start: &str) {
    assert!(matches!(&reply, Frame::SimpleError { data, .. } if data.starts_with(start)), "{reply:?}");
}

#[test]
fn a_script_past_a_limit_keeps_its_earlier_writes_and_makes_no_more() {
    let server = start();
    let script = "redis.call('set', 'before', 1) pcall(string.rep, 'x', 2^30) redis.call('set', 'after', 1)";
    assert_error(server.call(["EVAL", script, "0"]), "ERR Script exceeded the limit of 256 MiB of memory");
    assert_eq!(server.call(["EXISTS", "before"]), number(1));
    assert_eq!(server.call(["EXISTS", "after"]), number(0));
}

#[test]
fn an_endless_script_ends_and_the_server_carries_on() {
    let server = start();
    assert_error(server.call(["EVAL", "while true do end", "0"]), "ERR Script exceeded the limit of 5 s");
    assert_eq!(server.call(["EVAL", "return 1", "0"]), number(1));
}

#[test]
fn the_deepest_result_reaches_an_in_process_caller_with_a_small_stack() {
    let call = || {
        let mut reply = start().call(["EVAL", "local t = {} t[1] = t return t", "0"]);
        while let Frame::Array { mut data, .. } = reply {
            reply = data.remove(0);
        }
        assert_error(reply, "ERR reached lua stack limit");
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(call).unwrap().join().unwrap();
}

#[test]
fn a_full_server_lets_a_script_release_but_not_acquire_without_the_allow_oom_flag() {
    let server = start();
    server.call(["HSET", "lock", "owner", "1"]);
    server.call(["SET", "ballast", "x"]);
    server.call(["CONFIG", "SET", "maxmemory", "1"]);
    let acquire = "return redis.call('hincrby', 'other', 'owner', 1)";
    assert_error(server.call(["EVAL", acquire, "0"]), "OOM");
    assert_error(server.call(["EVAL", &format!("#!lua\n{acquire}"), "0"]), "OOM");
    let release = "#!lua\nredis.call('hincrby', 'lock', 'owner', -1) redis.call('set', 'latch', 1) return redis.call('del', 'lock')";
    assert_eq!(server.call(["EVAL", release, "0"]), number(1));
    assert_eq!(server.call(["EVAL", &format!("#!lua flags=allow-oom\n{acquire}"), "0"]), number(1));
}
