//! The limits on what one client can ask of a server. Scripts' limits are tested beside the interpreter.

use std::io::Write;

use super::support::{BINARY, Served, Talk, program, read_until_closed, serve, until};

const NO_ROOM: &str = "ERR max number of clients reached";

/// Starts `leasehold serve` under the shell's `ulimit` with these arguments.
fn with_ulimit(limit: &str) -> Served {
    let script = format!("ulimit {limit} && exec \"$0\" serve --memory --port 0");
    Served::start(program("sh").args(["-c", &script, BINARY]))
}

/// Opens the `admitted` connections that the server has room for, and checks that 100 more are refused. Those
/// send nothing: the server sends its refusal at once, and a request could turn that into a TCP reset.
fn connect_until_refused(server: &Served, admitted: usize) -> Vec<Talk> {
    let mut talks: Vec<_> = (0..admitted).map(|_| server.talk()).collect();
    talks.iter_mut().for_each(|talk| _ = talk.expect("PING", "PONG"));
    (0..100).for_each(|_| assert_eq!(server.talk().hear(), NO_ROOM));
    talks
}

/// Sends many requests from another thread, and returns the last reply.
fn last_reply(talk: &mut Talk, requests: String) -> String {
    let mut socket = talk.0.get_ref().try_clone().unwrap();
    let count = requests.lines().count();
    std::thread::scope(|scope| {
        scope.spawn(move || socket.write_all(requests.as_bytes()).unwrap());
        std::io::BufRead::lines(&mut talk.0).nth(count - 1).unwrap().unwrap()
    })
}

#[test]
fn connections_beyond_the_limit_are_refused_until_one_leaves() {
    let server = Served::start(&mut serve(&["--max-clients", "3"]));
    let mut talks = connect_until_refused(&server, 3);
    talks.pop();
    until("it has left", || talks[0].info("connected_clients") == 2);
    assert_eq!(server.talk().info("rejected_connections"), 100);
}

#[test]
fn a_low_limit_on_open_files_is_raised() {
    let server = with_ulimit("-S -n 40");
    let mut talks: Vec<_> = (0..100).map(|_| server.talk()).collect();
    talks.iter_mut().for_each(|talk| _ = talk.expect("PING", "PONG"));
}

#[test]
fn a_limit_on_open_files_that_cannot_be_raised_is_respected() {
    let server = with_ulimit("-n 64");
    until("it warns", || server.process.errors().contains("only 64 files"));
    // The server keeps some of the 64 files for itself, and lowers `maxclients` to fit the rest.
    let mut talks = connect_until_refused(&server, 32);
    assert_eq!(talks[0].info("maxclients"), 32);
    talks[0].expect("CONFIG SET maxclients 1000", "OK");
    assert_eq!(server.talk().hear(), NO_ROOM);
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_only_delays_new_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let server = Served::plain();
    let mut earlier = server.talk();
    earlier.expect("PING", "PONG");
    let only_standard_streams = Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) };
    let before = prlimit(Some(server.process.pid()), Resource::Nofile, only_standard_streams).unwrap();
    let mut later = server.talk();
    until("it notices", || server.process.errors().contains("cannot accept"));
    earlier.expect("PING", "PONG");
    prlimit(Some(server.process.pid()), Resource::Nofile, before).unwrap();
    later.expect("PING", "PONG");
}

#[test]
fn an_oversized_request_is_refused_by_its_header() {
    let server = Served::plain();
    for (request, error) in [
        // Each is one byte over its limit: 512 MiB for an argument, and 64 KiB for an inline request.
        ("*2\r\n$536870913\r\n".into(), "invalid bulk length"),
        ("x".repeat(65_537), "too big inline request"),
    ] {
        let mut socket = server.socket();
        socket.write_all(request.as_bytes()).unwrap();
        assert_eq!(read_until_closed(socket), format!("-ERR Protocol error: {error}\r\n"));
    }
}

#[test]
fn requests_that_cannot_run_yet_pile_up_only_to_a_gibibyte() {
    let server = Served::plain();
    let (mut talk, mebibyte) = (server.talk(), vec![b'\n'; 1 << 20]);
    talk.send(&["BLPOP", "nothing", "0"]);
    let sent = (0..1100).take_while(|_| talk.0.get_mut().write_all(&mebibyte).is_ok()).count();
    assert!((1023..1100).contains(&sent), "{sent}");
    server.talk().expect("PING", "PONG");
}

#[test]
fn a_transaction_of_over_a_million_commands_runs_none() {
    let server = Served::plain();
    let mut talk = server.talk();
    assert_eq!(last_reply(&mut talk, format!("MULTI\n{}", "INCR n\n".repeat(1_000_000))), "+QUEUED");
    assert!(talk.ask("INCR n").contains("limit of 1,000,000 commands"));
    assert!(talk.ask("EXEC").starts_with("EXECABORT"));
    talk.expect("GET n", "null");
}

#[test]
fn a_subscriber_that_does_not_read_is_closed_and_the_publisher_is_not_held_up() {
    let server = Served::plain();
    let (mut subscriber, mut publisher, mebibyte) = (server.talk(), server.talk(), "x".repeat(1 << 20));
    subscriber.expect("SUBSCRIBE news", "[subscribe news 1]");
    let delivered = (0..200).take_while(|_| publisher.call(&["PUBLISH", "news", &mebibyte]) == "1").count();
    assert!((32..100).contains(&delivered), "{delivered}");
    until("it logs the cause", || server.process.errors().contains("not reading"));
}

