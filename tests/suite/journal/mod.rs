//! Durability, with real files and real processes. The library's own tests have a disk that loses power.

mod embedded;
mod fixture;
mod fixture_2;
mod fixture_holders;
mod kills;
mod load;
pub mod serve;
mod tokens;
