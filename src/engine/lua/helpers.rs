//! Helpers for *native functions*, the Lua functions that are written in Rust: registering them, reading
//! their arguments, and returning results and errors.

use super::limits::Stop;
use super::vm::{Index, KeySummary, Lua, LuaResult, Native, NativeResult, Raised, Return, Value};
pub(super) use crate::resp::until_nul;

// Levels of Lua's call stack.
const RUNNING_FUNCTION_LEVEL: u8 = 0;
const CALLER_LEVEL: u8 = 1;

impl Value {
    pub fn type_name(self) -> &'static str {
        match self {
            Value::Absent => "no value",
            Value::Nil => "nil",
            Value::Boolean(_) => "boolean",
            Value::Number(_) => "number",
            Value::String => "string",
            Value::Table => "table",
            Value::Function => "function",
            Value::Coroutine => "thread",
            // This is `cjson.null`.
            Value::Null => "userdata",
        }
    }

    pub fn is_nil(self) -> bool {
        matches!(self, Value::Absent | Value::Nil)
    }
}

/// Converts a number to an integer as C's cast does on x86, where NaN and numbers out of range give
/// `i64::MIN`. Nearly every Redis server runs on x86, so this is the behaviour that scripts expect.
pub(super) fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

impl<'a> Lua<'a> {
    /// Replaces the top value with the table `{name = value}`.
    pub fn wrap_in_table(self, name: &str) {
        let (array_elements, fields) = (0, 1);
        self.push_table(array_elements, fields);
        self.insert(-2);
        self.set_field(-2, name);
    }

    /// Like [`Self::summarize_keys`], but also counts the work towards the script's limits.
    pub fn summarize_keys_metered(self, table: Index) -> Result<KeySummary, Stop> {
        let keys = self.summarize_keys(table);
        // A table keeps its capacity when keys are removed, so the number of keys can understate the work.
        // `table_walk_work` adds an estimate for the empty slots.
        self.count_work(keys.count + self.shared.heap.table_walk_work()).map(|()| keys)
    }

    /// Sets functions as fields of the table on top of the stack. Each function gets the field's previous
    /// value, or nil, as its upvalue, so that it can run the function that it replaces by returning
    /// [`Return::CallOriginal`].
    pub fn set_functions(self, functions: &[(&str, Native)]) {
        for &(name, function) in functions {
            self.push_field(-1, name);
            let upvalues = 1;
            self.push_native(function, upvalues);
            self.set_field(-2, name);
        }
    }

    /// Sets a string as a field of the table on top of the stack.
    pub fn set_text_field(self, name: &str, text: &str) {
        self.push_bytes(text.as_bytes());
        self.set_field(-2, name);
    }

    pub fn return_number(self, number: f64) -> NativeResult {
        self.push_number(number);
        Ok(Return::Values(1))
    }

    pub fn return_boolean(self, value: bool) -> NativeResult {
        self.push_boolean(value);
        Ok(Return::Values(1))
    }

    /// Pushes a string, after counting it towards the script's limits. Functions with several results also
    /// use this to push each of them.
    pub fn return_bytes(self, bytes: &[u8]) -> NativeResult {
        self.count_bytes(bytes.len())?;
        self.push_bytes(bytes);
        Ok(Return::Values(1))
    }

    /// Pushes `message` as an error for the native function to return. The stack may be full, so this first
    /// pops as many values as it can. It stops at a string whose bytes Rust still borrows.
    #[cold]
    pub fn fail_without_location(self, message: &[u8]) -> Raised {
        self.pop_unborrowed();
        self.push_bytes(message);
        Raised::OnStack
    }

    /// Pushes an error that starts with the calling script's name and line, as `luaL_error` does.
    #[cold]
    pub fn fail(self, message: impl AsRef<[u8]>) -> Raised {
        let caller = self.function_at(CALLER_LEVEL).filter(|caller| caller.line > 0);
        let place = caller.map(|caller| [caller.short_source, format!(":{}: ", caller.line).into()].concat());
        self.fail_without_location(&[&place.unwrap_or_default(), message.as_ref()].concat())
    }

