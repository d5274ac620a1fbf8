//! Replays `conformance/cases`, whose replies were recorded from real Redis.

use std::collections::{BTreeMap, HashSet};

use leasehold::Server;

use crate::runner::{CaseFile, Target};

/// The ACL category that `COMMAND` gives first, and its heading in the reference.
const FAMILIES: [(&str, &str); 11] = [
    ("@connection", "Connection"),
    ("@hash", "Hashes"),
    ("@keyspace", "Keys"),
    ("@list", "Lists"),
    ("@lock", "Locks"),
    ("@pubsub", "Pub/sub"),
    ("@scripting", "Scripts"),
    ("@set", "Sets"),
    ("@sortedset", "Sorted sets"),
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

#[test]
fn every_command_has_a_case() {
    let mut covered = HashSet::new();
    for step in CaseFile::all().iter().flat_map(CaseFile::steps) {
        for words in 1..=step.args.len().min(2) {
            covered.insert(step.args[..words].join(&b'|').to_ascii_lowercase());
        }
    }
    let server = Server::builder().start().unwrap();
    let names: Vec<_> = Target::connect(server.addr()).commands().into_iter().map(|(name, _)| name).collect();
    assert!(names.iter().any(|name| name == "client|id"), "COMMAND does not list subcommands");
    let missing: Vec<_> = names.iter().filter(|name| !covered.contains(name.as_bytes())).collect();
    assert!(missing.is_empty(), "add cases to conformance/cases for {missing:?}");
}

#[test]
fn the_reference_lists_what_the_table_has() {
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
