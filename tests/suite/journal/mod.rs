//! Durability, with real files and real processes. The library's own tests have a disk that loses power.

mod embedded;
mod fixture;
#[cfg(all(unix, feature = "cli"))]
mod kills;
#[cfg(all(unix, feature = "cli"))]
mod load;
#[cfg(all(unix, feature = "cli"))]
mod serve;
