//! Runs the simulation for a range of seeds, and shows that the checker detects each kind of violation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::catch_unwind;
use std::time::Duration;

use super::checker::{Rules, Violation, check};
use super::history::{Attempt, AttemptEvent, HistoryEvent, QueueReply, Share};
use super::plan::{FaultLevel, NODES, Plan, Recovery};
use super::workload::{LATCH_COUNT, LOCK_TYPES};
use super::{SECOND, world};

const DEFAULT_SEEDS: Range<u64> = 0..100;

const RULES: Rules = Rules {
    fault_free: false,
    // A renewed lease at least this long must survive the faults. With `MAX`, any lease may be lost.
    safe_lease: Duration::MAX,
    latch_count: LATCH_COUNT,
    // The keys that may remain at the end: fencing token counters, semaphores and latches.
    permanent_key_prefixes: &["redisson_lock_token:", "count:"],
};

struct Run {
    history: Vec<(Duration, HistoryEvent)>,
    /// Each violation, with the index in `history` of the event that showed it.
    violations: Vec<(Violation, usize)>,
}

fn run(plan: Plan) -> Run {
    let rules = match plan.fault_level {
        FaultLevel::None => Rules { fault_free: true, safe_lease: Duration::ZERO, ..RULES },
        FaultLevel::Network => Rules { safe_lease: 3 * SECOND, ..RULES },
        FaultLevel::All => RULES,
    };
    let history = world::run(plan);
    Run { violations: check(&history, rules), history }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.trim().parse::<u64>().expect("SIMULATION_SEEDS is like 17 or 0..10000");
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "SIMULATION_SEEDS names no seed");
    seeds
}

/// Counts the kinds of event in a history, so that a test can show that the runs exercise each of them.
fn count_events(history: &[(Duration, HistoryEvent)], counts: &mut BTreeMap<&str, u64>) {
    for (_, event) in history {
        let name = match event {
            // A grant is counted under its lock's name. `index` points to the attempt's `Requested` event,
            // whose `shares` list the locks that the attempt asks for.
            HistoryEvent::Attempt(index, AttemptEvent::Granted { .. }) => match &history[*index].1 {
                HistoryEvent::Attempt(_, AttemptEvent::Requested(Attempt { shares, .. }))
                    if shares.len() == 1 =>
                {
                    shares[0].lock
                }
                _ => "multi-lock",
            },
            HistoryEvent::Attempt(_, AttemptEvent::Downgraded { .. }) => "downgrade",
            HistoryEvent::Attempt(_, AttemptEvent::Lost) => "loss",
            HistoryEvent::Attempt(_, AttemptEvent::Cancelled) => "cancellation",
            HistoryEvent::Answered { answer: QueueReply::GrantedAfterWaiting, .. } => "hand-over",
            // A latch has no grants, so a successful wait is counted under the latch's name instead.
            HistoryEvent::Latch { open: true, .. } => "count:latch",
            HistoryEvent::ForceReleased(_) => "forced release",
            HistoryEvent::Paused { .. } => "pause",
            HistoryEvent::Killed { .. } => "kill",
            // A note is an event that the checker ignores, such as a network partition.
            HistoryEvent::Note(name, _) => name,
            _ => continue,
        };
        *counts.entry(name).or_default() += 1;
    }
}

