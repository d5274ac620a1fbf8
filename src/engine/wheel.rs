//! A hierarchical timer wheel. It reads no clock: the caller passes the time.
//!
//! Timers are kept in *buckets* by deadline, on several *levels*. A bucket spans 1 ms on level 0, 64 ms on
//! level 1, and 64ⁿ ms on level `n`. A timer starts on the lowest level whose buckets extend as far as its
//! deadline, *cascades* to lower levels as the deadline nears, and fires from level 0.
//!
//! Each level has 128 buckets, which together span two buckets of the level above. A bucket's timers
//! therefore fit on the level below as soon as the preceding bucket begins. From then on they cascade a few
//! at a time, on each call of [`Wheel::pop_due`], so even a million timers in one bucket cause no long pause.
//!
//! Each bucket is a circular doubly linked list, so inserting and cancelling are O(1). The list's *nodes* are
//! numbered: first the heads of all buckets, and then the timers.

use std::num::NonZeroU32;

use super::pages::Pages;

/// A bucket spans 2⁶, or 64, times as much time as a bucket of the level below.
const LEVEL_BITS: usize = 6;
/// Enough levels for any 64-bit deadline.
const LEVELS: usize = (u64::BITS as usize).div_ceil(LEVEL_BITS);
/// One bucket for each bit of a level's mask in `Wheel::occupied`.
const BUCKETS_PER_LEVEL: u64 = u128::BITS as u64;
/// Nodes below this number are the heads of the buckets' lists. The other nodes are timers.
const HEAD_NODES: u32 = LEVELS as u32 * BUCKETS_PER_LEVEL as u32;
/// On each level, the most timers that one call of `pop_due` cascades ahead of time.
const EARLY_CASCADE_TIMERS: usize = 256;

/// Identifies a timer until it fires or is cancelled. The number is the timer's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimerId(NonZeroU32);

/// A node's neighbours in its list.
#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

struct Timer<T> {
    deadline_ms: u64,
    links: Links,
    payload: T,
}

pub(crate) struct Wheel<T> {
    /// The head node of each bucket's list.
    heads: Box<[Links]>,
    /// For each level, a bit for each bucket that has timers.
    occupied: [u128; LEVELS],
    timers: Pages<Timer<T>>,
    /// The first unused timer node. Each unused node's `links.next` is the next unused node, or 0 at the end.
    free: Option<NonZeroU32>,
    /// The time to which the wheel has advanced. It is never past the start of an occupied bucket.
    elapsed_ms: u64,
    /// No timer is due, and no bucket needs to cascade, before this time.
    wake_ms: u64,
}

impl<T: Copy> Wheel<T> {
    pub const TIMER_BYTES: usize = size_of::<Timer<T>>();

    pub fn new(now_ms: u64) -> Self {
        Wheel {
            heads: (0..HEAD_NODES).map(|head| Links { previous: head, next: head }).collect(),
            occupied: [0; LEVELS],
            timers: Pages::default(),
            free: None,
            elapsed_ms: now_ms,
            wake_ms: u64::MAX,
        }
    }

    /// When [`pop_due`](Self::pop_due) should next be called. No timer is due earlier.
    pub fn wake_ms(&self) -> u64 {
        self.wake_ms
    }

    #[inline]
    pub fn insert(&mut self, deadline_ms: u64, payload: T) -> TimerId {
        let timer = Timer { deadline_ms, links: Links { previous: 0, next: 0 }, payload };
        let node = match self.free {
            Some(node) => {
                self.free = NonZeroU32::new(std::mem::replace(self.timer(node.get()), timer).links.next);
                node
            }
            None => {
                NonZeroU32::new(HEAD_NODES + self.timers.push(timer) as u32).expect("HEAD_NODES is not zero")
            }
        };
        self.add_to_bucket(node.get(), deadline_ms);
        TimerId(node)
    }

    #[inline]
    pub fn cancel(&mut self, TimerId(node): TimerId) -> T {
        self.unlink(node.get());
        let next_free = self.free.replace(node).map_or(0, NonZeroU32::get);
        let timer = self.timer(node.get());
        timer.links.next = next_free;
        timer.payload
    }