#[test]
fn a_client_that_does_not_read_its_replies_has_its_requests_held_back() {
    let server = Served::plain();
    let (mut hoarder, mut other) = (server.talk(), server.talk());
    other.expect("SETRANGE big 999999 x", "1000000");
    hoarder.0.get_mut().write_all("INCR ran\nGET big\n".repeat(2000).as_bytes()).unwrap();
    until("it starts", || other.ask("GET ran") != "null");
    (0..200).for_each(|_| assert!(other.ask("GET ran").parse::<u32>().unwrap() < 100));
}

#[test]
fn a_heavy_pipeline_lets_other_clients_in() {
    let server = Served::plain();
    let (mut heavy, mut light) = (server.talk(), server.talk());
    // Until the light client sets the key `in`, each run of this script is slow and is counted in `ahead`.
    let script = "if not redis.call('get', 'in') then redis.call('incr', 'ahead') for i = 1, 3e6 do end end";
    heavy.0.get_mut().write_all(format!("EVAL \"{script}\" 0\n").repeat(400).as_bytes()).unwrap();
    until("it starts", || light.ask("GET ahead") != "null");
    light.expect("SET in 1", "OK");
    assert!(light.ask("GET ahead").parse::<u32>().unwrap() < 400);
}

#[test]
fn subscriptions_watches_and_waits_share_a_quota_which_unwatch_frees() {
    let server = Served::plain();
    let (mut talk, mut other) = (server.talk(), server.talk());
    // A name counts twice against the quota of 256 MiB, so each of these fits alone, but not both.
    let (large_name, small_name) = ("x".repeat(127 << 20), "y".repeat(2 << 20));
    assert_eq!(other.call(&["LOCK.ACQUIRE", &small_name, "ann", "LEASE", "600000"]), "OK");
    assert_eq!(talk.call(&["WATCH", &large_name]), "OK");
    let wait = ["LOCK.ACQUIRE", &small_name, "bob", "LEASE", "1", "WAIT", "1"];
    // BLPOP gets a slightly different name, because the key `small_name` is a lock and not a list.
    for command in
        [&["WATCH", &small_name][..], &["SUBSCRIBE", &small_name], &["BLPOP", &small_name[1..], "0"], &wait]
    {
        assert!(talk.call(command).contains("limit of 256 MiB"), "{}", command[0]);
    }
    talk.expect("UNWATCH", "OK");
    assert_eq!(talk.call(&wait), "null");
}

#[test]
fn subscribed_patterns_are_limited_until_some_are_dropped() {
    let server = Served::plain();
    let (mut first, mut second) = (server.talk(), server.talk());
    assert!(first.call(&["PSUBSCRIBE", &"x".repeat(256 << 10)]).ends_with(" 1]"));
    assert!(second.ask("PSUBSCRIBE news.*").contains("limit of 256 KiB"));
    first.ask("PUNSUBSCRIBE");
    second.expect("PSUBSCRIBE news.*", "[psubscribe news.* 1]");
    let prefix = "x".repeat(17 << 10);
    assert!(
        first.call(&["CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", &prefix]).contains("limit of 16 KiB")
    );
}

#[test]
fn tracking_too_much_invalidates_the_oldest_key() {
    let server = Served::plain();
    let (mut reader, mut listener) = (server.talk(), server.talk());
    let id = listener.ask("CLIENT ID");
    listener.ask("SUBSCRIBE __redis__:invalidate");
    reader.expect(&format!("CLIENT TRACKING ON REDIRECT {id}"), "OK").expect("GET oldest", "null");
    assert_eq!(reader.call(&["GET", &"x".repeat(256 << 20)]), "null");
    assert_eq!(listener.hear(), "[message __redis__:invalidate [oldest]]");
}

#[test]
fn a_pattern_that_would_stall_the_server_is_given_up() {
    let server = Served::plain();
    let (mut talk, mut subscriber) = (server.talk(), server.talk());
    let (name, pattern) = ("a".repeat(100_000), format!("*{}b", "a".repeat(50_000)));
    assert_eq!(talk.call(&["SET", &name, "x", "NX"]), "OK");
    for command in [&["KEYS"][..], &["SCAN", "0", "MATCH"], &["LOCK.LIST", "0", "MATCH"]] {
        assert!(talk.call(&[command, &[&pattern]].concat()).contains("too costly"));
    }
    talk.expect("KEYS *aaaaaaaaaaaaaaaab*", "[]");
    subscriber.call(&["PSUBSCRIBE", &pattern]);
    assert_eq!(talk.call(&["PUBLISH", &name, "hello"]), "0");
    assert_eq!(subscriber.hear(), "closed");
}

#[test]
fn waiters_beyond_a_million_are_refused() {
    let server = Served::plain();
    server.talk().expect("LOCK.ACQUIRE j ann LEASE 6000000", "OK");
    let wait = |owner| format!("LOCK.ACQUIRE j {owner} LEASE 1 WAIT FOREVER NOTIFY\n");
    // One connection's quota has no room for a million waits, so two connections share them.
    let mut talks = [0, 500_000].map(|first| {
        let mut talk = server.talk();
        talk.ask("HELLO 3");
        assert_eq!(last_reply(&mut talk, (first..first + 500_000).map(wait).collect()), "+QUEUED");
        talk
    });
    assert!(last_reply(&mut talks[0], wait(-1)).contains("the limit is 1,000,000"));
}
