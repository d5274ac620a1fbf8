//! Parses memory sizes in the format of Redis's configuration: `1k` is 1,000 bytes and `1kb` is 1,024.

const UNITS: [(&str, usize); 8] = [
    ("", 1),
    ("b", 1),
    ("k", 1000),
    ("kb", 1 << 10),
    ("m", 1_000_000),
    ("mb", 1 << 20),
    ("g", 1_000_000_000),
    ("gb", 1 << 30),
];

/// Parses a whole number with an optional unit, in any letter case, and returns the size in bytes.
pub(crate) fn parse(text: &str) -> Option<usize> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (_, scale) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    scale.checked_mul(digits.parse().ok()?)
}