#[test]
fn every_promise_holds_for_every_seed() {
    let (seeds, mut counts, mut failures) = (seeds(), BTreeMap::new(), Vec::new());
    let seed_count = seeds.end - seeds.start;
    for seed in seeds {
        let Ok(Run { history, violations }) = catch_unwind(|| run(Plan::new(seed))) else {
            failures.push(format!("SIMULATION_SEEDS={seed}: a panic"));
            continue;
        };
        if seed_count == 1 {
            println!("{:?}", Plan::new(seed));
            history.iter().for_each(|(at, event)| println!("{:11.6} {event:?}", at.as_secs_f64()));
        }
        if let Some(&(violation, index)) = violations.first() {
            failures.push(format!("SIMULATION_SEEDS={seed}: {violation:?} at {:?}", history[index]));
        }
        count_events(&history, &mut counts);
    }
    println!("{seed_count} seeds: {counts:?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    // With enough seeds, every type of lock and every kind of event must have occurred.
    if seed_count >= DEFAULT_SEEDS.end {
        let event_names = "multi-lock,downgrade,loss,cancellation,hand-over,forced release,pause,kill,\
            partition,slow server,stop,stall,disconnect,lost reply,lost push,batch script";
        for name in LOCK_TYPES.iter().map(|kind| kind.name()).chain(event_names.split(',')) {
            assert!(counts.contains_key(name), "no run had a {name}");
        }
    }
}

#[test]
fn a_seed_replays_the_same_way() {
    for seed in seeds().step_by(10) {
        assert!(run(Plan::new(seed)).history == run(Plan::new(seed)).history, "SIMULATION_SEEDS={seed}");
    }
}

/// Picks plans that stop and restart node 0, which serves every lock. Applies `make_unsafe` to each plan, and
/// runs the plans until the checker has reported all of `expected`.
#[track_caller]
fn assert_caught(make_unsafe: impl Fn(&mut Plan), expected: &[Violation]) {
    let mut missed = BTreeSet::from_iter(expected);
    let node = 0;
    let mut plans = (0..1000).map(Plan::new).filter(|plan| plan.stops(node));
    while !missed.is_empty() {
        let mut plan = plans.next().unwrap_or_else(|| panic!("the checker never found {missed:?}"));
        // Skip plans with semaphores or latches, whose names start with `count:`. If a restart loses a
        // semaphore or a latch, it is not created again, so its waiters would wait for ever.
        if plan.kinds.iter().all(|kind| !kind.name().starts_with("count:")) {
            make_unsafe(&mut plan);
            run(plan).violations.iter().for_each(|(violation, _)| _ = missed.remove(violation));
        }
    }
}

/// The violations that follow when a server loses its data.
const DATA_LOSS_VIOLATIONS: &[Violation] =
    &[Violation::TwoHolders, Violation::TokenDidNotRise, Violation::EndedEarly];

#[test]
fn the_checker_catches_a_restart_without_the_journal() {
    assert_caught(|plan| plan.recovery = Recovery::Nothing, DATA_LOSS_VIOLATIONS);
}

#[test]
fn the_checker_catches_a_failover_to_a_replica_that_lags() {
    assert_caught(|plan| plan.recovery = Recovery::Replica, DATA_LOSS_VIOLATIONS);
}

#[test]
fn the_checker_catches_a_server_whose_clock_runs_too_fast() {
    // Each node's clock runs 20% fast.
    let micros_per_ms = 1200;
    assert_caught(
        |plan| plan.clock_rates = [micros_per_ms; NODES],
        &[Violation::TwoHolders, Violation::EndedEarly],
    );
}

#[test]
fn the_checker_catches_each_other_violation() {
    let attempt_number = 0;
    let at_second = |second: u32, event| (second * SECOND, HistoryEvent::Attempt(attempt_number, event));
    let shares = vec![Share { lock: "a", units: 1, capacity: 1 }];
    let requested = at_second(
        0,
        AttemptEvent::Requested(Attempt { process: 0, shares, wait: SECOND, lease: SECOND, renewed: true }),
    );
    let granted = at_second(0, AttemptEvent::Granted { until: SECOND, token: None });
    let at_start = |event| (Duration::ZERO, event);
    let answered = |answer, owner: &str| {
        at_start(HistoryEvent::Answered {
            answer,
            node: 0,
            connection: 0,
            lock: "a".into(),
            owner: owner.into(),
        })
    };
    let queued = |owner| answered(QueueReply::Queued, owner);
    // Each case has a violation, and the events that follow `requested`. The last event shows the violation.
    let cases = [
        // The guard claims to be valid at its deadline.
        (Violation::SilentLoss, vec![granted.clone(), at_second(1, AttemptEvent::Done { valid: true })]),
        // The guard reports its loss a second late.
        (Violation::SilentLoss, vec![granted.clone(), at_second(2, AttemptEvent::Lost)]),
        // The guard reports a renewal when its deadline has already come.
        (
            Violation::SilentLoss,
            vec![granted.clone(), at_second(1, AttemptEvent::Renewed { until: 2 * SECOND })],
        ),
        // The lock was deleted, but the release reports that it was held to the end.
        (
            Violation::SilentLoss,
            vec![
                granted,
                at_start(HistoryEvent::ForceReleased("a")),
                at_second(0, AttemptEvent::Released { held: true }),
            ],
        ),
        (
            Violation::QueueJumped,
            vec![queued("ann"), queued("bob"), answered(QueueReply::GrantedAfterWaiting, "bob")],
        ),
        (Violation::QueueJumped, vec![queued("ann"), answered(QueueReply::GrantedAtOnce, "bob")]),
        // In the next two cases, the attempt gives up before its wait of one second is over.
        (Violation::WrongWait, vec![at_second(0, AttemptEvent::Busy)]),
        (Violation::WrongWait, vec![at_second(0, AttemptEvent::Unavailable)]),
        // The latch opens although nobody has counted it down.
        (
            Violation::WrongWait,
            vec![at_start(HistoryEvent::Latch { requested_at: Duration::ZERO, open: true })],
        ),
        // After `FinalCheck`, no request may fail, every lock must be free and no lock's key may remain.
        (
            Violation::NeedlessFailure,
            vec![at_start(HistoryEvent::FinalCheck), at_second(0, AttemptEvent::Failed(String::new()))],
        ),
        (Violation::LeftBehind, vec![at_start(HistoryEvent::FinalCheck), at_second(1, AttemptEvent::Busy)]),
        (Violation::LeftBehind, vec![at_start(HistoryEvent::Leftover("a".into()))]),
    ];
    for (violation, mut history) in cases {
        history.insert(0, requested.clone());
        assert_eq!(check(&history, RULES), [(violation, history.len() - 1)], "{history:?}");
    }
}