    pub fn deadline_ms(&self, id: TimerId) -> u64 {
        self.timers[(id.0.get() - HEAD_NODES) as usize].deadline_ms
    }

    pub fn payload_mut(&mut self, id: TimerId) -> &mut T {
        &mut self.timer(id.0.get()).payload
    }

    /// Removes the earliest timer, if its deadline is at or before `now_ms`.
    #[inline]
    pub fn pop_due(&mut self, now_ms: u64) -> Option<T> {
        if now_ms < self.wake_ms {
            self.elapsed_ms = self.elapsed_ms.max(now_ms);
            return None;
        }
        self.advance(now_ms)
    }

    fn advance(&mut self, now_ms: u64) -> Option<T> {
        // On a tie the higher level goes first, since it may hold timers for that very millisecond.
        while let Some((level, bucket)) =
            self.first_buckets().rev().min_by_key(|&(level, bucket)| start_ms(level, bucket))
        {
            if start_ms(level, bucket) > now_ms {
                break;
            }
            self.elapsed_ms = start_ms(level, bucket);
            if level == 0 {
                let first = NonZeroU32::new(self.heads[head_node(level, bucket) as usize].next)?;
                return Some(self.cancel(TimerId(first)));
            }
            self.cascade(level, bucket, usize::MAX);
        }
        self.elapsed_ms = self.elapsed_ms.max(now_ms);
        for level in 1..LEVELS {
            self.cascade(level, bucket_at(level, self.elapsed_ms) + 1, EARLY_CASCADE_TIMERS);
        }
        self.wake_ms =
            self.first_buckets().map(|(level, bucket)| next_work_ms(level, bucket)).min().unwrap_or(u64::MAX);
        if self.occupied == [0; LEVELS] {
            // No timer is left, so the nodes' memory can be freed.
            (self.timers, self.free) = (Pages::default(), None);
        }
        None
    }

    /// The level and number of the first occupied bucket on each level that has one.
    fn first_buckets(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        self.occupied.iter().enumerate().filter(|(_, occupied)| **occupied != 0).map(|(level, occupied)| {
            let current = bucket_at(level, self.elapsed_ms);
            // A level's buckets form a ring. The rotation moves the current bucket's bit to position 0.
            let buckets_ahead = occupied.rotate_right((current % BUCKETS_PER_LEVEL) as u32).trailing_zeros();
            (level, current + u64::from(buckets_ahead))
        })
    }

    /// Moves up to `max_timers` timers from a bucket to lower levels.
    fn cascade(&mut self, level: usize, bucket: u64, max_timers: usize) {
        for _ in 0..max_timers {
            let first = self.heads[head_node(level, bucket) as usize].next;
            let is_bucket_empty = first < HEAD_NODES;
            if is_bucket_empty {
                return;
            }
            self.unlink(first);
            let deadline_ms = self.timer(first).deadline_ms;
            self.add_to_bucket(first, deadline_ms);
        }
    }

    /// Appends a timer to its bucket on the lowest level whose buckets extend as far as its deadline.
    #[inline]
    fn add_to_bucket(&mut self, node: u32, deadline_ms: u64) {
        let deadline_ms = deadline_ms.max(self.elapsed_ms);
        let reaches_deadline = |&level: &usize| {
            bucket_at(level, deadline_ms) - bucket_at(level, self.elapsed_ms) < BUCKETS_PER_LEVEL
        };
        let level = (0..LEVELS).find(reaches_deadline).expect("the top level spans every u64");
        let bucket = bucket_at(level, deadline_ms);
        let head = head_node(level, bucket);
        let previous = std::mem::replace(&mut self.links(head).previous, node);
        self.links(previous).next = node;
        *self.links(node) = Links { previous, next: head };
        self.occupied[level] |= 1 << (bucket % BUCKETS_PER_LEVEL);
        self.wake_ms = self.wake_ms.min(next_work_ms(level, bucket));
    }

