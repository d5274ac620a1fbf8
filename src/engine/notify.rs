//! Keyspace notifications: pub/sub messages about changes to keys.
//!
//! The setting `notify-keyspace-events` is a set of letters. `K` and `E` select the channels, and each other
//! letter selects a class of events, such as `h` for hashes. `A` is short for the common classes.

use super::Engine;
use super::pubsub::Topic;
use super::store::KeyChange;

/// Every letter of `notify-keyspace-events`, in the order that Redis prints them.
const FLAG_LETTERS: &[u8] = b"g$lshzxetdanocKEmSTIV";
/// The letters that `A` stands for. [`FLAG_LETTERS`] begins with them, so they have the lowest bits.
const LETTERS_OF_A: &[u8] = b"g$lshzxetda";
/// The letters that Redis leaves out when it prints `A`, although `A` does not include them.
const LETTERS_HIDDEN_BY_A: &[u8] = b"noc";

/// The value of `notify-keyspace-events`. Bit `n` is set if the value has letter `n` of [`FLAG_LETTERS`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NotificationFlags(u32);

/// The letter's bit in [`NotificationFlags`], or `None` if the letter is unknown.
fn bit(letter: u8) -> Option<u32> {
    FLAG_LETTERS.iter().position(|&known| known == letter).map(|index| 1 << index)
}

impl NotificationFlags {
    /// Returns `None` if a letter is unknown.
    pub fn parse(letters: &[u8]) -> Option<NotificationFlags> {
        const BITS_OF_A: u32 = (1 << LETTERS_OF_A.len()) - 1;
        let bits = |letter| if letter == b'A' { Some(BITS_OF_A) } else { bit(letter) };
        letters.iter().try_fold(0, |all, &letter| Some(all | bits(letter)?)).map(NotificationFlags)
    }

    /// The value as `CONFIG GET` prints it.
    pub fn letters(self) -> String {
        let has_a = LETTERS_OF_A.iter().all(|&letter| self.has(letter));
        let is_replaced_by_a =
            |letter: &u8| has_a && (LETTERS_OF_A.contains(letter) || LETTERS_HIDDEN_BY_A.contains(letter));
        let others = FLAG_LETTERS.iter().filter(|letter| self.has(**letter) && !is_replaced_by_a(letter));
        has_a.then_some('A').into_iter().chain(others.map(|&letter| char::from(letter))).collect()
    }

    /// Whether any letter is set.
    #[inline]
    pub fn is_on(self) -> bool {
        self.0 != 0
    }

    fn has(self, letter: u8) -> bool {
        bit(letter).is_some_and(|bit| self.0 & bit != 0)
    }
}

impl Engine {
    pub(super) fn set_notifications(&mut self, flags: NotificationFlags) {
        self.notifications = flags;
        self.store.are_notifications_on = flags.is_on();
    }

    /// Publishes a change on its keyspace and keyevent channels, if the flags select them.
    pub(super) fn notify(&mut self, KeyChange { db, key, event }: KeyChange) {
        if self.pubsub.is_empty() || !self.notifications.has(event.class()) {
            return;
        }
        let event = event.name().as_bytes();
        // A keyspace channel is named after the key, and its message is the event. A keyevent channel is
        // named after the event, and its message is the key.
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
