//! The Redis settings that leasehold does not implement. Harmless settings are ignored, and the rest are
//! refused.

use super::directives::Directive;

/// Settings that turn on something that leasehold lacks. Each row has the settings' names, the values that
/// are accepted because they leave the feature off, and the reason for refusing any other value.
#[rustfmt::skip]
const REFUSED: &[(&[&str], &[&str], &str)] = &[
    (&["replicaof", "slaveof"], &["no one"], "leasehold has no replication"),
    (&["min-replicas-to-write", "min-slaves-to-write"], &["0"], "leasehold has no replication"),
    (&["cluster-enabled"], &["no"], "for a cluster in tests, use `leasehold sandbox --cluster`"),
    (&["sentinel"], &[], "for Sentinel in tests, use `leasehold sandbox --sentinel`"),
    (&["loadmodule"], &[], "leasehold has no modules"),
    (&["user", "aclfile"], &[""], "leasehold has no ACLs; set a password with requirepass"),
    (&["rename-command"], &[], "leasehold cannot rename or remove commands"),
    (&["supervised"], &["no", "auto"], "leasehold does not notify a supervisor; run it as a simple service"),
    (&["syslog-enabled"], &["no"], "leasehold logs to standard output or to a logfile"),
    (&["tls-ciphers", "tls-ciphersuites", "tls-protocols"], &[""], "leasehold always offers TLS 1.2 and 1.3"),
    (&["tls-key-file-pass"], &[""], "leasehold needs a key that is not encrypted"),
];

/// Settings that are ignored, because they only tune Redis's internals or a feature that is off. A name that
/// ends in `-` is a prefix.
const HARMLESS: &str = "
    acl-pubsub-default acllog-max-len active- activedefrag activerehashing always-show-logo aof- appendfsync
    array- auto-aof- bgsave-cpulist bind-source-addr bio-cpulist busy-reply-threshold client- cluster- crash-
    disable-thp dynamic-hz enable- hash-max- hide-user-data-from-log hll- hz ignore-warnings io-threads
    io-threads-do-reads jemalloc-bg-thread key-memory-histograms latency- lazyfree- lfu- list- locale-collate
    lookahead lua- masterauth masteruser max-new- maxmemory-clients maxmemory-eviction-tenacity
    maxmemory-samples maxheap min-replicas-max-lag min-slaves-max-lag no-appendfsync-on-rewrite oom-score-adj
    oom-score-adj-values proc-title-template propagation-error-behavior proto-max-bulk-len rdb- rdbchecksum
    rdbcompression repl- replica- sanitize-dump-payload server-cpulist set-max- set-proc-title shutdown-
    slave- slowlog- socket-mark-id stop-writes-on-bgsave-error stream- syslog- tcp-backlog tcp-keepalive
    timeout tls-auth-clients-user tls-ca-cert- tls-client- tls-cluster tls-dh-params-file
    tls-prefer-server-ciphers tls-replication tls-session- tracking-table-max-keys vset- zset-max-";

/// Accepts a setting that changes nothing here, or says why it is refused.
pub fn check(directive: &Directive) -> Result<(), &'static str> {
    // A few names have an older spelling with underscores.
    let name = directive.name.replace('_', "-");
    if let Some((_, allowed, reason)) = REFUSED.iter().find(|(names, ..)| names.contains(&&*name)) {
        let value = directive.values.join(&b' ');
        let is_allowed = allowed.iter().any(|allowed| value.eq_ignore_ascii_case(allowed.as_bytes()));
        return if is_allowed { Ok(()) } else { Err(reason) };
    }
    let matches = |known: &str| if known.ends_with('-') { name.starts_with(known) } else { name == known };
    if HARMLESS.split_whitespace().any(matches) { Ok(()) } else { Err("there is no such setting") }
}
