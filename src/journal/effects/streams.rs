//! Encodes and decodes streams for the journal. A change to a stream is written as a numeric code followed by
//! its values. A whole stream is written as the changes that would rebuild it, followed by the code `END`.
//!
//! A [`Message`] is not a stream entry. It is the producer ID (`producer`) and idempotent ID (`name`) that
//! `XADD IDMP` gives with an entry. The stream remembers messages in order to detect duplicate entries.

use rmp::{decode, encode};

use super::decoder::{Decoded, Decoder};
use super::encoder::Encoder;
use crate::engine::store::{
    Delivery, IdempotencyLimits, Message, Progress, Stream, StreamChange, StreamCounters, StreamId,
};

/// The code of each variant of [`StreamChange`]. These numbers are part of the file format.
mod code {
    pub const END: u64 = 0;
    pub const ADD: u64 = 1;
    pub const REMOVE: u64 = 2;
    pub const SET_COUNTERS: u64 = 3;
    pub const SET_GROUP: u64 = 4;
    pub const REMOVE_GROUP: u64 = 5;
    pub const SET_CONSUMER: u64 = 6;
    pub const REMOVE_CONSUMER: u64 = 7;
    pub const SET_PENDING: u64 = 8;
    pub const REMOVE_PENDING: u64 = 9;
    pub const SET_IDEMPOTENCY_LIMITS: u64 = 10;
    pub const REMEMBER_MESSAGE: u64 = 11;
    pub const FORGET_MESSAGES: u64 = 12;
}

/// MessagePack's nil, which stands for a value that is absent.
const NIL: u8 = 0xc0;

impl Encoder {
    pub(super) fn stream(&mut self, stream: &Stream) -> &mut Self {
        stream.for_each_change(|change| {
            self.stream_change(change);
        });
        self.number(code::END)
    }

    pub(super) fn stream_change(&mut self, change: StreamChange) -> &mut Self {
        match change {
            StreamChange::Add { id, fields } => fields
                .iter()
                .fold(self.number(code::ADD).id(id).count(fields.len()), |out, text| out.string(text)),
            StreamChange::Remove { ids } => self.number(code::REMOVE).id(*ids.start()).id(*ids.end()),
            StreamChange::SetCounters(counters) => self
                .number(code::SET_COUNTERS)
                .id(counters.last_id)
                .id(counters.max_deleted_id)
                .number(counters.entries_added)
                .number(counters.messages_added)
                .number(counters.duplicate_messages),
            StreamChange::SetGroup { group, progress } => self
                .number(code::SET_GROUP)
                .string(group)
                .id(progress.last_delivered)
                .optional(progress.entries_read, Self::signed),
            StreamChange::RemoveGroup { group } => self.number(code::REMOVE_GROUP).string(group),
            StreamChange::SetConsumer { group, consumer, active_unix_ms } => self
                .number(code::SET_CONSUMER)
                .string(group)
                .string(consumer)
                .optional(active_unix_ms, Self::signed),
            StreamChange::RemoveConsumer { group, consumer } => {
                self.number(code::REMOVE_CONSUMER).string(group).string(consumer)
            }
            StreamChange::SetPending { group, id, delivery } => self
                .number(code::SET_PENDING)
                .string(group)
                .id(id)
                .optional(delivery.consumer, Self::string)
                .signed(delivery.unix_ms)
                .signed(delivery.count),
            StreamChange::RemovePending { group, id } => {
                self.number(code::REMOVE_PENDING).string(group).id(id)
            }
            StreamChange::SetIdempotencyLimits(limits) => {
                self.number(code::SET_IDEMPOTENCY_LIMITS).number(limits.seconds).count(limits.messages)
            }
            StreamChange::RememberMessage { message, id } => {
                self.number(code::REMEMBER_MESSAGE).string(message.producer).string(message.name).id(id)
            }
            StreamChange::ForgetMessages { through_ms } => {
                self.number(code::FORGET_MESSAGES).number(through_ms)
            }
        }
    }

