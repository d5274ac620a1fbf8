//! What native functions have in common: fields, argument checks, errors and output.

use super::limits::Exceeded;
use super::vm::{Index, Lua, Native, Raised, Return, Returned, Step, Value};

impl Value<'_> {
    pub fn type_name(self) -> &'static str {
        match self {
            Value::Absent => "no value",
            Value::Nil => "nil",
            Value::Boolean(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Table => "table",
            Value::Function => "function",
            Value::Coroutine => "thread",
            Value::Null => "userdata",
        }
    }

    /// Why no table can have this key.
    pub fn key_problem(self) -> Option<&'static str> {
        match self {
            Value::Nil => Some("table index is nil"),
            Value::Number(number) if number.is_nan() => Some("table index is NaN"),
            _ => None,
        }
    }

    pub fn is_nil(self) -> bool {
        matches!(self, Value::Absent | Value::Nil)
    }
}

/// C's cast as x86 does it, which is what scripts see on nearly every Redis.
pub(super) fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// As far as C reads a string.
pub(super) fn until_zero(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

pub(super) struct Keys {
    pub count: usize,
    /// `None` unless every key is a positive integer.
    pub highest_position: Option<usize>,
}

/// Where `index` is once `count` more values are on the stack.
fn below(index: Index, count: Index) -> Index {
    if index < 0 { index - count } else { index }
}

impl<'a> Lua<'a> {
    /// Pushes a table's field.
    pub fn field(self, table: Index, name: &str) -> Value<'a> {
        self.push_bytes(name.as_bytes());
        self.get(below(table, 1));
        self.value(-1)
    }

    /// Pops a value into a table's field.
    pub fn set_field(self, table: Index, name: &str) {
        self.push_bytes(name.as_bytes());
        self.insert(-2);
        self.set(below(table, 1));
    }

    /// As [`Self::set`], but drops the pair if no table can have its key.
    pub fn set_if_key(self, table: Index) {
        if self.value(-2).key_problem().is_none() { self.set(table) } else { self.pop(2) }
    }

    /// Replaces the top value with a table that has it as its only field.
    pub fn wrap_in(self, name: &str) {
        self.push_table(0, 1);
        self.insert(-2);
        self.set_field(-2, name);
    }

    pub fn survey_keys(self, table: Index) -> Result<Keys, Exceeded> {
        let mut keys = Keys { count: 0, highest_position: Some(0) };
        self.push_nil();
        while self.next(below(table, 1)) {
            self.pop(1);
            keys.count += 1;
            keys.highest_position = match self.value(-1) {
                Value::Number(key) if key >= 1.0 && key.fract() == 0.0 => {
                    keys.highest_position.map(|highest| highest.max(key as usize))
                }
                _ => None,
            };
        }
        // A table that was emptied takes longer to walk than its keys show.
        self.work(keys.count + self.shared.heap.walking_work()).map(|()| keys)
    }

    /// Sets functions in the table on top. Each has what it replaces as its upvalue.
    pub fn define(self, functions: &[(&str, Native)]) {
        for &(name, function) in functions {
            self.field(-1, name);
            self.push_native(function, 1);
            self.set_field(-2, name);
        }
    }

    pub fn define_text(self, name: &str, text: &str) {
        self.push_bytes(text.as_bytes());
        self.set_field(-2, name);
    }

    pub fn return_number(self, number: f64) -> Returned {
        self.push_number(number);
        Ok(Return::Values(1))
    }

    pub fn return_boolean(self, value: bool) -> Returned {
        self.push_boolean(value);
        Ok(Return::Values(1))
    }

    pub fn return_bytes(self, bytes: &[u8]) -> Returned {
        self.reserve(bytes.len())?;
        self.push_bytes(bytes);
        Ok(Return::Values(1))
    }

    /// An error of just `message`, which must not be borrowed from the stack: that is emptied for room.
    #[cold]
    pub fn raise(self, message: &[u8]) -> Raised {
        self.set_top(0);
        self.push_bytes(message);
        Raised
    }

    /// An error that starts with the caller's place in its source.
    #[cold]
    pub fn fail(self, message: impl AsRef<[u8]>) -> Raised {
        let caller = self.frame(1).filter(|caller| caller.line > 0);
        let place = caller.map(|caller| [caller.short_source, format!(":{}: ", caller.line).into()].concat());
        self.raise(&[&place.unwrap_or_default(), message.as_ref()].concat())
    }

    #[cold]
    pub fn bad_argument(self, index: Index, problem: &str) -> Raised {
        let (name, is_method) = self.frame(0).map(|frame| (frame.name, frame.is_method)).unwrap_or_default();
        let name = String::from_utf8_lossy(&name);
        match index - Index::from(is_method) {
            0 if is_method => self.fail(format!("calling '{name}' on bad self ({problem})")),
            index => self.fail(format!("bad argument #{index} to '{name}' ({problem})")),
        }
    }

    #[cold]
    pub fn expected(self, index: Index, wanted: &str) -> Raised {
        self.bad_argument(index, &format!("{wanted} expected, got {}", self.value(index).type_name()))
    }

    #[cold]
    pub fn invalid_option(self, index: Index, option: &[u8]) -> Raised {
        self.bad_argument(index, &format!("invalid option '{}'", String::from_utf8_lossy(until_zero(option))))
    }

    pub fn require(self, condition: bool, index: Index, problem: &str) -> Step {
        if condition { Ok(()) } else { Err(self.bad_argument(index, problem)) }
    }

    pub fn table_argument(self, index: Index) -> Step {
        if self.value(index) == Value::Table { Ok(()) } else { Err(self.expected(index, "table")) }
    }

    pub fn bytes_argument(self, index: Index) -> Step<&'a [u8]> {
        self.to_bytes(index).ok_or_else(|| self.expected(index, "string"))
    }

    pub fn number_argument(self, index: Index) -> Step<f64> {
        self.to_number(index).ok_or_else(|| self.expected(index, "number"))
    }

    pub fn integer_argument(self, index: Index) -> Step<i64> {
        self.number_argument(index).map(truncate)
    }

    /// An argument that Lua's own libraries read as a C `int`.
    pub fn int_argument(self, index: Index) -> Step<i32> {
        self.integer_argument(index).map(|integer| integer as i32)
    }

    pub fn optional<T>(self, index: Index, read: impl FnOnce(Self, Index) -> Step<T>) -> Step<Option<T>> {
        if self.value(index).is_nil() { Ok(None) } else { read(self, index).map(Some) }
    }
}

/// A string in the making, which counts towards the script's memory and time.
pub(super) struct Buffer<'a> {
    lua: Lua<'a>,
    bytes: Vec<u8>,
}

impl<'a> Buffer<'a> {
    pub fn new(lua: Lua<'a>) -> Self {
        Buffer { lua, bytes: Vec::new() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn add(&mut self, bytes: &[u8]) -> Step {
        self.lua.reserve(bytes.len())?;
        self.lua.shared.heap.resize(0, bytes.len());
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub fn repeat(&mut self, bytes: &[u8], times: usize) -> Step {
        let total = bytes.len().saturating_mul(times);
        self.lua.reserve(total)?;
        self.lua.shared.heap.resize(0, total);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(total)]);
        while let done = self.bytes.len() - start
            && done < total
        {
            self.bytes.extend_from_within(start..start + done.min(total - done));
        }
        Ok(())
    }

    /// Pushes the string.
    pub fn finish(self) -> Returned {
        self.lua.return_bytes(self.bytes())
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.lua.shared.heap.resize(self.bytes.len(), 0);
    }
}
