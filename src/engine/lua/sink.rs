//! Converts the reply of a command that a script has called to a Lua value.
//!
//! The command writes its reply to a [`Sink`], which pushes each value straight onto Lua's stack. An
//! unfinished array, set or map stays on the stack below its next element.
//!
//! If the script exceeds a limit during the command, the rest of the reply is silently discarded. Returning
//! an error instead would stop the command halfway through its work.

use super::result::trim_line_breaks;
use super::vm::Lua;
use crate::resp::{Error, Outcome, Protocol, Reply, number};

/// The command gets an error once this much of its reply has been discarded, since a script can ask for an
/// endless reply. A reply to a connection has the same size limit.
const MAX_DISCARDED_BYTES: usize = 1 << 30;
/// The memory that one element of a Lua table takes.
const ELEMENT_BYTES: usize = 16;
/// How many nested arrays, sets or maps fit on Lua's stack before the stack has to grow.
const DEPTH_WITHOUT_GROWING: usize = 6;
/// How many stack slots are reserved for each array, set or map that nests deeper than
/// [`DEPTH_WITHOUT_GROWING`].
const STACK_VALUES_PER_AGGREGATE: i32 = 8;
/// The most elements for which an array's table is allocated in advance.
const MAX_PREALLOCATED: usize = 1024;

#[derive(Clone, Copy)]
enum AggregateType {
    Array,
    Set,
    Map,
}

/// An array, set or map whose elements are still arriving.
struct Aggregate {
    kind: AggregateType,
    /// How many elements the aggregate will have. A map's keys and values count one each.
    len: usize,
    /// How many elements have arrived.
    filled: usize,
}

/// The [`Reply`] that a command gets when a script calls it.
pub(super) struct Sink<'a> {
    lua: Lua<'a>,
    /// The unfinished aggregates, outermost first.
    open: Vec<Aggregate>,
    discarded_bytes: usize,
    /// Whether the whole reply is an error.
    pub failed: bool,
}

/// Pushes the table `{err = text}`. If `text` is a single word, the code `ERR` is put before it.
pub(super) fn push_error(lua: Lua, text: &[u8]) {
    let text = super::helpers::until_nul(text);
    let (code, message) = match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    let leading = message.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    lua.push_bytes(&[code, b" ", trim_line_breaks(&message[leading..])].concat());
    lua.wrap_in_table("err");
}