    #[inline]
    fn unlink(&mut self, node: u32) {
        let Links { previous, next } = *self.links(node);
        self.links(previous).next = next;
        self.links(next).previous = previous;
        // If only the head is left, the bucket is now empty.
        if previous == next {
            self.occupied[next as usize / BUCKETS_PER_LEVEL as usize] &=
                !(1 << (u64::from(next) % BUCKETS_PER_LEVEL));
        }
    }

    #[inline]
    fn links(&mut self, node: u32) -> &mut Links {
        if node < HEAD_NODES { &mut self.heads[node as usize] } else { &mut self.timer(node).links }
    }

    #[inline]
    fn timer(&mut self, node: u32) -> &mut Timer<T> {
        &mut self.timers[(node - HEAD_NODES) as usize]
    }
}

/// The number of the bucket that contains a time, counted from time 0 without wrapping around.
fn bucket_at(level: usize, time_ms: u64) -> u64 {
    time_ms >> (level * LEVEL_BITS)
}

fn start_ms(level: usize, bucket: u64) -> u64 {
    bucket << (level * LEVEL_BITS)
}

/// When a bucket's timers fire or, above level 0, when they can begin to cascade.
fn next_work_ms(level: usize, bucket: u64) -> u64 {
    start_ms(level, bucket - u64::from(level > 0))
}

/// The node that is the head of a bucket's list.
fn head_node(level: usize, bucket: u64) -> u32 {
    (level as u64 * BUCKETS_PER_LEVEL + bucket % BUCKETS_PER_LEVEL) as u32
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_wheel_agrees_with_an_ordered_set() {
        for seed in 0..150 {
            let mut random = fastrand::Rng::with_seed(seed);
            // Returns a number of up to `max_bits` bits. Every magnitude is about equally likely.
            let random_ms =
                |random: &mut fastrand::Rng, max_bits: u32| random.u64(..) >> (63 - random.u32(..max_bits));
            let mut now = random_ms(&mut random, 50);
            let (mut wheel, mut expected) = (Wheel::new(now), BTreeMap::new());
            for serial in 0..1000 {
                match random.u8(..4) {
                    0 | 1 => {
                        let bits = if random.bool() { 16 } else { 64 };
                        let deadline = now.saturating_add(random_ms(&mut random, bits));
                        expected.insert((deadline, serial), wheel.insert(deadline, (deadline, serial)));
                    }
                    2 if !expected.is_empty() => {
                        let key = *expected.keys().nth(random.usize(..expected.len())).unwrap();
                        assert_eq!(wheel.cancel(expected.remove(&key).unwrap()), key, "seed {seed}");
                    }
                    _ => {
                        // The size of the clock's steps varies with the seed, from 8 to 62 bits at most.
                        now = now.saturating_add(random_ms(&mut random, 8 + seed as u32 % 55));
                        while let Some(fired) = wheel.pop_due(now) {
                            let (deadline, _) = fired;
                            let (earliest_deadline, _) = *expected.keys().next().unwrap();
                            assert_eq!(deadline, earliest_deadline, "seed {seed}: out of order");
                            assert!(
                                deadline <= now && expected.remove(&fired).is_some(),
                                "seed {seed}: early"
                            );
                        }
                        assert!(expected.keys().all(|&(deadline, _)| deadline > now), "seed {seed}: late");
                    }
                }
                assert!(
                    expected.keys().take(1).all(|&(first, _)| wheel.wake_ms() <= first),
                    "seed {seed}: oversleeps"
                );
            }
        }
    }

    #[test]
    fn a_crowded_bucket_cascades_in_pieces_before_it_is_due() {
        let mut wheel = Wheel::new(0);
        // These timers start on level 2, so they must cascade twice.
        for _ in 0..10 * EARLY_CASCADE_TIMERS {
            wheel.insert(100_000, ());
        }
        let mut calls = 0;
        while wheel.wake_ms() < 100_000 {
            assert_eq!(wheel.pop_due(wheel.wake_ms()), None);
            calls += 1;
        }
        assert_eq!(calls, 20, "ten pieces on each of two levels");
        assert_eq!(wheel.occupied[1..], [0; LEVELS - 1]);
    }
}
