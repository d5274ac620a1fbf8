//! Replacements for the `string` functions whose time or memory Lua does not bound: `rep`, and those that
//! match patterns.

use std::ops::Range;

use super::pattern::{Capture, Pattern};
use super::wide_integers;
use crate::engine::lua::helpers::{Buffer, until_nul};
use crate::engine::lua::limits;
use crate::engine::lua::vm::{Index, Lua, LuaResult, NativeResult, Return, Value, native};

/// The stack index of the third argument of `gsub`, which is a string, a function or a table.
const GSUB_REPLACEMENT: Index = 3;

/// Puts the replacements in the `string` table, which is on top of the stack, and removes `string.dump`.
pub(super) fn install(lua: Lua) {
    lua.push_nil();
    lua.set_field(-2, "dump");
    lua.set_functions(&[
        ("find", native(|lua| search(lua, Search::Find))),
        ("gfind", native(gmatch)),
        ("gmatch", native(gmatch)),
        ("gsub", native(gsub)),
        ("match", native(|lua| search(lua, Search::Match))),
        ("rep", native(rep)),
    ]);
    // Lua's own `format` converts integers to C's `long`, which has only 32 bits on some systems.
    if wide_integers::ARE_NEEDED {
        lua.set_functions(&[("format", native(wide_integers::format))]);
    }
}

/// `string.rep(text, count)`
fn rep(lua: Lua) -> NativeResult {
    let mut out = Buffer::new(lua);
    out.repeat(lua.bytes_argument(1)?, lua.i32_argument(2)?.max(0) as usize)?;
    out.finish()
}

/// One match of a pattern.
struct Match<'a> {
    /// The string that was searched.
    subject: &'a [u8],
    /// The position of the whole match in `subject`.
    range: Range<usize>,
    captures: &'a [Capture],
}

impl Match<'_> {
    /// Pushes the capture with this number, counted from 0. If the pattern has no captures, capture 0 is the
    /// whole match.
    fn push_capture(&self, lua: Lua, number: usize) -> NativeResult {
        match self.captures.get(number) {
            Some(Capture::Text(range)) => lua.return_bytes(&self.subject[range.clone()]),
            Some(Capture::Position(at)) => lua.return_number(*at as f64 + 1.0),
            Some(Capture::Unfinished(_)) => Err(lua.fail("unfinished capture")),
            None if number == 0 => lua.return_bytes(&self.subject[self.range.clone()]),
            None => Err(lua.fail("invalid capture index")),
        }
    }

    /// Pushes all captures, and returns how many values it pushed. If the pattern has no captures and
    /// `defaults_to_whole_match` is true, it pushes the whole match instead.
    fn push_captures(&self, lua: Lua, defaults_to_whole_match: bool) -> LuaResult<i32> {
        let count = self.captures.len().max(usize::from(defaults_to_whole_match));
        if !lua.try_reserve(count as i32) {
            return Err(lua.fail("stack overflow (too many captures)"));
        }
        (0..count).try_for_each(|number| self.push_capture(lua, number).map(drop))?;
        Ok(count as i32)
    }
}

/// Where the search continues after a match. An empty match skips a byte, so that it is not found again.
#[inline]
fn offset_after(match_range: &Range<usize>) -> usize {
    match_range.end.max(match_range.start + 1)
}

/// Whether the pattern starts with `^`, and the pattern without it.
fn split_anchor(pattern: &[u8]) -> (bool, &[u8]) {
    pattern.strip_prefix(b"^").map_or((false, pattern), |rest| (true, rest))
}

#[derive(Clone, Copy, PartialEq)]
enum Search {
    /// `string.find`, which returns the match's start and end, and then its captures.
    Find,
    /// `string.match`, which returns only the captures.
    Match,
}

/// `string.find(subject, pattern [, start [, plain]])` and `string.match(subject, pattern [, start])`
fn search(lua: Lua, kind: Search) -> NativeResult {
    let returns_positions = kind == Search::Find;
    let (subject, pattern_text) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    // Lua counts positions from 1, and counts a negative position from the end of the string.
    let from = match lua.optional_argument(3, Lua::i64_argument)?.unwrap_or(1) {
        from @ ..0 => from + subject.len() as i64,
        from => from - 1,
    };
    let from = from.clamp(0, subject.len() as i64) as usize;
    // The search is for plain text if argument 4 asks for that, or if no character in the pattern is special.
    let is_plain =
        || lua.is_true(4) || !until_nul(pattern_text).iter().any(|byte| b"^$*+?.([%-".contains(byte));
    let mut pattern;
    let (range, captures) = if returns_positions && is_plain() {
        let start = memchr::memmem::find(&subject[from..], pattern_text);
        lua.count_work(
            (start.unwrap_or(subject.len() - from) + pattern_text.len()) / limits::BYTES_PER_WORK_UNIT,
        )?;
        (start.map(|start| from + start..from + start + pattern_text.len()), &[][..])
    } else {
        let (anchored, pattern_text) = split_anchor(pattern_text);
        pattern = Pattern::new(lua, pattern_text)?;
        (pattern.find(subject, from, anchored)?, &pattern.captures[..])
    };
    let Some(range) = range else {
        lua.push_nil();
        return Ok(Return::Values(1));
    };
    if returns_positions {
        lua.push_number(range.start as f64 + 1.0);
        lua.push_number(range.end as f64);
    }
    let defaults_to_whole_match = !returns_positions;
    let count = Match { subject, range, captures }.push_captures(lua, defaults_to_whole_match)?;
    Ok(Return::Values(count + if returns_positions { 2 } else { 0 }))
}

