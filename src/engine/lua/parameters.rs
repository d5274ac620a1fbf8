//! Rewrites a script so that it receives `redis.call` and the elements of `KEYS` and `ARGV` as parameters.
//! The interpreter then fills no tables for the script, and the script looks nothing up. For example,
//!
//! ```lua
//! return redis.call('hexists', KEYS[1], ARGV[1])
//! ```
//!
//! becomes
//!
//! ```lua
//! local redis_call,KEYS_1,ARGV_1=...;return redis_call('hexists', KEYS_1 , ARGV_1 )
//! ```
//!
//! Neither input is used here except by the command, so neither is even made into a Lua string.
//!
//! The rewrite matches text and does not parse Lua, so it may also change a string or a local variable named
//! `KEYS`. The caller detects that from the bytecode: see [`Rewritten::is_equivalent`].

use super::bytecode::Usage;

/// The names of the two tables of inputs.
pub(super) const INPUT_NAMES: [&str; 2] = ["KEYS", "ARGV"];

/// Lock scripts are far shorter than this. The limit also rules out the huge table constructors that can make
/// [`Usage`] miscount.
const MAX_SOURCE_BYTES: usize = 16 << 10;
/// The highest index of `KEYS` or `ARGV` that can become a parameter.
const MAX_INDEX: usize = 32;
/// A script that contains one of these could see or hide the parameters, so it is not rewritten.
const RESERVED_TEXTS: [&str; 4] = ["...", "redis_call", "KEYS_", "ARGV_"];

/// A rewritten script, which has yet to be compiled and checked.
pub(super) struct Rewritten {
    pub source: String,
    /// The parameters that follow `redis_call`.
    pub parameters: Vec<Parameter>,
    /// How many pieces of text were replaced.
    replacements: usize,
}

pub(super) struct Parameter {
    pub element: Element,
    /// Whether every use of the element is a whole argument of `redis.call`. The script then never looks at the
    /// value, so a reference to the request's bytes can stand in for a Lua string.
    pub is_only_passed_to_commands: bool,
}

impl Rewritten {
    /// Rewrites a script. Returns `None` if the script is too long, is not UTF-8 or contains a reserved text.
    pub fn from_source(source: &[u8]) -> Option<Rewritten> {
        let mut rest = str::from_utf8(source).ok()?;
        if rest.len() > MAX_SOURCE_BYTES || RESERVED_TEXTS.iter().any(|text| rest.contains(text)) {
            return None;
        }
        let (mut body, mut parameters, mut replacements) = (String::new(), Vec::<Parameter>::new(), 0);
        while let Some(first) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix("redis.call(") {
                body += "redis_call(";
                (rest, replacements) = (after, replacements + 1);
            } else if let Some((element, after)) = parse_element(rest)
                && is_never_named_in_errors(&body, after)
            {
                let is_passed = is_command_argument(&body, after);
                match parameters.iter_mut().find(|known| known.element == element) {
                    Some(known) => known.is_only_passed_to_commands &= is_passed,
                    None => parameters.push(Parameter { element, is_only_passed_to_commands: is_passed }),
                }
                // The space keeps the name apart from a keyword that follows, as in `KEYS[1]then`.
                body += &format!("{} ", element.parameter_name());
                (rest, replacements) = (after, replacements + 1);
            } else {
                // A comment is copied whole, because comments often mention `KEYS[1]`.
                let is_comment = rest.starts_with("--");
                let len = if is_comment { rest.find('\n').unwrap_or(rest.len()) } else { first.len_utf8() };
                body += &rest[..len];
                rest = &rest[len..];
            }
        }
        let names: String = parameters.iter().map(|it| format!(",{}", it.element.parameter_name())).collect();
        // The declaration shares the script's first line, so that line numbers do not change.
        Some(Rewritten { source: format!("local redis_call{names}=...;{body}"), parameters, replacements })
    }

    /// Whether the rewritten script behaves as the original does, even when it is given no `KEYS` or `ARGV`
    /// table. `original` and `rewritten` describe the bytecode of the two.
    pub fn is_equivalent(&self, original: &Usage, rewritten: &Usage) -> bool {
        // A correct replacement removes one read of a global. A wrong one, such as in a string, removes none.
        original.global_read_count() == rewritten.global_read_count() + self.replacements
            && !INPUT_NAMES.iter().any(|name| rewritten.reads(name))
            // If a `for ... in` loop has no function to call, Lua's error names an unrelated earlier operand,
            // which could be a parameter.
            && !original.has_generic_for
    }
}

/// An expression such as `KEYS[1]`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Element {
    /// 0 for `KEYS`, and 1 for `ARGV`.
    pub table: usize,
    /// Counts from 0, where Lua's index counts from 1.
    pub position: usize,
}

impl Element {
    fn parameter_name(self) -> String {
        format!("{}_{}", INPUT_NAMES[self.table], self.position + 1)
    }
}

/// Parses the [`Element`] at the start of `text`, and also returns the text after it.
fn parse_element(text: &str) -> Option<(Element, &str)> {
    let table = INPUT_NAMES.iter().position(|name| text.starts_with(name))?;
    let (digits, after) = text[INPUT_NAMES[table].len()..].strip_prefix('[')?.split_once(']')?;
    let index: usize = digits.parse().ok().filter(|index| (1..=MAX_INDEX).contains(index))?;
    Some((Element { table, position: index - 1 }, after))
}

/// Whether the expression between these two texts is a whole argument of `redis.call`. To be sure that the
/// expression is not nested in another, this gives up at any bracket among the earlier arguments.
fn is_command_argument(before: &str, after: &str) -> bool {
    let Some(bracket) = before.rfind(['(', ')', '{', '}', '[', ']']) else { return false };
    let (call, earlier_arguments) = before.split_at(bracket + 1);
    let earlier_arguments = earlier_arguments.trim_end_matches([' ', '\t']);
    call.ends_with("redis_call(")
        && (earlier_arguments.is_empty() || earlier_arguments.ends_with(','))
        && after.trim_ascii_start().starts_with([',', ')'])
}

/// Whether the expression between these two texts is only passed on, assigned or compared.
///
/// Any other use, such as arithmetic, can fail with a message that names the operand. That message would say
/// "local 'ARGV_1'" where Redis says "field '?'".
fn is_never_named_in_errors(before: &str, after: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t']);
    // A letter starts a keyword or the next statement.
    let ends_expression = |next: char| next.is_ascii_alphabetic() || ",;)}".contains(next);
    [",", "=", "{", "redis_call(", "tonumber("].iter().any(|start| before.ends_with(start))
        && after.trim_ascii_start().chars().next().is_none_or(ends_expression)
}
