//! Replays `conformance/cases`, whose replies were recorded from real Redis.

use std::collections::HashSet;

use leasehold::Server;

use crate::runner::{CaseFile, Target};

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
