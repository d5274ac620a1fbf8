//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

/// Whether `pattern` matches all of `text`. Only the latest star is ever retried, so there is no
/// recursion and no exponential case.
pub(crate) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut retry: Option<(&[u8], &[u8])> = None;
    while let [byte, rest @ ..] = text {
        if let [b'*', after_star @ ..] = pattern {
            if after_star.is_empty() {
                return true;
            }
            retry = Some((after_star, rest));
            pattern = after_star;
        } else if let Some(after) = match_one(pattern, *byte) {
            (pattern, text) = (after, rest);
        } else if let Some((after_star, from)) = retry {
            (pattern, text) = (after_star, from);
            retry = Some((after_star, from.get(1..).unwrap_or_default()));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// Whether every class is closed and every backslash escapes something. Matching forgives both.
pub(crate) fn is_complete(pattern: &[u8]) -> bool {
    let (mut bytes, mut in_class) = (pattern.iter(), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if bytes.next().is_none() => return false,
            b'[' | b']' => in_class = *byte == b'[',
            _ => {}
        }
    }
    !in_class
}

/// The rest of the pattern, if its first item matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => match_class(class, byte, false),
        [b'[', class @ ..] => match_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

fn match_class(mut class: &[u8], byte: u8, wanted: bool) -> Option<&[u8]> {
    let mut found = false;
    loop {
        let (low, high, rest) = match *class {
            [b'\\', literal, ref rest @ ..] => (literal, literal, rest),
            [] => return (found == wanted).then_some(class),
            [b']', ref rest @ ..] => return (found == wanted).then_some(rest),
            [from, b'-', to, ref rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, ref rest @ ..] => (literal, literal, rest),
        };
        found |= (low..=high).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn each_kind_of_item_matches_as_in_redis() {
        for (pattern, yes, no) in [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hellox"),
            ("*a*b", "xaxxab", "xaxxa"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[c-a]", "b", "d"),
            (r"\*[\]]", "*]", "a]"),
            ("[ab", "a", "["),
            ("a\\", "a\\", "a"),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern} on {yes}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern} on {no}");
        }
    }

    #[test]
    fn hopeless_backtracking_ends() {
        assert!(!matches(format!("{}b", "a*".repeat(5000)).as_bytes(), &[b'a'; 10_000]));
    }
}