    /// Pushes an error about the argument at `index`, as `luaL_argerror` does.
    #[cold]
    pub fn bad_argument(self, index: Index, problem: &str) -> Raised {
        let (name, is_method) = self
            .function_at(RUNNING_FUNCTION_LEVEL)
            .map(|frame| (frame.name, frame.is_method))
            .unwrap_or_default();
        let name = String::from_utf8_lossy(&name);
        // In a method call the first argument is `self`, which the message's numbering leaves out.
        match index - Index::from(is_method) {
            0 if is_method => self.fail(format!("calling '{name}' on bad self ({problem})")),
            index => self.fail(format!("bad argument #{index} to '{name}' ({problem})")),
        }
    }

    #[cold]
    pub fn type_error(self, index: Index, wanted: &str) -> Raised {
        self.bad_argument(index, &format!("{wanted} expected, got {}", self.value(index).type_name()))
    }

    #[cold]
    pub fn invalid_option(self, index: Index, option: &[u8]) -> Raised {
        self.bad_argument(index, &format!("invalid option '{}'", String::from_utf8_lossy(until_nul(option))))
    }

    /// Fails with `problem` about the argument at `index`, unless `condition` holds.
    pub fn check_argument(self, condition: bool, index: Index, problem: &str) -> LuaResult {
        if condition { Ok(()) } else { Err(self.bad_argument(index, problem)) }
    }

    /// Fails unless the argument at `index` is a table.
    pub fn table_argument(self, index: Index) -> LuaResult {
        if self.value(index) == Value::Table { Ok(()) } else { Err(self.type_error(index, "table")) }
    }

    pub fn bytes_argument(self, index: Index) -> LuaResult<&'a [u8]> {
        self.to_bytes(index).ok_or_else(|| self.type_error(index, "string"))
    }

    pub fn number_argument(self, index: Index) -> LuaResult<f64> {
        self.to_number(index).ok_or_else(|| self.type_error(index, "number"))
    }

    /// An argument as a 64-bit integer.
    pub fn i64_argument(self, index: Index) -> LuaResult<i64> {
        self.number_argument(index).map(truncate)
    }

    /// An argument as a 32-bit integer, for the places where Lua's own libraries read a C `int`.
    pub fn i32_argument(self, index: Index) -> LuaResult<i32> {
        self.i64_argument(index).map(|integer| integer as i32)
    }

    /// Reads an argument with `read`, unless it is nil or missing.
    pub fn optional_argument<T>(
        self,
        index: Index,
        read: impl FnOnce(Self, Index) -> LuaResult<T>,
    ) -> LuaResult<Option<T>> {
        if self.value(index).is_nil() { Ok(None) } else { read(self, index).map(Some) }
    }
}

/// A string that is being built, which counts towards the script's memory and time limits.
pub(super) struct Buffer<'a> {
    lua: Lua<'a>,
    bytes: Vec<u8>,
}

impl<'a> Buffer<'a> {
    pub fn new(lua: Lua<'a>) -> Self {
        Buffer { lua, bytes: Vec::with_capacity(64) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn add(&mut self, bytes: &[u8]) -> LuaResult {
        self.lua.count_bytes(bytes.len())?;
        self.lua.shared.heap.count_resize(0, bytes.len());
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Appends `times` copies of `bytes`.
    pub fn repeat(&mut self, bytes: &[u8], times: usize) -> LuaResult {
        let total = bytes.len().saturating_mul(times);
        self.lua.count_bytes(total)?;
        self.lua.shared.heap.count_resize(0, total);
        let start = self.bytes.len();
        // One copy is appended, unless `times` is 0. The appended part is then doubled until it is complete.
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(total)]);
        while let done = self.bytes.len() - start
            && done < total
        {
            self.bytes.extend_from_within(start..start + done.min(total - done));
        }
        Ok(())
    }

    /// Pushes the string as the native function's result.
    pub fn finish(self) -> NativeResult {
        self.lua.return_bytes(self.bytes())
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.lua.shared.heap.count_resize(self.bytes.len(), 0);
    }
}
