//! `leasehold locks`

use leasehold::{Client, ClientOptions};
use serde_json::{Value, json};

use super::support::{Running, Served, finish, leasehold, until};

fn locks(server: &Served, args: &[&str]) -> String {
    finish(&mut leasehold([&["locks", "--url", &server.url], args].concat())).success()
}

#[test]
fn it_shows_kind_holder_time_left_and_waiters() {
    let server = Served::plain();
    let (mut talk, mut native, mut java) = (server.talk(), server.talk(), server.talk());
    talk.expect("LOCK.ACQUIRE invoice:1 ann LEASE 5459000", "OK").expect("SET cached page PX 600000", "OK");
    talk.expect("HSET report mode read bob 1 cy 2", "3").expect("PEXPIRE report 600000", "1");
    talk.expect("SETNX legacy 1800000000000", "1");
    native.send(&["LOCK.ACQUIRE", "invoice:1", "dee", "LEASE", "1", "WAIT", "FOREVER"]);
    java.ask("SUBSCRIBE redisson_lock__channel:{invoice:1}");
    until("it queues", || talk.info("locks_waiting") == 1);

    let mut listed: Value = serde_json::from_str(&locks(&server, &["--json"])).unwrap();
    assert!((5_400_000..=5_459_000).contains(&listed[0]["time_left_ms"].take().as_u64().unwrap()));
    // The time left varies, so `take` replaces it with null for the comparison below.
    listed[2]["time_left_ms"].take();
    assert_eq!(listed[0]["queue"][0]["owner"], "dee");
    assert_eq!(listed[2]["holds"][1]["count"], 2);
    for lock in listed.as_array_mut().unwrap() {
        let not_compared = ["db", "held_for_ms", "holds", "queue"];
        lock.as_object_mut().unwrap().retain(|field, _| !not_compared.contains(&&**field));
    }
    let lock = |name, kind, holders: &[&str], waiters| json!({"name": name, "kind": kind, "holders": holders, "time_left_ms": null, "waiters": waiters, "candidate": kind != "exclusive"});
    let expected = [
        lock("invoice:1", "exclusive", &["ann"], 2),
        lock("legacy", "string", &["1800000000000"], 0),
        lock("report", "read", &["bob", "cy"], 0),
    ];
    assert_eq!(listed, json!(expected));
    assert!(locks(&server, &["inv*"]).contains("\ninvoice:1  exclusive  1h 30m "));
    let table = locks(&server, &["l*"]);
    assert!(
        table.starts_with("NAME    KIND                TIME LEFT  WAITERS  HOLDER         FOR"),
        "{table}"
    );
    assert!(table.contains("\nlegacy  string (candidate)  no lease   0        1800000000000  "), "{table}");
    assert_eq!(locks(&server, &["--json", "none*"]), "[]\n");
}

#[test]
fn names_and_holders_cannot_send_control_characters_to_the_terminal() {
    let server = Served::plain();
    let name = "é\x1b[2J\n\t\x7f\u{9b}\u{202e}";
    assert_eq!(server.talk().call(&["LOCK.ACQUIRE", name, name, "LEASE", "600000"]), "OK");
    let table = locks(&server, &[]);
    assert_eq!(table.matches(r"é\u{1b}[2J\n\t\u{7f}\u{9b}\u{202e}").count(), 2, "{table}");
    let json = locks(&server, &["--json"]);
    assert!(json.trim_end().bytes().all(|byte| byte.is_ascii_graphic()));
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()[0]["name"], name);
}

#[test]
fn looking_at_a_sandbox_is_no_finding() {
    let sandbox = leasehold::Sandbox::start().unwrap();
    let guard = sandbox.client().lock("door").acquire_blocking(leasehold::Wait::NONE).unwrap();
    assert!(finish(&mut leasehold(["locks", "--url", &sandbox.url()])).success().contains("door"));
    assert!(finish(&mut leasehold(["history", "--url", &sandbox.url()])).errors.contains("keeps no history"));
    guard.release_blocking().unwrap();
    assert_eq!(sandbox.findings(), []);
}

#[test]
fn a_url_is_not_taken_for_a_pattern() {
    let server = Served::plain();
    let mut command = leasehold(["locks", &server.url]);
    finish(command.env("LEASEHOLD_URL", &server.url)).failure(2, "put --url before it");
}

#[test]
fn watching_follows_changes() {
    let server = Served::plain();
    let watch = Running::start(&mut leasehold(["locks", "--url", &server.url, "--watch", "--json"]));
    assert_eq!(watch.line(), "[]");
    server.talk().expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    until("it is listed", || watch.line().contains("ann"));
}

#[tokio::test]
async fn every_page_is_listed_with_lock_commands_or_without() {
    let server = leasehold::Server::builder().start().unwrap();
    let connection = server.connection();
    let names: Vec<_> = (0..1200).map(|number| format!("lock:{number:04}")).collect();
    for name in &names {
        connection.call(["LOCK.ACQUIRE", name, "ann", "LEASE", "600000", "FENCED"]);
    }
    let scanning = ClientOptions::new().scripts_only().connect(server.url()).await.unwrap();
    for client in [server.client(), Client::connect(server.url()).await.unwrap(), scanning] {
        let listed = client.locks("*").await.unwrap();
        assert!(listed.iter().map(|lock| &lock.name).eq(&names));
    }
}
