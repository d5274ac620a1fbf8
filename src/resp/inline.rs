//! Parses inline requests, which are single lines as people type them into telnet: `SET key "two words"`.
//!
//! The rules are Redis's. Double quotes allow C's escapes, such as `\n` and `\x41`. Single quotes allow only
//! `\'`. A zero byte ends the line.

/// Splits a line into words. Returns `None` if a quote is not closed, or if a closing quote is followed by
/// anything other than whitespace or the end of the line.
pub(crate) fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        while let [b' ' | b'\t'..=b'\r', rest @ ..] = line {
            line = rest;
        }
        if matches!(line, [] | [0, ..]) {
            return Some(words);
        }
        let mut word = Vec::new();
        line = read_word(line, &mut word)?;
        words.push(word);
    }
}

/// Appends the word at the start of `line` to `word`, and returns the rest of the line.
fn read_word<'a>(mut line: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        match *line {
            [] | [0 | b' ' | b'\t' | b'\r', ..] => return Some(line),
            [quote @ (b'"' | b'\''), ref rest @ ..] => return read_quoted(rest, quote, word),
            [byte, ref rest @ ..] => {
                word.push(byte);
                line = rest;
            }
        }
    }
}

/// Appends the text up to the closing `quote` to `word`, and returns the rest of the line. `line` starts just
/// after the opening quote.
fn read_quoted<'a>(mut line: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: u8| char::from(digit).to_digit(16).unwrap_or_default() as u8;
    loop {
        let (byte, len) = match (quote, line) {
            (_, [] | [0, ..]) => return None,
            (b'"', &[b'\\', b'x', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (hex(high) << 4 | hex(low), 4)
            }
            (b'"', &[b'\\', escaped @ 1..=u8::MAX, ..]) => (unescape(escaped), 2),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, rest @ ..]) if *byte == quote => {
                return matches!(rest, [] | [0 | b' ' | b'\t'..=b'\r', ..]).then_some(rest);
            }
            (_, &[byte, ..]) => (byte, 1),
        };
        word.push(byte);
        line = &line[len..];
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => b'\x08', // Backspace
        b'a' => b'\x07', // Bell
        other => other,
    }
}
