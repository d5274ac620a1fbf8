//! `cjson.decode`.
//!
//! The decoder does not recurse. Each unfinished table stays on Lua's stack until its closing bracket, and an
//! object's latest key stays above the object until its value is complete.

use super::{ARRAY_MARK, STACK_VALUES_PER_TABLE, Setting};
use crate::engine::lua::helpers::{Buffer, until_nul};
use crate::engine::lua::vm::{Lua, LuaResult, NativeResult, Raised, Return, c_numbers};

/// A token is represented by the name that error messages give it. A malformed token is represented by a
/// description of the problem. Reading a string, number, boolean or null also pushes its value on Lua's
/// stack.
type Token = &'static str;

const OBJECT: Token = "T_OBJ_BEGIN";
const OBJECT_END: Token = "T_OBJ_END";
const ARRAY: Token = "T_ARR_BEGIN";
const ARRAY_END: Token = "T_ARR_END";
const COLON: Token = "T_COLON";
const COMMA: Token = "T_COMMA";
const STRING: Token = "T_STRING";
const NUMBER: Token = "T_NUMBER";
const BOOLEAN: Token = "T_BOOLEAN";
const NULL: Token = "T_NULL";
const END: Token = "T_END";

const UNICODE_ESCAPE_LEN: usize = r"\u0000".len();

/// An unfinished table on the stack.
enum OpenTable {
    Object,
    Array { len: i32 },
}

struct Decoder<'a> {
    lua: Lua<'a>,
    text: &'a [u8],
    /// The offset of the next byte to read.
    at: usize,
    /// The offset that an error reports: where the latest token starts, or where it is malformed.
    error_at: usize,
    /// The unfinished tables, outermost first.
    open: Vec<OpenTable>,
    max_depth: usize,
    /// Whether numbers that JSON forbids, such as `nan` and `0x10`, are accepted.
    allows_non_json_numbers: bool,
    /// Whether each decoded array gets a metatable that identifies it as an array.
    marks_arrays: bool,
}

pub(super) fn decode(lua: Lua) -> NativeResult {
    let (argument_count, text_index) = (lua.top(), 1);
    lua.check_argument(argument_count == 1, text_index, "expected 1 argument")?;
    let text = lua.bytes_argument(text_index)?;
    // JSON in UTF-16 or UTF-32 has a zero among its first two bytes.
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err(lua.fail("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut decoder = Decoder {
        lua,
        text: until_nul(text),
        at: 0,
        error_at: 0,
        open: Vec::new(),
        max_depth: Setting::DecodeDepth.get(lua) as usize,
        allows_non_json_numbers: Setting::DecodeInvalid.get(lua) == 1,
        marks_arrays: Setting::MarkArrays.get(lua) == 1,
    };
    let mut next = Some(decoder.token()?);
    while let Some(token) = next {
        next = match decoder.begin_value(token)? {
            None => decoder.finish_value()?,
            first_member => first_member,
        };
    }
    match decoder.token()? {
        END => Ok(Return::Values(1)),
        token => Err(decoder.unexpected("the end", token)),
    }
}

/// Whether the text starts with a number that `strtod` accepts but JSON does not: one with a plus sign or a
/// leading zero, a hexadecimal number, `inf` or `nan`.
fn starts_with_non_json_number(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let is_word = |word: &[u8]| digits.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(word));
    text.starts_with(b"+")
        || matches!(digits, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
        || is_word(b"inf")
        || is_word(b"nan")
}

/// Decodes the `\u` escape, or the surrogate pair of two escapes, at the start of `text`.
fn unicode_escape(text: &[u8]) -> Option<char> {
    let code_unit = |text: &[u8]| {
        let digits = text.strip_prefix(b"\\u")?.get(..4)?;
        digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u16))
    };
    char::decode_utf16([Some(code_unit(text)?), code_unit(&text[UNICODE_ESCAPE_LEN..])].into_iter().flatten())
        .next()?
        .ok()
}

