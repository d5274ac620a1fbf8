//! Converts a script's result to a reply.
//!
//! As in Redis, a table with a field such as `err`, `ok` or `map` becomes that type of reply. Any other table
//! becomes an array of its elements up to the first nil.
//!
//! A table can contain itself, so a small Lua value could become an endless reply. The reply's depth is
//! therefore limited, and its size counts towards the script's memory.

use super::helpers::{truncate, until_nul};
use super::limits;
use super::vm::{Lua, Value};
use crate::resp::{Outcome, Protocol, Reply};

/// The memory that is counted for each element of the reply, besides its text.
const ELEMENT_BYTES: usize = 64;
/// The maximum number of values that are pushed on Lua's stack to convert one table.
const STACK_VALUES_PER_TABLE: i32 = 12;

/// Replies with the value on top of the stack. The conversion may leave temporary values on the stack.
#[inline]
pub(super) fn reply_with(lua: Lua, reply: &mut dyn Reply) -> Outcome {
    let depth = 0;
    Conversion { lua, reply, bytes: 0 }.value(depth)
}

/// Removes the line breaks at the end of an error's text, as Redis does.
pub(super) fn trim_line_breaks(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

/// The state of converting one script result to a reply.
struct Conversion<'a> {
    lua: Lua<'a>,
    reply: &'a mut dyn Reply,
    /// The size of the reply so far.
    bytes: usize,
}

impl Conversion<'_> {
    /// Replies with the value on top of Lua's stack. `depth` is how many tables enclose that value.
    fn value(&mut self, depth: usize) -> Outcome {
        match self.lua.value(-1) {
            Value::Number(number) => self.reply.integer(truncate(number)),
            Value::String => self.string(|reply, text| reply.bulk(text)),
            Value::Boolean(value) if self.lua.shared.protocol.get() == Protocol::Resp3 => {
                self.reply.boolean(value)
            }
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table
                if depth < limits::MAX_RESULT_DEPTH && self.lua.try_reserve(STACK_VALUES_PER_TABLE) =>
            {
                self.table(depth + 1)
            }
            Value::Table => self.reply.error(b"ERR reached lua stack limit"),
            _ => self.reply.null(),
        }
    }

    /// Replies with the top value and pops it.
    fn element(&mut self, depth: usize) -> Outcome {
        let top = self.lua.top();
        self.count_bytes(ELEMENT_BYTES)?;
        self.value(depth)?;
        self.lua.set_top(top - 1);
        Ok(())
    }

    /// Adds `bytes` to the reply's size, which counts towards the script's memory limit. The script's limits
    /// are checked after every so many units of work, so the writing of the bytes is also counted as work.
    fn count_bytes(&mut self, bytes: usize) -> Outcome {
        self.bytes += bytes;
        self.lua.require_memory(self.bytes);
        Ok(self.lua.count_work(bytes / limits::BYTES_PER_WORK_UNIT + 1)?)
    }

    /// Calls `write` to reply with the string on top of the stack, after counting the string's bytes.
    fn string(&mut self, write: impl FnOnce(&mut dyn Reply, &[u8]) -> Outcome) -> Outcome {
        self.lua.with_string(-1, |text| self.count_bytes(text.len()).and_then(|()| write(self.reply, text)))
    }

    /// Replies with the table on top of the stack.
    fn table(&mut self, depth: usize) -> Outcome {
        let (lua, table) = (self.lua, self.lua.top());
        if let Some(outcome) = self.scalar() {
            return outcome;
        }
        for (name, is_map) in [("map", true), ("set", false)] {
            lua.set_top(table);
            if lua.push_field(table, name) == Value::Table {
                return self.entries(is_map, depth);
            }
        }
        let has_element = |position| {
            lua.set_top(table);
            lua.push_element(table, position);
            lua.value(-1) != Value::Nil
        };
        let len = (1..).take_while(|&position| has_element(position)).count();
        self.reply.array(len)?;
        (1..=len as i32).try_for_each(|position| {
            lua.push_element(table, position);
            self.element(depth)
        })
    }

    /// Replies with the table on top if it represents a single value, such as `{err = "text"}`. Returns
    /// `None` for any other table.
    fn scalar(&mut self) -> Option<Outcome> {
        let (lua, table) = (self.lua, self.lua.top());
        Some(if lua.push_field(table, "err") == Value::String {
            self.string(|reply, text| reply.error(trim_line_breaks(until_nul(text))))
        } else if lua.push_field(table, "ok") == Value::String {
            self.string(|reply, text| reply.status(until_nul(text)))
        } else if let Value::Number(number) = lua.push_field(table, "double") {
            self.reply.double(number)
        } else if lua.push_field(table, "big_number") == Value::String {
            let line_break_to_space = |&byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            self.string(|reply, digits| {
                reply.big_number(&digits.iter().map(line_break_to_space).collect::<Vec<_>>())
            })
        } else if lua.push_field(table, "verbatim_string") == Value::Table
            && lua.push_field(-1, "format") == Value::String
            && lua.push_field(-2, "string") == Value::String
        {
            // RESP3 needs a format of exactly three bytes, such as `txt`, so the format is cut or padded.
            let format = lua.with_string(-2, |format| {
                let format = until_nul(&format[..format.len().min(3)]);
                std::array::from_fn(|at| format.get(at).copied().unwrap_or(b' '))
            });
            self.string(|reply, text| reply.verbatim(format, text))
        } else {
            return None;
        })
    }

    /// Replies with the table on top, as a map of its keys and values if `is_map`, and otherwise as a set of
    /// its keys.
    fn entries(&mut self, is_map: bool, depth: usize) -> Outcome {
        let (lua, table) = (self.lua, self.lua.top());
        // "Metered" means that walking the table counts towards the script's limits.
        let len = lua.summarize_keys_metered(table)?.count;
        if is_map {
            self.reply.map(len)?
        } else {
            self.reply.set(len)?
        }
        lua.push_nil();
        let mut has_ended = false;
        for _ in 0..len {
            // A weak table can lose entries after they were counted. The reply's length is already written,
            // so nils take their place.
            if has_ended {
                lua.push_nil();
            } else if !lua.next(table) {
                has_ended = true;
                lua.push_nil();
                lua.push_nil();
            }
            // The reply consumes a copy of the key, because `next` needs the key to find the next entry.
            lua.push_copy(-2);
            self.element(depth)?;
            if is_map { self.element(depth)? } else { lua.pop(1) }
        }
        Ok(())
    }
}
