//! Durability, with real files and real processes. Power loss is tested in `src/journal`, on a
//! simulated disk.

mod embedded;
mod fixture;
mod fixture_2;
mod fixture_holders;
mod kills;
mod load;
pub mod serve;
mod tokens;
