//! Keyspace notifications.

use super::Engine;
use super::pubsub::Topic;
use super::store::KeyChange;

/// Every letter of `notify-keyspace-events`, in the order that Redis prints them.
const LETTERS: &[u8] = b"g$lshzxetdanocKEmSTIV";
/// What `A` stands for.
const ALL: &[u8] = b"g$lshzxetda";
/// The letters that are not printed beside `A`.
const PRINTED_AS_ALL: usize = ALL.len() + b"noc".len();

/// A set of [`LETTERS`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NotificationFlags(u32);

fn bit(letter: u8) -> Option<u32> {
    LETTERS.iter().position(|&known| known == letter).map(|index| 1 << index)
}

impl NotificationFlags {
    pub fn parse(letters: &[u8]) -> Option<NotificationFlags> {
        let bits = |letter| if letter == b'A' { Some((1 << ALL.len()) - 1) } else { bit(letter) };
        letters.iter().try_fold(0, |all, &letter| Some(all | bits(letter)?)).map(NotificationFlags)
    }

    pub fn letters(self) -> String {
        let all = ALL.iter().all(|&letter| self.has(letter));
        let rest = LETTERS[if all { PRINTED_AS_ALL } else { 0 }..].iter().filter(|&&letter| self.has(letter));
        all.then_some('A').into_iter().chain(rest.map(|&letter| char::from(letter))).collect()
    }

    #[inline]
    pub fn is_on(self) -> bool {
        self.0 != 0
    }

    fn has(self, letter: u8) -> bool {
        bit(letter).is_some_and(|bit| self.0 & bit != 0)
    }
}

impl Engine {
    pub(super) fn set_notifications(&mut self, classes: NotificationFlags) {
        self.notifications = classes;
        self.store.are_notifications_on = classes.is_on();
    }

    pub(super) fn notify(&mut self, KeyChange { db, key, event }: KeyChange) {
        if self.pubsub.is_idle() || !self.notifications.has(event.class()) {
            return;
        }
        let event = event.name().as_bytes();
        for (letter, prefix, subject, message) in
            [(b'K', "keyspace", key, event), (b'E', "keyevent", event, key)]
        {
            if self.notifications.has(letter) {
                let channel = [format!("__{prefix}@{db}__:").as_bytes(), subject].concat();
                self.publish(Topic::Channel, &channel, message);
            }
        }
    }
}
