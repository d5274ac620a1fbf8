//! Marker types for the extra methods that some guards have.

/// Marks a [`Lock`](crate::Lock) or [`Guard`](crate::Guard) that has no extra methods. Locks and guards with
/// other markers convert to this one with `into`.
#[derive(Debug)]
pub enum Plain {}

/// Marks a [`Lock`](crate::Lock) whose guard has a fencing [`token`](crate::Guard::token).
#[derive(Debug)]
pub enum Fenced {}

/// Marks a [`Lock`](crate::Lock) whose guard can [`downgrade`](crate::Guard::downgrade) to a read lock.
#[derive(Debug)]
pub enum Writer {}