impl Decoder<'_> {
    fn unexpected(&self, wanted: &str, found: Token) -> Raised {
        self.lua.fail(format!("Expected {wanted} but found {found} at character {}", self.error_at + 1))
    }

    /// Begins the value that starts with `token`. If it is a table with members, returns the first token of
    /// the first member's value. Returns `None` if the value is already complete.
    fn begin_value(&mut self, token: Token) -> LuaResult<Option<Token>> {
        let (lua, depth) = (self.lua, self.open.len() + 1);
        match token {
            STRING | NUMBER | BOOLEAN | NULL => return Ok(None),
            OBJECT | ARRAY if depth <= self.max_depth && lua.try_reserve(STACK_VALUES_PER_TABLE) => {
                let (array_elements, fields) = (0, 0);
                lua.push_table(array_elements, fields)
            }
            OBJECT | ARRAY => {
                let at = self.at;
                return Err(
                    lua.fail(format!("Found too many nested data structures ({depth}) at character {at}"))
                );
            }
            _ => return Err(self.unexpected("value", token)),
        }
        if token == ARRAY && self.marks_arrays {
            // The metatable is `{[ARRAY_MARK] = true}`.
            lua.push_boolean(true);
            lua.wrap_in_table(ARRAY_MARK);
            lua.set_metatable(-2);
        }
        match (token, self.token()?) {
            (OBJECT, OBJECT_END) | (ARRAY, ARRAY_END) => Ok(None),
            (OBJECT, key) => {
                self.open.push(OpenTable::Object);
                self.after_key(key).map(Some)
            }
            (_, first) => {
                self.open.push(OpenTable::Array { len: 0 });
                Ok(Some(first))
            }
        }
    }

    /// Checks an object's key and the colon after it, and returns the first token of the key's value.
    fn after_key(&mut self, key: Token) -> LuaResult<Token> {
        if key != STRING {
            return Err(self.unexpected("object key string", key));
        }
        match self.token()? {
            COLON => self.token(),
            token => Err(self.unexpected("colon", token)),
        }
    }

    /// Moves the complete value on top of the stack into its table, and does the same for each table that
    /// then ends. Returns the first token of the next value, or `None` once the outermost value is complete.
    fn finish_value(&mut self) -> LuaResult<Option<Token>> {
        while let Some(table) = self.open.last_mut() {
            let (end, wanted) = match table {
                OpenTable::Object => {
                    // The stack ends with the object, the key and the value.
                    self.lua.raw_set(-3);
                    (OBJECT_END, "comma or object end")
                }
                OpenTable::Array { len } => {
                    *len += 1;
                    self.lua.set_element(-2, *len);
                    (ARRAY_END, "comma or array end")
                }
            };
            match self.token()? {
                COMMA if end == OBJECT_END => {
                    return self.token().and_then(|key| self.after_key(key)).map(Some);
                }
                COMMA => return self.token().map(Some),
                token if token == end => self.open.pop(),
                token => return Err(self.unexpected(wanted, token)),
            };
        }
        Ok(None)
    }

    fn token(&mut self) -> LuaResult<Token> {
        // Each token counts towards the script's limits, since Lua cannot see work that is done in Rust.
        self.lua.count_work(1)?;
        self.at += self.text[self.at..].iter().take_while(|byte| b" \t\n\r".contains(byte)).count();
        self.error_at = self.at;
        let (token, len) = match &self.text[self.at..] {
            [] => (END, 0),
            [b'"', ..] => return self.string(),
            [b'{', ..] => (OBJECT, 1),
            [b'}', ..] => (OBJECT_END, 1),
            [b'[', ..] => (ARRAY, 1),
            [b']', ..] => (ARRAY_END, 1),
            [b':', ..] => (COLON, 1),
            [b',', ..] => (COMMA, 1),
            rest => self.literal_or_number(rest),
        };
        self.at += len;
        Ok(token)
    }

    /// Reads and pushes `true`, `false`, `null` or a number. Returns the token and its length.
    fn literal_or_number(&self, rest: &[u8]) -> (Token, usize) {
        let is_non_json = starts_with_non_json_number(rest);
        if let Some(word) = ["true", "false"].into_iter().find(|word| rest.starts_with(word.as_bytes())) {
            self.lua.push_boolean(word == "true");
            return (BOOLEAN, word.len());
        } else if rest.starts_with(b"null") {
            self.lua.push_null();
            return (NULL, "null".len());
        }
        let starts_like_number = matches!(rest, [b'-' | b'0'..=b'9', ..]);
        if !(starts_like_number || (is_non_json && self.allows_non_json_numbers)) {
            return ("invalid token", 0);
        }
        match c_numbers::read_double(rest) {
            (number, len @ 1..) if self.allows_non_json_numbers || !is_non_json => {
                self.lua.push_number(number);
                (NUMBER, len)
            }
            _ => ("invalid number", 0),
        }
    }

    /// Reads and pushes a string. If the string is malformed, the returned token describes the problem.
    fn string(&mut self) -> LuaResult<Token> {
        let mut out = Buffer::new(self.lua);
        self.at += 1;
        let problem = loop {
            let rest = &self.text[self.at..];
            let (plain, rest) = rest.split_at(memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()));
            out.add(plain)?;
            self.at += plain.len();
            match rest {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.at += 1;
                    return out.finish().map(|_| STRING);
                }
                [b'\\', b'u', ..] => {
                    let Some(character) = unicode_escape(rest) else { break "invalid unicode escape code" };
                    out.add(character.encode_utf8(&mut [0; 4]).as_bytes())?;
                    self.at += UNICODE_ESCAPE_LEN * character.len_utf16();
                }
                _ => {
                    let escape = super::ESCAPES.iter().find(|(letter, _)| Some(letter) == rest.get(1));
                    let Some(&(_, byte)) = escape else { break "invalid escape code" };
                    out.add(&[byte])?;
                    self.at += 2;
                }
            }
        };
        self.error_at = self.at;
        Ok(problem)
    }
}
