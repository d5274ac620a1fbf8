//! Warns about server settings that can cause a lock to be lost even though every command works. The settings
//! are read from `INFO` where possible, since hosted servers refuse `CONFIG`.

use std::collections::HashMap;

use redis::InfoDict;

use super::endpoint::Endpoint;

/// The name of a topic in the JSON output, such as `eviction`, and the text of the advice on that topic.
pub type Advice = (&'static str, String);

/// Reads the server's settings, and advises on them. `info` is empty if the server refuses `INFO`.
pub async fn gather(endpoint: &Endpoint, info: &InfoDict) -> Vec<Advice> {
    let setting: Option<HashMap<String, String>> = endpoint.ask(&["CONFIG", "GET", "appendfsync"]).await;
    advise(info, setting.as_ref().and_then(|setting| setting.get("appendfsync")).map(String::as_str))
}

fn advise(info: &InfoDict, appendfsync: Option<&str>) -> Vec<Advice> {
    let unknown = |what: &str| Some(format!("INFO does not tell {what}: ask whoever runs the server"));
    let eviction = match info.get::<String>("maxmemory_policy") {
        None => unknown("the eviction policy"),
        Some(policy) if policy == "noeviction" || info.get("maxmemory") == Some(0u64) => None,
        Some(policy) => Some(format!(
            "the eviction policy is {policy}: a full server can drop a held lock; use noeviction \
             (leasehold's own client locks here only with --allow-eviction)"
        )),
    };
    let remedy = if info.contains_key(&"leasehold_version") {
        "use leasehold serve without --memory or --background-sync"
    } else {
        "set appendonly yes and appendfsync always"
    };
    // `cause` is the start of a sentence, and ends with the event that would lose the locks.
    let risk = |cause| format!("{cause} can free held locks and repeat fencing tokens; {remedy}");
    let persistence = match info.get::<bool>("aof_enabled") {
        None => unknown("whether writes are saved"),
        Some(true) => match appendfsync {
            Some("always") => None,
            Some(_) => Some(risk("writes are answered before they are synced: a power cut")),
            None => Some(risk("CONFIG does not tell appendfsync: unless it is always, a power cut")),
        },
        Some(false) => Some(risk("writes are not saved as they happen: a restart")),
    };
    let replicas = match info.get::<u64>("connected_slaves") {
        None => unknown("whether there are replicas"),
        Some(0) => None,
        Some(count) => Some(format!(
            "replication to {count} replica(s) is asynchronous: after a failover two clients can hold one lock; \
             if that matters, use Redlock over independent servers"
        )),
    };
    let topics = [("eviction", eviction), ("persistence", persistence), ("replicas", replicas)];
    topics.into_iter().filter_map(|(topic, text)| Some((topic, text?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The topics that get advice. `info` is a reply to `INFO`, with spaces in place of line ends.
    fn topics(info: &str) -> Vec<&'static str> {
        advise(&InfoDict::new(&info.replace(' ', "\r\n")), Some("always"))
            .into_iter()
            .map(|(topic, _)| topic)
            .collect()
    }

    #[test]
    fn only_settings_that_can_lose_a_lock_get_advice() {
        assert!(
            topics("maxmemory:100 maxmemory_policy:noeviction aof_enabled:1 connected_slaves:0").is_empty()
        );
        assert!(
            topics("maxmemory:0 maxmemory_policy:allkeys-lru aof_enabled:1 connected_slaves:0").is_empty()
        );
        let risky = "maxmemory:100 maxmemory_policy:volatile-lru aof_enabled:0 connected_slaves:2";
        assert_eq!(topics(risky), ["eviction", "persistence", "replicas"]);
    }
}
