//! A seeded simulation of real clients and real engines, on one thread and in simulated time.
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | Derives from the seed which locks are used, by how many clients, and what goes wrong |
//! | `process`, `workload` | A program with real clients and a manual clock, and the tasks that it runs |
//! | `node` | A server: an engine with its journal |
//! | `network` | Delays and loses packets, and cuts connections |
//! | `world` | Runs a plan, by moving time from one event to the next |
//! | `history`, `checker` | The record of a run, and the check that it violates no guarantee |
//! | `races` | Scripted tests of races in the client that random runs would rarely hit |
//!
//! Nothing here depends on real time or on another thread's progress, so a seed always gives the same run.
//! The environment variable `SIMULATION_SEEDS` chooses the seeds, as `17` or `0..10000`. With a single seed,
//! the history is printed.

mod checker;
mod history;
mod network;
mod node;
mod plan;
mod process;
mod races;
mod tests;
mod workload;
mod world;

use std::time::Duration;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// A random duration from `least` to `most`. Every order of magnitude is equally likely, because races occur
/// at every scale.
fn random_duration(random: &mut fastrand::Rng, least: Duration, most: Duration) -> Duration {
    let (least, most) = (least.as_micros() as u64, most.as_micros() as u64);
    let halvings = random.u32(0..=(most / least).ilog2());
    let ceiling = most >> halvings;
    Duration::from_micros(random.u64(least.max(ceiling / 2)..=ceiling))
}

/// Returns true with a probability of one in `n`.
fn one_in(random: &mut fastrand::Rng, n: u32) -> bool {
    random.u32(..n) == 0
}
