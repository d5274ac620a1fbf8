//! The timeline page in headless Chromium.
//!
//! Each test appends a script that uses the page as a reader would, and reads what that script wrote into
//! the document. `TIMELINE_SCREENSHOT=docs/timeline.png conformance/run live -- timeline` redraws the picture.

use std::process::Command;
use std::time::Duration;

use leasehold::{Connection, Sandbox, Server};

fn frozen() -> Sandbox {
    Server::builder().manual_clock().start_sandbox().unwrap()
}

/// Opens the page, runs `script` once it is drawn, and returns the lines that the script gave to `say`.
fn browse(page: &str, script: &str, options: &[String]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let probe = include_str!("timeline.js");
    let file = folder.path().join("page.html");
    std::fs::write(&file, format!("{page}<script type=module>{probe}\n{script}\nfinish();</script>"))
        .unwrap();
    let output = Command::new(std::env::var("CHROMIUM").expect("CHROMIUM is not set: use conformance/run"))
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--hide-scrollbars"])
        .args(["--window-size=1200,500", "--virtual-time-budget=20000", "--dump-dom"])
        // Chromium will not start as root with its own sandbox on.
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .args(options)
        .arg(format!("file://{}", file.display()))
        .output()
        .unwrap();
    let document = String::from_utf8_lossy(&output.stdout);
    let said = document
        .rsplit_once(r#"<script id="said" type="text/plain">"#)
        .and_then(|(_, rest)| rest.split_once("</script>"));
    let (said, _) = said
        .unwrap_or_else(|| panic!("the script did not finish: {}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_str(said).unwrap()
}

/// Half a minute in the life of a shop, with two mistakes in it.
fn shop() -> Sandbox {
    let sandbox = frozen();
    let named = |name| {
        let connection = sandbox.connection();
        connection.call(["CLIENT", "SETNAME", name]);
        connection
    };
    let [web1, web2, web3, billing, cron1, cron2] =
        ["web-1", "web-2", "web-3", "billing", "cron-1", "cron-2"].map(named);
    let mut steps: Vec<(u64, &Connection, &str)> = vec![
        (0, &billing, "LOCK.ACQUIRE invoice:42 worker-a LEASE 6000"),
        (5000, &web1, "LOCK.ACQUIRE invoice:42 request-17 LEASE 6000"),
        (18_000, &billing, "LOCK.RELEASE invoice:42 worker-a"),
        (20_000, &billing, "LOCK.ACQUIRE invoice:42 worker-b LEASE 9000"),
        (27_000, &billing, "LOCK.RELEASE invoice:42 worker-b"),
        (2000, &cron1, "SET nightly-report run-1 NX PX 10000"),
        (7000, &cron2, "SET nightly-report run-2 NX PX 10000"),
        (14_000, &cron2, "SET nightly-report run-3 NX PX 10000"),
        (21_000, &cron1, "DEL nightly-report"),
        (1000, &web1, "LOCK.ACQUIRE stock:7 order-1 LEASE 30000"),
        (2500, &web2, "LOCK.ACQUIRE stock:7 order-2 LEASE 30000 WAIT 20000 NOTIFY"),
        (4000, &web3, "LOCK.ACQUIRE stock:7 order-3 LEASE 30000 WAIT 20000 NOTIFY"),
        (8000, &web1, "LOCK.RELEASE stock:7 order-1"),
        (15_000, &web2, "LOCK.RELEASE stock:7 order-2"),
        (17_000, &web1, "LOCK.ACQUIRE stock:7 order-4 LEASE 30000 WAIT 20000 NOTIFY"),
        (23_000, &web3, "LOCK.RELEASE stock:7 order-3"),
        (30_000, &web1, "LOCK.RELEASE stock:7 order-4"),
        (3000, &web2, "SET session:9f2 tab-1 NX PX 30000"),
        (9000, &web2, "DEL session:9f2"),
        (12_000, &web3, "SET session:9f2 tab-2 NX PX 30000"),
        (25_000, &web3, "DEL session:9f2"),
    ];
    steps.extend((1..9).map(|round| (round * 2000, &billing, "LOCK.RENEW 6000 invoice:42 worker-a")));
    steps.sort_by_key(|&(at_ms, ..)| at_ms);
    steps.into_iter().fold(0, |now_ms, (at_ms, connection, command)| {
        sandbox.advance(Duration::from_millis(at_ms - now_ms));
        connection.call(command.split(' '));
        at_ms
    });
    sandbox
}

#[test]
fn the_page_draws_holds_and_explains_them_on_hover_at_any_zoom() {
    let script = r#"
        say(text("summary"), text("findings"), colours() > 8, hover(0.206, 48));
        await click("zoom-in");
        say(hover(0.206, 48));
        await click("zoom-fit");
        await type("cron-2");
        say(hover(0.206, 48));
        await type("");
        hover(0.4, 203);
    "#;
    let screenshot = std::env::var("TIMELINE_SCREENSHOT").map(|path| format!("--screenshot={path}"));
    let said = browse(&shop().timeline(), script, &Vec::from_iter(screenshot));
    assert_eq!(said[0], "4 locks · 33 events · 2 findings");
    assert!(said[1].contains("cron-1, whose own lease had run out at 12.000s, deleted"), "{said:?}");
    assert_eq!(said[2], "true");
    assert!(
        said[3].starts_with("Held for 18s") && said[3].contains(r#"At 6.000s, "worker-a" (billing) renewed"#),
        "{said:?}"
    );
    assert!(said[4].starts_with("Held for 18s") && !said[4].contains("At 6.000s"), "{said:?}");
    assert!(said[5].starts_with("Held for 10s") && said[5].contains("outlived its lease"), "{said:?}");
}

#[test]
fn the_page_stays_usable_with_ten_thousand_events() {
    let sandbox = frozen();
    let connection = sandbox.connection();
    for round in 0..50 {
        let each_lock = |command: &dyn Fn(&str) -> String| {
            (0..100)
                .for_each(|lock| drop(connection.call(command(&format!("job:{lock} w{round}")).split(' '))));
        };
        each_lock(&|hold| format!("LOCK.ACQUIRE {hold} LEASE 5000"));
        sandbox.advance(Duration::from_secs(1));
        each_lock(&|hold| format!("LOCK.RELEASE {hold}"));
    }
    let script = r#"
        say(text("summary"), document.querySelectorAll("*").length);
        await scrollToEnd();
        for (let times = 0; times < 4; times++) await click("zoom-in");
        say(hover(0.6, document.getElementById("chart").clientHeight - 22));
    "#;
    let said = browse(&sandbox.timeline(), script, &[]);
    assert_eq!(said[0], "100 locks · 10,000 events · 0 findings");
    assert!(said[1].parse::<u32>().unwrap() < 100, "the page has an element for each event");
    assert!(said[2].contains(r#""w25" (connection 1) acquired "job:99""#), "{said:?}");
}

#[test]
fn names_that_look_like_markup_are_shown_as_they_are() {
    let (sandbox, markup) = (frozen(), "</script><!--<script><img src=x><b id=planted>");
    sandbox.call(["SET", markup, markup, "NX", "PX", "1000"]);
    let script =
        r#"say(text("findings"), hover(0.01, 48), document.querySelectorAll("img, #planted").length);"#;
    let said = browse(&sandbox.timeline(), script, &[]);
    assert_eq!([said[0].matches(markup).count(), said[1].matches(markup).count()], [2, 2], "{said:?}");
    assert_eq!(said[2], "0");
}

#[test]
fn an_empty_history_makes_a_page_too() {
    let page = Sandbox::timeline_of(&[frozen(), frozen()]);
    assert_eq!(browse(&page, r#"say(text("summary"));"#, &[]), ["0 locks · 0 events · 0 findings"]);
}