    fn id(&mut self, id: StreamId) -> &mut Self {
        self.number(id.ms).number(id.sequence)
    }

    fn signed(&mut self, number: i64) -> &mut Self {
        let _cannot_fail = encode::write_sint(&mut self.bytes, number);
        self
    }

    /// Writes `value` with `write`, or nil if it is absent.
    fn optional<T>(&mut self, value: Option<T>, write: fn(&mut Self, T) -> &mut Self) -> &mut Self {
        let Some(value) = value else {
            self.bytes.push(NIL);
            return self;
        };
        write(self, value)
    }
}

/// Each method returns `None` if the record is malformed.
impl<'a, F: Fn(u64) -> u64> Decoder<'a, F> {
    pub(super) fn stream(&mut self) -> Option<Stream> {
        let mut stream = Stream::default();
        loop {
            match self.number()? {
                code::END => return Some(stream),
                code => self.stream_change(code, |change| stream.apply(change))?,
            }
        }
    }

    /// Reads the values of the change with this code, and hands the change to `apply`.
    pub(super) fn stream_change(&mut self, code: u64, apply: impl FnOnce(StreamChange)) -> Option<()> {
        let fields: Vec<_>;
        apply(match code {
            code::ADD => {
                let id = self.id()?;
                fields = (0..self.count()?).map(|_| self.string()).collect::<Option<_>>()?;
                StreamChange::Add { id, fields: &fields }
            }
            code::REMOVE => StreamChange::Remove { ids: self.id()?..=self.id()? },
            code::SET_COUNTERS => StreamChange::SetCounters(StreamCounters {
                last_id: self.id()?,
                max_deleted_id: self.id()?,
                entries_added: self.number()?,
                messages_added: self.number()?,
                duplicate_messages: self.number()?,
            }),
            code::SET_GROUP => StreamChange::SetGroup {
                group: self.string()?,
                progress: Progress { last_delivered: self.id()?, entries_read: self.optional(Self::signed)? },
            },
            code::REMOVE_GROUP => StreamChange::RemoveGroup { group: self.string()? },
            code::SET_CONSUMER => StreamChange::SetConsumer {
                group: self.string()?,
                consumer: self.string()?,
                active_unix_ms: self.optional(Self::unix_ms)?,
            },
            code::REMOVE_CONSUMER => {
                StreamChange::RemoveConsumer { group: self.string()?, consumer: self.string()? }
            }
            code::SET_PENDING => StreamChange::SetPending {
                group: self.string()?,
                id: self.id()?,
                delivery: Delivery {
                    consumer: self.optional(Self::string)?,
                    unix_ms: self.unix_ms()?,
                    count: self.signed()?,
                },
            },
            code::REMOVE_PENDING => StreamChange::RemovePending { group: self.string()?, id: self.id()? },
            code::SET_IDEMPOTENCY_LIMITS => StreamChange::SetIdempotencyLimits(IdempotencyLimits {
                seconds: self.number()?,
                messages: self.count()?,
            }),
            code::REMEMBER_MESSAGE => StreamChange::RememberMessage {
                message: Message { producer: self.string()?, name: self.string()? },
                id: self.id()?,
            },
            code::FORGET_MESSAGES => StreamChange::ForgetMessages { through_ms: self.number()? },
            _ => return None,
        });
        Some(())
    }

    fn id(&mut self) -> Option<StreamId> {
        Some(StreamId { ms: self.number()?, sequence: self.number()? })
    }

    fn signed(&mut self) -> Option<i64> {
        decode::read_int(&mut self.rest).ok()
    }

    fn unix_ms(&mut self) -> Option<i64> {
        self.signed().filter(|&unix_ms| unix_ms >= 0)
    }

    /// Reads a value with `read`. Returns `Some(None)` if the next value is nil, and `None` if the record is
    /// malformed.
    fn optional<T>(&mut self, read: fn(&mut Self) -> Option<T>) -> Decoded<Option<T>> {
        let Some(rest) = self.rest.strip_prefix(&[NIL]) else { return read(self).map(Some) };
        self.rest = rest;
        Some(None)
    }
}
