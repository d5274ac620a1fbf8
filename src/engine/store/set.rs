//! Sets, which are stored as hashes whose values are all empty.

use std::ops::Deref;

use super::{Edit, Effect, Hash};

/// The hash is boxed so that holding a set does not make the `Value` enum larger.
#[derive(Clone, Debug, Default)]
pub(crate) struct Set(pub Box<Hash>);

impl Deref for Set {
    type Target = Hash;

    fn deref(&self) -> &Hash {
        &self.0
    }
}

impl Set {
    /// Builds a set from members that are all different, which saves searching for each.
    pub fn from_distinct(members: &[&[u8]]) -> Set {
        Set(Box::new(Hash::from_distinct_fields(members)))
    }

    pub fn contains(&self, member: &[u8]) -> bool {
        self.get(member).is_some()
    }

    pub fn members(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|(member, _)| member)
    }
}

// `Edit::change` records an effect in the journal, and returns the set so that the change can be made.
impl Edit<'_, Set> {
    /// Returns whether the member is new.
    pub fn add(&mut self, member: &[u8]) -> bool {
        !self.contains(member) && self.change(Effect::SetAdd { member }).0.insert(member, b"")
    }

    /// Returns whether the member was there.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.contains(member) && self.change(Effect::SetRemove { member }).0.delete(member).is_some()
    }
}