/// `string.gmatch(subject, pattern)`, which checks its arguments and returns [`next_match`] as an iterator.
fn gmatch(lua: Lua) -> NativeResult {
    lua.bytes_argument(1)?;
    lua.bytes_argument(2)?;
    lua.push_copy(1);
    lua.push_copy(2);
    let first_offset = 0.0;
    lua.push_number(first_offset);
    let upvalue_count = 3;
    lua.push_native(native(next_match), upvalue_count);
    Ok(Return::Values(1))
}

/// The iterator that `gmatch` returns. Its upvalues are the subject, the pattern and the next offset.
fn next_match(lua: Lua) -> NativeResult {
    // The upvalues replace the arguments on the stack, so that they can be read like arguments.
    lua.set_top(0);
    (1..=3).for_each(|number| lua.push_upvalue(number));
    let subject = lua.bytes_argument(1)?;
    let mut pattern = Pattern::new(lua, lua.bytes_argument(2)?)?;
    let (from, anchored) = (lua.i64_argument(3)? as usize, false);
    let Some(range) = pattern.find(subject, from, anchored)? else {
        return Ok(Return::Values(0));
    };
    lua.push_number(offset_after(&range) as f64);
    lua.set_upvalue(3);
    let defaults_to_whole_match = true;
    Match { subject, range, captures: &pattern.captures }
        .push_captures(lua, defaults_to_whole_match)
        .map(Return::Values)
}

/// `string.gsub(subject, pattern, replacement [, max_count])`
fn gsub(lua: Lua) -> NativeResult {
    let (subject, (anchored, pattern_text)) = (lua.bytes_argument(1)?, split_anchor(lua.bytes_argument(2)?));
    let max_count = lua.optional_argument(4, Lua::i32_argument)?.unwrap_or(i32::MAX);
    let max_count = if anchored { max_count.min(1) } else { max_count };
    let template = lua.to_bytes(GSUB_REPLACEMENT);
    let is_valid =
        template.is_some() || matches!(lua.value(GSUB_REPLACEMENT), Value::Function | Value::Table);
    lua.check_argument(is_valid, GSUB_REPLACEMENT, "string/function/table expected")?;
    lua.set_top(GSUB_REPLACEMENT);
    let (mut pattern, mut out) = (Pattern::new(lua, pattern_text)?, Buffer::new(lua));
    let (mut count, mut copied_up_to, mut from) = (0, 0, 0);
    while count < max_count
        && let Some(range) = pattern.find(subject, from, anchored)?
    {
        out.add(&subject[copied_up_to..range.start])?;
        (count, copied_up_to, from) = (count + 1, range.end, offset_after(&range));
        let found = Match { subject, range, captures: &pattern.captures };
        match template {
            Some(template) => add_template(lua, template, &found, &mut out)?,
            None => add_computed_replacement(lua, &found, &mut out)?,
        }
    }
    out.add(&subject[copied_up_to..])?;
    out.finish()?;
    lua.push_number(count.into());
    Ok(Return::Values(2))
}

/// Appends a replacement string to `out`, with `%0` to `%9` filled in from the match.
fn add_template(lua: Lua, mut template: &[u8], found: &Match, out: &mut Buffer) -> LuaResult {
    while let Some(escape) = memchr::memchr(b'%', template) {
        out.add(&template[..escape])?;
        // After a final `%`, Lua reads the string's terminating NUL.
        match template.get(escape + 1).copied().unwrap_or(0) {
            b'0' => out.add(&found.subject[found.range.clone()])?,
            digit @ b'1'..=b'9' => {
                found.push_capture(lua, usize::from(digit - b'1'))?;
                lua.with_string(-1, |capture| out.add(capture))?;
                lua.pop(1);
            }
            byte => out.add(&[byte])?,
        }
        template = template.get(escape + 2..).unwrap_or_default();
    }
    out.add(template)
}

/// Appends the replacement for a match to `out`, when the third argument of `gsub` is a function or a table.
fn add_computed_replacement(lua: Lua, found: &Match, out: &mut Buffer) -> LuaResult {
    let argument_count = if lua.value(GSUB_REPLACEMENT) == Value::Function {
        lua.push_copy(GSUB_REPLACEMENT);
        let defaults_to_whole_match = true;
        found.push_captures(lua, defaults_to_whole_match)?
    } else {
        // The table's `__index` may be a C function, whose work would not count against the script's limits.
        // So the worst case, which is iterating over a whole table, is counted here.
        lua.count_work(lua.shared.heap.table_walk_work())?;
        // The function that is pushed here takes a table and a key, and returns `table[key]`.
        let upvalue_count = 0;
        lua.push_native(native(|_| Ok(Return::IndexTable)), upvalue_count);
        lua.push_copy(GSUB_REPLACEMENT);
        found.push_capture(lua, 0)?;
        2
    };
    lua.call(argument_count)?;
    match lua.with_bytes(-1, |replacement| out.add(replacement)) {
        Some(added) => added?,
        // A replacement of `false` or `nil` keeps the matched text.
        None if !lua.is_true(-1) => out.add(&found.subject[found.range.clone()])?,
        None => return Err(lua.fail(format!("invalid replacement value (a {})", lua.value(-1).type_name()))),
    }
    lua.pop(1);
    Ok(())
}