/// Like [`push_error`], but also sets the extra field that Redis puts in the error table of a failed command.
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

    fn is_resp3(&self) -> bool {
        self.protocol() == Protocol::Resp3
    }

    /// Adds one value to the reply. `push` pushes the value onto Lua's stack. `bytes` is the approximate size
    /// of the value's text, which is 0 for a value that has no text of its own.
    #[inline]
    fn add(&mut self, bytes: usize, push: impl FnOnce(Lua)) -> Outcome {
        if self.lua.count_bytes(bytes).is_err() {
            return self.discard(bytes);
        }
        push(self.lua);
        if !self.open.is_empty() {
            self.store_in_aggregate();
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

    /// Moves the top value into the innermost open aggregate. If that completes the aggregate, the aggregate
    /// is moved into its parent in the same way.
    fn store_in_aggregate(&mut self) {
        while let Some(aggregate) = self.open.last_mut() {
            aggregate.filled += 1;
            match aggregate.kind {
                AggregateType::Array => self.lua.set_element(-2, aggregate.filled as i32),
                // A map's key stays on the stack until its value arrives.
                AggregateType::Map if aggregate.filled % 2 == 1 => {}
                // A pair is dropped if its key is nil or NaN, which Lua does not allow.
                AggregateType::Map => _ = self.lua.try_raw_set(-3),
                // A set is a table that maps each member to `true`.
                AggregateType::Set => {
                    self.lua.push_boolean(true);
                    _ = self.lua.try_raw_set(-3);
                }
            }
            if aggregate.filled < aggregate.len {
                return;
            }
            wrap_aggregate(self.lua, aggregate.kind);
            self.open.pop();
        }
    }

    /// Starts an aggregate of `len` elements.
    fn begin(&mut self, kind: AggregateType, len: usize) -> Outcome {
        let bytes = len.saturating_mul(ELEMENT_BYTES);
        if len == 0 {
            return self.add(0, |lua| {
                let (element_capacity, field_capacity) = (0, 0);
                lua.push_table(element_capacity, field_capacity);
                wrap_aggregate(lua, kind);
            });
        }
        let has_room =
            self.open.len() < DEPTH_WITHOUT_GROWING || self.lua.try_reserve(STACK_VALUES_PER_AGGREGATE);
        // If the stack is full, asking for `usize::MAX` bytes stops the script as if it were out of memory.
        self.lua.require_memory(if has_room { bytes } else { usize::MAX });
        // Counting work is what checks the script's limits.
        if self.lua.count_work(1).is_err() {
            return self.discard(bytes);
        }
        let elements = if matches!(kind, AggregateType::Array) { len.min(MAX_PREALLOCATED) } else { 0 };
        let fields = 0;
        self.lua.push_table(elements, fields);
        self.open.push(Aggregate { kind, len, filled: 0 });
        Ok(())
    }

    /// Adds the table `{name = text}`.
    fn add_wrapped(&mut self, name: &str, text: &[u8]) -> Outcome {
        self.add(text.len(), |lua| {
            lua.push_bytes(text);
            lua.wrap_in_table(name);
        })
    }
}

/// Wraps the finished table on top as `{set = table}` or `{map = table}`. An array needs no wrapper.
fn wrap_aggregate(lua: Lua, kind: AggregateType) {
    match kind {
        AggregateType::Array => {}
        AggregateType::Set => lua.wrap_in_table("set"),
        AggregateType::Map => lua.wrap_in_table("map"),
    }
}

impl Reply for Sink<'_> {
    fn protocol(&self) -> Protocol {
        self.lua.shared.protocol.get()
    }

    fn ok(&mut self) -> Outcome {
        match self.lua.shared.reusable_ok_table.take() {
            Some(table) => self.add(0, |lua| lua.push_registered(table)),
            None => self.status(b"OK"),
        }
    }

    fn status(&mut self, text: &[u8]) -> Outcome {
        self.add_wrapped("ok", text)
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
        if !self.is_resp3() {
            return self.bulk(&number::format_double(value));
        }
        self.add(0, |lua| {
            lua.push_number(value);
            lua.wrap_in_table("double");
        })
    }

    fn boolean(&mut self, value: bool) -> Outcome {
        if self.is_resp3() { self.add(0, |lua| lua.push_boolean(value)) } else { self.flag(value) }
    }

    fn big_number(&mut self, digits: &[u8]) -> Outcome {
        if self.is_resp3() { self.add_wrapped("big_number", digits) } else { self.bulk(digits) }
    }

    fn verbatim(&mut self, format: [u8; 3], text: &[u8]) -> Outcome {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.add(text.len(), |lua| {
            lua.push_bytes(text);
            lua.wrap_in_table("string");
            lua.push_bytes(&format);
            lua.set_field(-2, "format");
            lua.wrap_in_table("verbatim_string");
        })
    }

    fn null(&mut self) -> Outcome {
        if self.is_resp3() {
            self.add(0, |lua| lua.push_nil())
        } else {
            self.add(0, |lua| lua.push_boolean(false))
        }
    }

    fn null_array(&mut self) -> Outcome {
        self.null()
    }

    fn array(&mut self, len: usize) -> Outcome {
        self.begin(AggregateType::Array, len)
    }

    fn set(&mut self, len: usize) -> Outcome {
        self.begin(if self.is_resp3() { AggregateType::Set } else { AggregateType::Array }, len)
    }

    fn map(&mut self, pairs: usize) -> Outcome {
        self.begin(
            if self.is_resp3() { AggregateType::Map } else { AggregateType::Array },
            pairs.saturating_mul(2),
        )
    }

    fn push(&mut self, len: usize) -> Outcome {
        self.array(len)
    }
}
