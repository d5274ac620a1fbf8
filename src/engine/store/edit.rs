//! Changes a value in place, through a guard that journals each change and does the bookkeeping when dropped.

use std::marker::PhantomData;
use std::ops::Deref;

use super::{Blob, Db, Effect, Event, ValueType};
use crate::model::Class;

/// A key's value, open for changes. It dereferences to the value for reading. The module of each value type
/// adds the methods that change the value.
///
/// On drop, if anything changed, the keyspace event is queued for the engine to report, and a collection that
/// is now empty is removed. A key that was created for the edit but never changed is removed too.
pub(crate) struct Edit<'a, T: ValueType> {
    db: Db<'a>,
    key: &'a [u8],
    /// The key's index in its database's table.
    position: usize,
    event: Event,
    /// Whether the key was created for this edit.
    created: bool,
    /// The value's size before its first change, or `None` while it is unchanged.
    bytes_before: Option<usize>,
    value_type: PhantomData<T>,
}

impl<'a, T: ValueType> Edit<'a, T> {
    #[inline]
    pub(super) fn new(db: Db<'a>, key: &'a [u8], position: usize, event: Event, created: bool) -> Self {
        Edit { db, key, position, event, created, bytes_before: None, value_type: PhantomData }
    }

    /// Journals `effect` and returns the value. The caller must make exactly the change that `effect`
    /// describes.
    #[inline(always)]
    pub(super) fn change(&mut self, effect: Effect) -> &mut T {
        self.db.journal(self.key, effect);
        let value = &mut self.db.entry_mut(self.position).value;
        self.bytes_before.get_or_insert_with(|| value.heap_bytes());
        T::of_mut(value).expect("the type was checked on opening")
    }

    /// Returns the value for a change that is not journalled. The change must not alter the value's size.
    pub(super) fn change_without_journal(&mut self) -> &mut T {
        T::of_mut(&mut self.db.entry_mut(self.position).value).expect("the type was checked on opening")
    }

    /// Replaces the event that will be reported, for a command that knows its event only after the edit has
    /// begun.
    pub fn set_event(&mut self, event: Event) {
        self.event = event;
    }

    /// Whether the key did not exist before this edit.
    pub fn is_new(&self) -> bool {
        self.created
    }
}

impl<T: ValueType> Deref for Edit<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        T::of(&self.db.entry(self.position).value).expect("the type was checked on opening")
    }
}

impl<T: ValueType> Drop for Edit<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let Some(bytes_before) = self.bytes_before else {
            if self.created {
                self.db.remove_entry(self.position);
            }
            return;
        };
        let value = &self.db.entry(self.position).value;
        let (bytes, is_emptied) = (value.heap_bytes(), value.is_empty_collection());
        self.db.update_bytes(bytes_before, bytes);
        // A key whose class is not `Data` is a lock or a candidate. Emptying such a key releases it, and any
        // other change may show that it is not a lock after all.
        if self.db.entry(self.position).class != Class::Data {
            if is_emptied {
                self.db.record_if_long_hold(self.position);
            }
            let entry = self.db.entry(self.position);
            let class = entry.class_after_edit(self.key);
            if class != entry.class {
                self.db.set_class(self.position, class);
            }
        }
        if self.created {
            self.db.note_change(self.key, Event::New);
        }
        self.db.note_change(self.key, self.event);
        if is_emptied {
            self.db.journal(self.key, Effect::Remove);
            self.db.remove_entry(self.position);
            self.db.note_change(self.key, Event::Del);
        }
    }
}

impl Edit<'_, Blob> {
    /// Replaces the string, and keeps the key's TTL.
    pub fn assign(&mut self, string: &[u8]) {
        *self.change(Effect::Assign { string }) = string.into();
    }

    /// Overwrites the string from `offset` on, as `SETRANGE` does.
    pub fn splice(&mut self, offset: usize, patch: &[u8]) {
        self.change(Effect::Splice { offset, patch }).splice(offset, patch);
    }
}
