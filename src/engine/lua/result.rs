//! A script's result, as a reply.
//!
//! A table with one of a few fields stands for the reply type of that name, and any other for the array
//! of its elements up to the first nil. Tables can share parts or hold themselves, so a small value can
//! be an endless reply: its depth is limited, and its size counts towards the script's memory.

use super::helpers::{truncate, until_zero};
use super::limits;
use super::vm::{Lua, Value};
use crate::resp::{Outcome, Protocol, Reply};

/// What an element may cost its reader, besides its text.
const ELEMENT_BYTES: usize = 64;

/// Replies with the value on top of the stack, and may leave more above it.
#[inline]
pub(super) fn reply_with(lua: Lua, reply: &mut dyn Reply) -> Outcome {
    Conversion { lua, reply, bytes: 0 }.value(0)
}

/// Redis drops line breaks that end an error's text.
pub(super) fn trim_line_breaks(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

struct Conversion<'a> {
    lua: Lua<'a>,
    reply: &'a mut dyn Reply,
    bytes: usize,
}

impl<'a> Conversion<'a> {
    fn value(&mut self, depth: usize) -> Outcome {
        match self.lua.value(-1) {
            Value::Number(number) => self.reply.integer(truncate(number)),
            Value::String(text) => self.count(text).and_then(|text| self.reply.bulk(text)),
            Value::Boolean(value) if self.lua.shared.protocol.get() == Protocol::Resp3 => {
                self.reply.boolean(value)
            }
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table if depth < limits::RESULT_DEPTH && self.lua.make_room(12) => self.table(depth + 1),
            Value::Table => self.reply.error(b"ERR reached lua stack limit"),
            _ => self.reply.null(),
        }
    }

    /// Replies with the top value and pops it.
    fn element(&mut self, depth: usize) -> Outcome {
        let top = self.lua.top();
        self.count(&[0; ELEMENT_BYTES])?;
        self.value(depth)?;
        self.lua.set_top(top - 1);
        Ok(())
    }

    fn count(&mut self, text: &'a [u8]) -> Outcome<&'a [u8]> {
        self.bytes += text.len();
        self.lua.fit(self.bytes);
        self.lua.work(text.len() / 8 + 1)?;
        Ok(text)
    }

    fn table(&mut self, depth: usize) -> Outcome {
        let (lua, table) = (self.lua, self.lua.top());
        if let Some(outcome) = self.scalar() {
            return outcome;
        }
        for (name, is_map) in [("map", true), ("set", false)] {
            lua.set_top(table);
            if lua.field(table, name) == Value::Table {
                return self.entries(is_map, depth);
            }
        }
        let has = |position| {
            lua.set_top(table);
            lua.get_at(table, position);
            lua.value(-1) != Value::Nil
        };
        let len = (1..).take_while(|&position| has(position)).count();
        self.reply.array(len)?;
        (1..=len as i32).try_for_each(|position| {
            lua.get_at(table, position);
            self.element(depth)
        })
    }

    /// Replies with the table on top if it stands for a single value.
    fn scalar(&mut self) -> Option<Outcome> {
        let (lua, table) = (self.lua, self.lua.top());
        if let Value::String(text) = lua.field(table, "err") {
            return Some(
                self.count(text).and_then(|text| self.reply.error(trim_line_breaks(until_zero(text)))),
            );
        } else if let Value::String(text) = lua.field(table, "ok") {
            return Some(self.count(text).and_then(|text| self.reply.status(until_zero(text))));
        } else if let Value::Number(number) = lua.field(table, "double") {
            return Some(self.reply.double(number));
        } else if let Value::String(digits) = lua.field(table, "big_number") {
            let one_line = |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            let digits = self.count(digits).map(|digits| digits.iter().map(one_line).collect::<Vec<_>>());
            return Some(digits.and_then(|digits| self.reply.big_number(&digits)));
        } else if lua.field(table, "verbatim_string") == Value::Table
            && let Value::String(format) = lua.field(-1, "format")
            && let Value::String(text) = lua.field(-2, "string")
        {
            let format = until_zero(&format[..format.len().min(3)]);
            let format = std::array::from_fn(|at| format.get(at).copied().unwrap_or(b' '));
            return Some(self.count(text).and_then(|text| self.reply.verbatim(format, text)));
        }
        None
    }

    /// Replies with the keys of the table on top, and for a map with their values.
    fn entries(&mut self, is_map: bool, depth: usize) -> Outcome {
        let (lua, table) = (self.lua, self.lua.top());
        let len = lua.survey_keys(table)?.count;
        if is_map {
            self.reply.map(len)?
        } else {
            self.reply.set(len)?
        }
        lua.push_nil();
        for _ in 0..len {
            // A weak table can lose entries after they were counted, and the reply must still add up.
            if !lua.next(table) {
                lua.push_nil();
                lua.push_nil();
            }
            lua.push_copy(-2);
            self.element(depth)?;
            if is_map { self.element(depth)? } else { lua.pop(1) }
        }
        Ok(())
    }
}
