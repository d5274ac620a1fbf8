//! `leasehold sandbox` with sentinels, and with a password.

use super::support::{BINARY, Running, Served, Talk, finish, leasehold};

/// A sandbox with sentinels for the service `orders`, and their addresses.
fn with_sentinels(options: &[&str]) -> (Served, Vec<String>) {
    let sandbox = Served::start(leasehold(["sandbox", "--sentinel", "orders"]).args(options));
    let url = sandbox.process.line();
    let addrs = url.strip_prefix("redis+sentinel://").and_then(|rest| rest.strip_suffix("/orders")).unwrap();
    (sandbox, addrs.split(',').map(String::from).collect())
}

fn port_of(address: &str) -> &str {
    address.rsplit_once(':').unwrap().1
}

#[test]
fn each_sentinel_names_the_sandbox_and_the_other_sentinels() {
    let (sandbox, addrs) = with_sentinels(&[]);
    assert_eq!(addrs.len(), 3);
    for addr in &addrs {
        let mut sentinel = Talk::to(addr);
        sentinel
            .expect(
                "sentinel get-master-addr-by-name orders",
                &format!("[127.0.0.1 {}]", port_of(&sandbox.url)),
            )
            .expect("SENTINEL GET-MASTER-ADDR-BY-NAME other", "null")
            .expect("SENTINEL MASTER other", "ERR No such master with that name")
            .expect("SENTINEL REPLICAS orders", "[]")
            .expect("ROLE", "[sentinel [orders]]");
        let others = sentinel.ask("SENTINEL SENTINELS orders");
        assert!(
            addrs.iter().all(|it| others.contains(&format!("port {} ", port_of(it))) == (it != addr)),
            "{others}"
        );
        assert!(sentinel.ask("INFO server").contains("redis_mode:sentinel"));
        assert!(sentinel.ask("SENTINEL MASTERS").contains("num-other-sentinels 2"));
        assert!(
            sentinel.ask("SET door ann").starts_with("ERR unknown command 'SET', since this is a sentinel")
        );
    }
}

#[test]
fn every_sentinel_announces_a_failover_whichever_way_it_is_asked_for() {
    let (sandbox, addrs) = with_sentinels(&[]);
    let mut subscribers: Vec<_> = addrs.iter().map(|addr| Talk::to(addr)).collect();
    for subscriber in &mut subscribers {
        subscriber.expect("SUBSCRIBE +switch-master", "[subscribe +switch-master 1]");
    }
    sandbox.talk().expect("SANDBOX.FAILOVER", "OK").expect("SET door ann", "OK");
    let mut sentinel = Talk::to(&addrs[0]);
    sentinel.expect("SENTINEL FAILOVER orders", "OK");
    sandbox.talk().expect("GET door", "null");
    assert!(sentinel.ask("SENTINEL MASTER orders").contains("config-epoch 2"));
    let message =
        format!("[message +switch-master orders 127.0.0.1 {0} 127.0.0.1 {0}]", port_of(&sandbox.url));
    for subscriber in &mut subscribers {
        assert_eq!([subscriber.hear(), subscriber.hear()], [&*message; 2]);
    }
}

#[test]
fn the_sandbox_requires_its_password_and_its_sentinels_take_any_or_none() {
    let (sandbox, addrs) = with_sentinels(&["--password", "sesame"]);
    assert!(!sandbox.url.contains("sesame"));
    sandbox.talk().expect("SANDBOX.RESET", "NOAUTH Authentication required.").expect("AUTH sesame", "OK");
    Talk::to(&addrs[0]).expect("PING", "PONG").expect("AUTH other", "OK").expect("AUTH someone other", "OK");
    let from_variable = Served::start(leasehold(["sandbox"]).env("LEASEHOLD_PASSWORD", "sesame"));
    from_variable.talk().expect("PING", "NOAUTH Authentication required.").expect("AUTH sesame", "OK");
}

#[test]
fn a_command_gets_urls_that_work_whatever_the_password_contains() {
    let password = "a b+c@d/e,f%20:é";
    // `$0` is `BINARY`, the last argument below.
    let script = r#"for url in "$REDIS_URL" "$REDIS_SENTINEL_URL"; do "$0" run --url "$url" job -- true || exit; done
        echo "$REDIS_SENTINEL_MASTER $REDIS_PASSWORD"; echo "$REDIS_SENTINELS""#;
    let sandbox = Running::start(&mut leasehold([
        "sandbox",
        "--password",
        password,
        "--sentinel",
        "--",
        "sh",
        "-c",
        script,
        BINARY,
    ]));
    assert_eq!(sandbox.line(), format!("mymaster {password}"));
    assert_eq!(sandbox.line().split(',').flat_map(str::parse::<std::net::SocketAddr>).count(), 3);
    sandbox.finish().success();
}

#[test]
fn sentinels_that_could_not_work_are_refused() {
    for options in [
        &["--sentinel", "--cluster"][..],
        &["--sentinel", "--nodes", "3"],
        &["--sentinel", "a b"],
        &["--sentinel-port", "1"],
    ] {
        assert_eq!(finish(leasehold(["sandbox"]).args(options)).status.code(), Some(2), "{options:?}");
    }
    finish(&mut leasehold(["sandbox", "--sentinel", "--sentinel-port", "65534"]))
        .failure(1, "would pass 65535");
}
