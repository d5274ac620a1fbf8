//! leasehold beside real Redis: the same requests go to both, and the replies must be the same bytes.
//!
//! `COMPARE_COMMANDS` sets how many random commands to send, and `COMPARE_SEED` the first sequence's seed.

mod grammar;
mod sequence;

use std::net::SocketAddr;
use std::{env, fs};

use leasehold::Server;

use self::sequence::{Difference, Sequence};
use crate::real::{Flavor, RealServer};
use crate::runner::{CaseFile, Target};

const DEFAULT_COMMANDS: u64 = 50_000;

/// The search stops at this many. Shrinking takes a while, and later differences tend to repeat the first few.
const MAX_DIFFERENCES: usize = 10;

/// The number in an environment variable.
fn setting(name: &str, default: u64) -> u64 {
    env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn play_on(flavor: Flavor, file: &CaseFile) -> String {
    file.play(|| {
        let server = RealServer::start(flavor, "");
        (server.addr(), server)
    })
}

/// Sends random sequences until `commands` commands have been sent, or `limit` differences have been found.
/// Each difference is shrunk to a shorter sequence that still shows it.
fn search(servers: [SocketAddr; 2], commands: u64, limit: usize) -> Vec<Difference> {
    let mut servers = servers.map(Target::connect);
    let (mut differences, mut sent) = (Vec::new(), 0);
    for seed in setting("COMPARE_SEED", 0).. {
        let sequence = Sequence::generate(seed);
        sent += sequence.commands as u64;
        if let Some(difference) = sequence.compare(&mut servers) {
            let difference = sequence.shrink(difference, &mut servers);
            println!("# COMPARE_SEED={seed}\n{difference}");
            differences.push(difference);
        }
        if sent >= commands || differences.len() == limit {
            break;
        }
    }
    println!("{sent} random commands, {} differences", differences.len());
    differences
}

#[test]
#[ignore = "rewrites conformance/cases: use `conformance/run record`"]
fn record() {
    for file in CaseFile::all() {
        fs::write(&file.path, play_on(Flavor::Redis, &file)).unwrap();
    }
}

#[test]
fn redis_and_leasehold_both_answer_the_cases_as_recorded() {
    for file in CaseFile::all() {
        let stale = file.differences(&play_on(Flavor::Redis, &file));
        assert!(stale.is_empty(), "Redis does not answer as recorded:\n{}", stale.join("\n"));
        let differences = file.differences(&file.play_on_leasehold());
        assert!(differences.is_empty(), "leasehold differs from Redis:\n{}", differences.join("\n"));
    }
}

/// leasehold copies Redis, not Valkey. Playing the cases on Valkey shows how far apart two real servers are,
/// and that a replay can fail.
#[test]
fn the_cases_tell_valkey_from_redis() {
    let (mut steps, mut differences) = (0, Vec::new());
    for file in CaseFile::all() {
        steps += file.steps().count();
        differences.extend(file.differences(&play_on(Flavor::Valkey, &file)));
    }
    println!(
        "{}\nValkey differs from Redis in {} of {steps} steps",
        differences.join("\n"),
        differences.len()
    );
    assert!(!differences.is_empty());
}

#[test]
fn random_commands_get_the_replies_that_redis_gives() {
    let (redis, ours) = (RealServer::redis(), Server::builder().start().unwrap());
    let commands = setting("COMPARE_COMMANDS", DEFAULT_COMMANDS);
    assert!(search([redis.addr(), ours.addr()], commands, MAX_DIFFERENCES).is_empty(), "see the steps above");
}

#[test]
fn a_wrong_handler_is_caught_and_shrunk_to_a_few_steps() {
    // The broken server runs ZRANK when it is sent ZREVRANK. That takes the name ZRANK away from it, so the
    // correct server gives up that name too.
    let broken =
        RealServer::start(Flavor::Redis, "rename-command ZREVRANK \"\"\nrename-command ZRANK ZREVRANK");
    let redis = RealServer::start(Flavor::Redis, "rename-command ZRANK \"\"");
    let differences = search([redis.addr(), broken.addr()], DEFAULT_COMMANDS, 1);
    let [difference] = &differences[..] else { panic!("the comparison missed it") };
    assert!(difference.steps.len() <= 12, "{difference}");
    assert!(difference.to_string().to_uppercase().contains("RANK"), "{difference}");
}

#[test]
fn every_command_that_takes_a_key_has_a_template() {
    let ours = Server::builder().start().unwrap();
    // A leading `!` only tells the generator not to corrupt that command's arguments.
    let templates: Vec<_> = grammar::TEMPLATES.lines().map(|line| line.trim_start_matches('!')).collect();
    let mut commands = Target::connect(ours.addr()).commands();
    commands.retain(|(_, info)| {
        let flags = info.items()[2].items();
        flags.iter().any(|flag| ["write", "readonly"].contains(&&*flag.text()))
    });
    commands.retain(|(name, _)| !name.starts_with("eval") && !name.starts_with("flush"));
    let names = commands.into_iter().map(|(name, _)| name.to_uppercase().replace('|', " ") + " ");
    let missing: Vec<_> =
        names.filter(|name| !templates.iter().any(|line| format!("{line} ").starts_with(name))).collect();
    assert!(missing.is_empty(), "add to commands.txt: {missing:?}");
}

/// Clients route commands by what `COMMAND` says of their arity, their writing and their keys.
#[test]
fn the_command_table_agrees_with_redis() {
    let (redis, ours) = (RealServer::redis(), Server::builder().start().unwrap());
    let [expected, received] = [redis.addr(), ours.addr()].map(|addr| {
        let commands = Target::connect(addr).commands().into_iter().map(|(name, info)| {
            let [_, arity, flags, first, last, stride, ..] = info.items() else { panic!("{name}: {info}") };
            let mut flags: Vec<_> = flags.items().iter().map(|flag| flag.text()).collect();
            flags.retain(|flag| {
                ["write", "readonly", "noscript", "blocking", "movablekeys"].contains(&flag.as_str())
            });
            format!("{name} {arity} {flags:?} keys {first} {last} {stride}")
        });
        commands.collect::<Vec<_>>()
    });
    let wrong: Vec<_> = received.iter().filter(|row| !expected.contains(row)).collect();
    assert!(wrong.is_empty(), "Redis describes these otherwise: {wrong:#?}");
}
