//! URLs, passwords, and what the client finds out about a server.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use leasehold::{ClientOptions, Error, Frame, Redlock, Server, Wait};

use super::behaviour::proxy::Proxy;

#[tokio::test]
async fn native_locks_are_detected_and_an_acquire_and_a_release_cost_one_request_each() {
    let server = Server::builder().start().unwrap();
    // `expected` counts `LOCK.ACQUIRE` and `EVALSHA`. The first of the ten script calls is an `EVAL`.
    for (options, expected) in [(ClientOptions::new(), (5, 0)), (ClientOptions::new().scripts_only(), (0, 9))]
    {
        let proxy = Proxy::start(&server.url()).await;
        let lock = options.connect(&proxy.url).await.unwrap().lock("a");
        let handshake = proxy.requests().len();
        for _ in 0..5 {
            lock.acquire(Wait::FOREVER).await.unwrap().release().await.unwrap();
        }
        assert_eq!((proxy.count("lock.acquire"), proxy.count("evalsha")), expected);
        assert_eq!(proxy.requests()[handshake..].lines().filter(|line| line.starts_with('*')).count(), 10);
    }
}

#[tokio::test]
async fn a_url_selects_a_database_and_a_name_labels_the_connection() {
    let server = Server::builder().password("p@ss").start().unwrap();
    let options = ClientOptions::new().name("night shift");
    let by_url = options.connect(format!(" REDIS://:p%40ss@{}/2\r\n", server.addr())).await.unwrap();
    let by_option = ClientOptions::new().password("p@ss").connect(server.url()).await.unwrap();
    let local = server.client_with(ClientOptions::new().name("local"));
    let _in_database_2 = by_url.lock("a").acquire(Wait::NONE).await.unwrap();
    assert_eq!(local.lock("a").is_locked().await, Ok(false));
    let _in_database_0 = by_option.lock("a").acquire(Wait::NONE).await.unwrap();
    assert_eq!(local.lock("a").is_locked().await, Ok(true));

    let (Frame::BlobString { data, .. } | Frame::VerbatimString { data, .. }) =
        server.call(["CLIENT", "LIST"])
    else {
        panic!("no list of clients")
    };
    let clients = String::from_utf8_lossy(&data);
    assert!(
        clients.lines().any(|line| line.contains("name=night_shift") && line.contains("db=2")),
        "{clients}"
    );
    assert!(clients.contains("name=local"), "{clients}");
}

#[tokio::test]
async fn each_failure_to_connect_has_its_own_error_and_none_shows_the_password() {
    let log = Arc::new(tempfile::tempfile().unwrap());
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.clone());
    // While there is only one logger, `tracing` lets another test's thread decide what gets logged. This
    // second logger prevents that.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(logger.finish());

    let server = Server::builder().password("sesame").start().unwrap();
    let down = Proxy::start(&server.url()).await;
    down.refuse(true);
    let (up, down) = (server.addr(), down.url.trim_start_matches("redis://"));
    let cases = [
        (format!("redis://:sesame2@{up}"), "Denied"),
        (format!("redis://{up}"), "Denied"),
        (format!("redis://:sesame@{up}/9999"), "Server"),
        (format!("redis://:sesame@{down}"), "Unavailable"),
        (format!("redis+sentinel://:sesame@{down}/main?sentinel_password=sesame"), "Unavailable"),
        (format!("http://:sesame@{up}"), "InvalidUrl"),
        (format!("redis://:sesame@{up}/first"), "InvalidUrl"),
        (format!("redis+sentinel://:sesame@{up}"), "InvalidUrl"),
        (format!("redis+sentinel://{up}/main?password=sesame"), "InvalidUrl"),
        (up.ip().to_string(), "InvalidUrl"),
        (up.to_string(), "Denied"),
        (format!("redis://ann@{up}"), "Denied"),
    ];
    let mut shown = String::new();
    for (url, variant) in cases {
        let error = ClientOptions::new().timeout(Duration::from_secs(2)).connect(&url).await.unwrap_err();
        assert!(format!("{error:?}").starts_with(variant), "{url}: {error:?}");
        shown += &format!("{error} {error:?}");
    }
    let options = ClientOptions::new().password("sesame");
    shown += &format!("{options:?} {:?}", options.clone().connect(server.url()).await.unwrap());

    (&*log).rewind().unwrap();
    assert!((&*log).read_to_string(&mut shown).unwrap() > 0, "nothing was logged");
    assert!(!shown.contains("sesame"), "{shown}");
}

#[tokio::test]
async fn senseless_settings_are_refused() {
    let server = Server::builder().start().unwrap();
    let no_time = ClientOptions::new().timeout(Duration::ZERO).connect(server.url()).await;
    assert!(matches!(no_time, Err(Error::Misuse(_))));
    assert!(matches!(Redlock::connect([""; 0]).await, Err(Error::Misuse(_))));
}

#[tokio::test]
async fn a_database_that_the_server_lacks_is_named() {
    let server = Server::builder().start().unwrap();
    let error = ClientOptions::new().connect(server.url() + "?db=99").await.unwrap_err();
    let cause = "the URL's database 99 cannot be selected (DB index is out of range)";
    assert_eq!(error.to_string(), format!("{} answered: {cause}", server.addr()));
}
