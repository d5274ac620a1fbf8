//! A command's reply, as a Lua value.
//!
//! Values go straight onto Lua's stack, with the unfinished aggregates below them. If the script goes
//! past a limit meanwhile, the rest of the reply is thrown away and not refused, so that the command
//! finishes its work.

use super::result::trim_line_breaks;
use super::vm::{Lua, REGISTRY};
use crate::resp::{Error, Outcome, Protocol, Reply, number};

/// What a connection would refuse too. It ends a reply that is as long as the script cares to ask.
const MAX_DISCARDED_BYTES: usize = 1 << 30;
const ELEMENT_BYTES: usize = 16;
/// The aggregates that fit in the room that any call has, however many its arguments.
const FREE_DEPTH: usize = 6;
const MAX_PREALLOCATED: usize = 1024;

#[derive(Clone, Copy)]
enum Shape {
    Array,
    Set,
    Map,
}

struct Aggregate {
    shape: Shape,
    len: usize,
    filled: usize,
}

pub(super) struct Sink<'a> {
    lua: Lua<'a>,
    open: Vec<Aggregate>,
    discarded_bytes: usize,
    /// Whether the whole reply is an error.
    pub failed: bool,
}

/// Pushes the table that stands for an error. One with no code gets `ERR`.
pub(super) fn push_error(lua: Lua, text: &[u8]) {
    let text = super::helpers::until_zero(text);
    let (code, message) = match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    let leading = message.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    lua.push_bytes(&[code, b" ", trim_line_breaks(&message[leading..])].concat());
    lua.wrap_in("err");
}

/// As [`push_error`], with the mark that Redis puts on a command's errors.
pub(super) fn push_command_error(lua: Lua, text: &[u8]) {
    push_error(lua, text);
    lua.push_boolean(true);
    lua.set_field(-2, "ignore_error_stats_update");
}

impl<'a> Sink<'a> {
    #[inline]
    pub fn new(lua: Lua<'a>) -> Self {
        Sink { lua, open: Vec::new(), discarded_bytes: 0, failed: false }
    }

    fn resp3(&self) -> bool {
        self.protocol() == Protocol::Resp3
    }

    /// Adds the value of about `bytes` that `push` pushes.
    #[inline]
    fn add(&mut self, bytes: usize, push: impl FnOnce(Lua)) -> Outcome {
        if self.lua.work_on_bytes(bytes).is_err() {
            return self.discard(bytes);
        }
        push(self.lua);
        if !self.open.is_empty() {
            self.store();
        }
        Ok(())
    }

    #[cold]
    fn discard(&mut self, bytes: usize) -> Outcome {
        self.discarded_bytes = self.discarded_bytes.saturating_add(bytes).saturating_add(ELEMENT_BYTES);
        if self.discarded_bytes > MAX_DISCARDED_BYTES {
            Err(Error::new("ERR reply is too large"))
        } else {
            Ok(())
        }
    }

    /// Moves the top value into its aggregate, and that into its own if it is now whole.
    fn store(&mut self) {
        while let Some(aggregate) = self.open.last_mut() {
            aggregate.filled += 1;
            match aggregate.shape {
                Shape::Array => self.lua.set_at(-2, aggregate.filled as i32),
                Shape::Map if aggregate.filled % 2 == 1 => {}
                Shape::Map => self.lua.set_if_key(-3),
                Shape::Set => {
                    self.lua.push_boolean(true);
                    self.lua.set_if_key(-3);
                }
            }
            if aggregate.filled < aggregate.len {
                return;
            }
            label(self.lua, aggregate.shape);
            self.open.pop();
        }
    }

    fn begin(&mut self, shape: Shape, len: usize) -> Outcome {
        let bytes = len.saturating_mul(ELEMENT_BYTES);
        if len == 0 {
            return self.add(0, |lua| {
                lua.push_table(0, 0);
                label(lua, shape);
            });
        }
        let has_room = self.open.len() < FREE_DEPTH || self.lua.make_room(8);
        self.lua.fit(if has_room { bytes } else { usize::MAX });
        if self.lua.work(1).is_err() {
            return self.discard(bytes);
        }
        let elements = if matches!(shape, Shape::Array) { len.min(MAX_PREALLOCATED) } else { 0 };
        self.lua.push_table(elements as i32, 0);
        self.open.push(Aggregate { shape, len, filled: 0 });
        Ok(())
    }

    fn labelled(&mut self, name: &str, text: &[u8]) -> Outcome {
        self.add(text.len(), |lua| {
            lua.push_bytes(text);
            lua.wrap_in(name);
        })
    }
}

fn label(lua: Lua, shape: Shape) {
    match shape {
        Shape::Array => {}
        Shape::Set => lua.wrap_in("set"),
        Shape::Map => lua.wrap_in("map"),
    }
}

impl Reply for Sink<'_> {
    fn protocol(&self) -> Protocol {
        self.lua.shared.protocol.get()
    }

    fn ok(&mut self) -> Outcome {
        match self.lua.shared.spare_ok.take() {
            Some(position) => self.add(0, |lua| lua.get_at(REGISTRY, position)),
            None => self.status(b"OK"),
        }
    }

    fn status(&mut self, text: &[u8]) -> Outcome {
        self.labelled("ok", text)
    }

    fn error(&mut self, text: &[u8]) -> Outcome {
        self.failed = self.open.is_empty();
        self.add(text.len(), |lua| push_command_error(lua, text))
    }

    fn integer(&mut self, value: i64) -> Outcome {
        self.add(0, |lua| lua.push_number(value as f64))
    }

    fn bulk(&mut self, value: &[u8]) -> Outcome {
        self.add(value.len(), |lua| lua.push_bytes(value))
    }

    fn double(&mut self, value: f64) -> Outcome {
        if !self.resp3() {
            return self.bulk(&number::format_double(value));
        }
        self.add(0, |lua| {
            lua.push_number(value);
            lua.wrap_in("double");
        })
    }

    fn boolean(&mut self, value: bool) -> Outcome {
        if self.resp3() { self.add(0, |lua| lua.push_boolean(value)) } else { self.flag(value) }
    }

    fn big_number(&mut self, digits: &[u8]) -> Outcome {
        if self.resp3() { self.labelled("big_number", digits) } else { self.bulk(digits) }
    }

    fn verbatim(&mut self, format: [u8; 3], text: &[u8]) -> Outcome {
        if !self.resp3() {
            return self.bulk(text);
        }
        self.add(text.len(), |lua| {
            lua.push_bytes(text);
            lua.wrap_in("string");
            lua.push_bytes(&format);
            lua.set_field(-2, "format");
            lua.wrap_in("verbatim_string");
        })
    }

    fn null(&mut self) -> Outcome {
        if self.resp3() {
            self.add(0, |lua| lua.push_nil())
        } else {
            self.add(0, |lua| lua.push_boolean(false))
        }
    }

    fn null_array(&mut self) -> Outcome {
        self.null()
    }

    fn array(&mut self, len: usize) -> Outcome {
        self.begin(Shape::Array, len)
    }

    fn set(&mut self, len: usize) -> Outcome {
        self.begin(if self.resp3() { Shape::Set } else { Shape::Array }, len)
    }

    fn map(&mut self, pairs: usize) -> Outcome {
        self.begin(if self.resp3() { Shape::Map } else { Shape::Array }, pairs.saturating_mul(2))
    }

    fn push(&mut self, len: usize) -> Outcome {
        self.array(len)
    }
}
