//! Replays `conformance/cases`, whose replies were recorded from real Redis.

use std::collections::{BTreeMap, HashSet};

use leasehold::Server;

use crate::runner::{CaseFile, Target};

/// A command's first ACL category in `COMMAND`, and the heading under which docs/commands.md lists it.
const FAMILIES: [(&str, &str); 14] = [
    ("@bitmap", "Bitmaps"),
    ("@connection", "Connection"),
    ("@hash", "Hashes"),
    ("@hyperloglog", "HyperLogLog"),
    ("@keyspace", "Keys"),
    ("@list", "Lists"),
    ("@lock", "Locks"),
    ("@pubsub", "Pub/sub"),
    ("@scripting", "Scripts"),
    ("@set", "Sets"),
    ("@sortedset", "Sorted sets"),
    ("@stream", "Streams"),
    ("@string", "Strings"),
    ("@transaction", "Transactions"),
];

#[test]
fn every_reply_is_the_one_that_redis_gave() {
    let files = CaseFile::all();
    let differences: Vec<_> =
        files.iter().flat_map(|file| file.differences(&file.play_on_leasehold())).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// Commands that cannot succeed in any test case. Each has the start of the error that shows that it ran.
const ALWAYS_FAILING: [(&str, &str); 2] =
    [("cluster", "-ERR This instance has cluster support disabled"), ("script|kill", "-NOTBUSY")];

/// The commands and subcommands that have run in some step. An error, such as one about the number of
/// arguments, does not show that, and neither does being queued.
fn commands_that_ran(files: &[CaseFile]) -> HashSet<Vec<u8>> {
    let mut names = HashSet::new();
    for (step, reply) in files.iter().flat_map(CaseFile::steps) {
        let succeeded = !(reply.is_empty() || reply.starts_with('-') || reply == "+QUEUED");
        for words in 1..=step.args.len().min(2) {
            let name = step.args[..words].join(&b'|').to_ascii_lowercase();
            let is_its_error =
                |(failing, error): &(&str, &str)| name == failing.as_bytes() && reply.starts_with(error);
            if succeeded || ALWAYS_FAILING.iter().any(is_its_error) {
                names.insert(name);
            }
        }
    }
    names
}

#[test]
fn a_command_that_is_only_refused_or_queued_does_not_count_as_having_run() {
    let text = "GET => -ERR wrong number of arguments for 'get' command\nINCR n => +QUEUED\nPING => +PONG";
    let ran = commands_that_ran(&[CaseFile { path: "example.txt".into(), text: text.into() }]);
    assert_eq!(ran, HashSet::from([b"ping".to_vec()]));
}

#[test]
fn every_command_has_a_case() {
    let covered = commands_that_ran(&CaseFile::all());
    let server = Server::builder().start().unwrap();
    let names: Vec<_> = Target::connect(server.addr()).commands().into_iter().map(|(name, _)| name).collect();
    assert!(names.iter().any(|name| name == "client|id"), "COMMAND does not list subcommands");
    let missing: Vec<_> = names.iter().filter(|name| !covered.contains(name.as_bytes())).collect();
    assert!(missing.is_empty(), "add cases to conformance/cases for {missing:?}");
}

#[test]
fn the_docs_list_the_commands_that_the_server_has() {
    let server = Server::builder().start().unwrap();
    let mut families: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for entry in Target::connect(server.addr()).call(&["COMMAND"]).items() {
        let [name, _, _, _, _, _, categories, _, _, subcommands] = entry.items() else { panic!("{entry}") };
        let family = FAMILIES.iter().find(|(category, _)| *category == categories.items()[0].text());
        let subcommands: Vec<_> = subcommands.items().iter().map(|sub| sub.items()[0].text()).collect();
        let subcommands = subcommands.join(", ").replace(&format!("{}|", name.text()), "");
        let listed =
            if subcommands.is_empty() { name.text() } else { format!("{} ({subcommands})", name.text()) };
        families
            .entry(family.map_or("Server", |(_, title)| title).into())
            .or_default()
            .push(listed.to_uppercase());
    }
    let mut table = String::from("| Family | Commands |\n|---|---|\n");
    for (family, mut commands) in families {
        commands.sort();
        table += &format!("| {family} | {} |\n", commands.join(", "));
    }
    assert!(
        include_str!("../../docs/commands.md").contains(&table),
        "put this in docs/commands.md:\n\n{table}"
    );
}
