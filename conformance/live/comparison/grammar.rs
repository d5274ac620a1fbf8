//! Random commands, from the templates in `commands.txt`, whose first lines explain the notation.
//!
//! Arguments come from small pools, so that commands meet each other's keys and members, and each pool has
//! some unusual or invalid values, which are called *odd*. A pool is a string with `|` between its values. A
//! value may be empty, and one that is repeated is drawn more often. No pool has a time that could pass
//! during a run, so a sequence always has one outcome.

use fastrand::Rng;

use crate::runner::Step;

pub const TEMPLATES: &str = include_str!("commands.txt");
const SESSION_TEMPLATES: &str = include_str!("sessions.txt");

/// Commands that create data. Without them most commands would meet missing keys, or collections too small to
/// tell right from wrong.
pub const FILLERS: [&str; 10] = [
    "!SET string (integer|value)",
    "!HSET hash field integer field value (field value)...",
    "!RPUSH list member member member member (member)...",
    "!SADD set member member (member)...",
    "!ZADD zset integer member integer member integer member (float member)...",
    "!ZADD LEX 0 member 0 member (0 member)...",
    "!RPUSH NUMBERS 1 2 (integer)...",
    "!EVAL add-entries 1 stream next-ms",
    "!EVAL add-entries 1 stream next-ms",
    "!EVAL start-reading 1 stream group consumer",
];

/// Adds `COUNT` entries to the stream, over two milliseconds.
const ADD_ENTRIES: &str = "for i = 1, COUNT do redis.pcall('XADD', KEYS[1], ARGV[1] - 1 + math.floor(i * 1.9 / COUNT) .. '-*', 'f', i) end";
/// Adds `COUNT` elements to the HyperLogLog.
const ADD_ELEMENTS: &str = "for i = 1, COUNT do redis.pcall('PFADD', KEYS[1], ARGV[1] .. i) end";
/// Creates a group, and leaves a few entries pending in it.
const START_READING: &str = "redis.pcall('XGROUP', 'CREATE', KEYS[1], ARGV[1], 0) \
    redis.pcall('XREADGROUP', 'GROUP', ARGV[1], ARGV[2], 'COUNT', 3, 'STREAMS', KEYS[1], '>')";

/// Keys for strings (`s`), hashes (`h`), lists (`l`), sets (`t`), sorted sets (`z`) and streams (`x`).
const KEYS: &str = "s1|s2|h1|h2|l1|l2|t1|t2|z1|z2|x1|x2|";
/// The keys that templates spell out. No pool has them.
const RESERVED_KEYS: [&str; 8] = ["STORED", "LEX", "NUMBERS", "WORDS", "FUTURE", "HLL1", "HLL2", "HLL3"];
const MEMBERS: &str = "a|b|c|ab|B|1|2|10|-1|01||a b\r\n|\0é";
const VALUES: &str = "a|b|0|1|-7|10|1.5|1e3|007| 1||9223372036854775807|-9223372036854775808|inf|\0é\r\n";
const PATTERNS: &str = "*|*|?|a*|*1|[a-l]?|[^sz]*|[z-a]*|\\a|[|[a|[]|[^]|*\\||**|?*?|[\\]a]*|[a-]*";
const ODD_INTEGERS: &str =
    "9223372036854775807|-9223372036854775808|9223372036854775808|100|-100|+1|-0|01|1.0| 1||x";
const ODD_FLOATS: &str = "inf|-inf|+Infinity|nan|1e308|-1e308|1e400|1e-400|5e-324|1e21|1e17|1e-7|0x1.8p1|.5|5.|+2|1e| 1|1 \
                          ||x|1\0|9007199254740993|4611686018427387904|4102444800000|123456789012345678901234567890";
const BAD_TIMES: &str = "0|-1|100.5||x|9223372036854775807|-9223372036854775808|-9223372036854776";
const ODD_IDS: &str = "0-0|0|-|+|$|>||x|1-|-1|1-x|1-1-1|01-01|+1|18446744073709551616|1-18446744073709551615";
/// What a damaged command gets in place of an argument, or between two.
const JUNK: &str =
    "|0|-1|100.5|x|9223372036854775807|-9223372036854775808|9223372036854775808|NX|COUNT|WITHSCORES";

pub struct Grammar {
    pub rng: Rng,
    /// Whether collections grow to hundreds of elements, past Redis's compact encodings.
    large: bool,
    templates: Vec<&'static str>,
    ttls_drawn: u64,
    /// The time of the newest ID that a stream has been given.
    stream_ms: u64,
}

impl Grammar {
    pub fn new(seed: u64) -> Grammar {
        let mut rng = Rng::with_seed(seed);
        let large = rng.u8(..8) == 0;
        // A sequence that leaves most commands out gets deeper into the states that the rest can reach. So
        // each template is kept with the probability `share`. Half of the sequences also keep the whole
        // section of `commands.txt` that has the template `focus`. ECHO is always kept, so that one remains.
        let (share, focus) = match rng.bool() {
            true => (0.05, rng.choice(templates(TEMPLATES))),
            false => (*rng.choice(&[0.15, 0.4, 1.0]).unwrap(), None),
        };
        let mut kept = Vec::new();
        for section in TEMPLATES.split("\n\n").map(templates) {
            let is_focus = focus.is_some_and(|template| section.contains(&template));
            kept.extend(
                section
                    .into_iter()
                    .filter(|template| is_focus || rng.f64() < share || template.starts_with("ECHO")),
            );
        }
        // Each server pages through a large collection in its own way.
        kept.retain(|template| !(large && template.contains("SCAN")));
        Grammar { rng, large, templates: kept, ttls_drawn: 0, stream_ms: 1 }
    }

    pub fn command(&mut self) -> Step {
        let template = *self.rng.choice(&self.templates).unwrap();
        self.fill(template)
    }

    pub fn session_command(&mut self) -> Step {
        let template = self.rng.choice(templates(SESSION_TEMPLATES)).unwrap();
        self.fill(template)
    }

    /// Makes a command from a template, and sometimes damages it.
    pub fn fill(&mut self, template: &str) -> Step {
        // A relaxation, such as `~any-order`, says how the servers' replies may differ.
        let (form, relaxation) = template.split_at(template.find('~').unwrap_or(template.len()));
        let mut step = Step::parse(relaxation).unwrap().0;
        self.expand(form.trim_start_matches('!'), &mut step.args);
        if !template.starts_with('!') && self.rng.u8(..10) == 0 {
            self.damage(&mut step.args);
        }
        step
    }

    pub fn key(&mut self) -> Vec<u8> {
        self.pick(KEYS).into()
    }

    /// Drops, replaces or adds an argument, or cuts the command short.
    fn damage(&mut self, args: &mut Vec<Vec<u8>>) {
        let (index, junk) = (self.rng.usize(1..=args.len()), self.pick(JUNK).into());
        match self.rng.u8(..4) {
            0 if index < args.len() => drop(args.remove(index)),
            1 if index < args.len() => args[index] = junk,
            2 => args.truncate(index),
            _ => args.insert(index, junk),
        }
    }

    /// Appends the arguments that `form`, a template or a part of one, stands for.
    fn expand(&mut self, mut form: &str, args: &mut Vec<Vec<u8>>) {
        while let Some(first) = form.chars().next() {
            form = if matches!(first, '(' | '[') {
                let (choices, rest) = split_group(form);
                let times = match rest.starts_with("...") {
                    true => self.rng.usize(1..=if self.large { 150 } else { 3 }),
                    false => usize::from(first == '(' || self.rng.bool()),
                };
                for _ in 0..times {
                    let choice = *self.rng.choice(&choices).unwrap();
                    self.expand(choice, args);
                }
                rest.trim_start_matches(['.', ' '])
            } else {
                let (word, rest) = form.split_once(' ').unwrap_or((form, ""));
                args.push(self.word(word).into());
                rest
            };
        }
    }

    /// Draws from the pool that `word` names. A word in capitals stands for itself.
    fn word(&mut self, word: &str) -> String {
        let odd = self.rng.u8(..6) == 0;
        match word {
            "key" => self.pick(KEYS),
            "string" | "hash" | "list" | "set" | "zset" | "scored" | "stream" if odd => self.pick(KEYS),
            // A key for a command that takes sorted sets and plain sets alike.
            "scored" => self.pick("z1|z2|z1|z2|t1|t2"),
            "stream" => self.pick("x1|x1|x2"),
            "set" => self.pick("t1|t2"),
            "string" | "hash" | "list" | "zset" => format!("{}{}", &word[..1], self.rng.u8(1..=2)),
            "member" if self.large => self.rng.u16(..400).to_string(),
            // Redis keeps a hash in order only while its values are short and its fields few, so the next two
            // pools are limited.
            "short-float" if odd => self.pick("inf|nan|1e21|0x10|1e-20| 1||x"),
            "field" if self.large => self.rng.u16(..100).to_string(),
            "member" | "field" => self.pick(if odd { MEMBERS } else { "a|b|c|1" }),
            "value" => self.pick(VALUES),
            "ch" | "c*" | "s1" | "default" | "return" => word.to_owned(),
            "name" => self.pick("ann|1.2||a b|é|a\n"),
            "pattern" => self.pick(PATTERNS),
            "database" => self.pick(if odd { "16|-1|x|4294967296" } else { "0|1" }),
            "digest" => self.pick("e6c632b61e964e1f|E6C632B61E964E1F|65cd25028f98f158|zzzzzzzzzzzzzzzz|1"),
            "integer" if odd && !self.large => self.pick(ODD_INTEGERS),
            "integer" if self.large => self.rng.i16(-200..200).to_string(),
            "integer" => self.rng.i8(-4..=5).to_string(),
            "float" if odd && !self.large => self.pick(ODD_FLOATS),
            "float" | "short-float" => self.float(),
            "bound" if odd => self.pick("-inf|+inf|(inf|(|((1"),
            "bound" if self.rng.bool() => self.pick("|(") + &self.word("integer"),
            "bound" => self.pick("||(") + &self.word("float"),
            "timeout" => self.pick(if odd { "-1|x||inf|1e18|-0|1000.5" } else { "0" }),
            "seconds" | "millis" | "unix-seconds" | "unix-millis" if odd => self.pick(BAD_TIMES),
            "seconds" => self.distinct_seconds().to_string(),
            "millis" => (self.distinct_seconds() * 1000).to_string(),
            "unix-seconds" => self.pick("1|4102444800|4102444800|4102445800"),
            "unix-millis" => self.pick("1|4102444800000|4102444800001|4102445800000"),
            "lex-bound" if odd => self.pick("-|+|-|+|a||[|(|-a"),
            "lex-bound" => self.pick("[|(") + &self.word("member"),
            "key-pattern" => self.pick("s*|s*|h*->a|h*->1|h*->|*|#|x"),
            "element" => self.rng.u32(..5000).to_string(),
            "add-elements" => ADD_ELEMENTS.replace("COUNT", if self.large { "600" } else { "20" }),
            _ if word.starts_with("bit-") || word.starts_with("field-") => self.bit_word(word, odd),
            // A key keeps its capitals, and anything else is sometimes put in lower case.
            _ if word == word.to_uppercase() => {
                if odd && !RESERVED_KEYS.contains(&word) {
                    word.to_lowercase()
                } else {
                    word.to_owned()
                }
            }
            _ => self.stream_word(word, odd),
        }
    }

    fn bit_word(&mut self, word: &str, odd: bool) -> String {
        match word {
            "bit-offset" | "field-offset" if odd => {
                self.pick("-1|x||4294967296|#x|#-1|#4294967296|7|8|4000|40000")
            }
            "bit-offset" => self.rng.u8(..80).to_string(),
            "field-offset" => self.pick("||#") + &self.rng.u8(..20).to_string(),
            "bit-position" => self.rng.i8(-70..70).to_string(),
            "bit-type" if odd => self.pick("i64|u63|u64|i65|i0|u1|i1|I8|U8|x8|i|"),
            "bit-type" => self.pick("i|u") + &self.pick("2|3|8|8|13|32|63"),
            "field-value" if odd => self.pick(ODD_INTEGERS),
            "field-value" => (self.rng.i64(..) >> self.rng.choice([1, 32, 55, 60, 60]).unwrap()).to_string(),
            _ => panic!("no pool is named {word}"),
        }
    }

    fn stream_word(&mut self, word: &str, odd: bool) -> String {
        match word {
            "group" => self.pick(if odd { "g2|g2|" } else { "g1" }),
            "consumer" => self.pick(if odd { "c3|" } else { "c1|c2" }),
            "approximately" => "~".into(),
            "length" if odd => self.word("integer"),
            "length" => self.rng.u16(..if self.large { 900 } else { 15 }).to_string(),
            "idle-ms" => self.pick(if odd { "-1|x|9000000" } else { "0|0|1000000" }),
            "next-ms" => {
                self.stream_ms += 1;
                self.stream_ms.to_string()
            }
            "new-id" if odd => self.word("next-ms") + &self.pick("|-0|-1"),
            "new-id" => format!("{}-*", self.stream_ms),
            "id" if odd && self.rng.u8(..3) == 0 => self.pick(ODD_IDS),
            "id" if odd => self.rng.u64(..=self.stream_ms).to_string(),
            "id" => {
                // Most groups have only the oldest entries pending.
                let newest_ms = if self.rng.bool() { self.stream_ms } else { 2 };
                format!("{}-{}", self.rng.u64(1..=newest_ms), self.rng.u8(..if self.large { 130 } else { 3 }))
            }
            "id-bound" => self.pick("||(") + &self.word("id"),
            "read-id" if self.rng.bool() => self.pick("0|$|+|>"),
            "read-id" => self.word("id"),
            "add-entries" => ADD_ENTRIES.replace("COUNT", if self.large { "130" } else { "3" }),
            "start-reading" => START_READING.into(),
            _ => panic!("no pool is named {word}"),
        }
    }

    fn float(&mut self) -> String {
        match self.rng.u8(..8) {
            0 => format!("{}e{}", self.rng.i32(..), self.rng.i8(-25..25)),
            1 => (self.rng.f64() * 10.0).to_string(),
            2 | 3 => (f64::from(self.rng.i8(-30..50)) / 10.0).to_string(),
            _ => self.rng.i8(-3..=5).to_string(),
        }
    }

    /// A TTL that differs from every other. Otherwise `GT` and `LT` would depend on how many milliseconds lay
    /// between two commands.
    fn distinct_seconds(&mut self) -> u64 {
        self.ttls_drawn += 1;
        (self.rng.u64(1..10) * 100_000 + self.ttls_drawn) * 100
    }

    fn pick(&mut self, pool: &str) -> String {
        self.rng.choice(pool.split('|').collect::<Vec<_>>()).unwrap().to_owned()
    }
}

/// The lines that are not blank or comments.
fn templates(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

/// The choices of the group that `form` begins with, and the text after the group.
fn split_group(form: &str) -> (Vec<&str>, &str) {
    let (mut choices, mut start, mut depth) = (Vec::new(), 1, 0);
    for (index, character) in form.char_indices() {
        depth += i32::from(matches!(character, '(' | '[')) - i32::from(matches!(character, ')' | ']'));
        if depth == 0 || depth == 1 && character == '|' {
            choices.push(&form[start..index]);
            start = index + 1;
        }
        if depth == 0 {
            return (choices, &form[start..]);
        }
    }
    panic!("a group is not closed: {form}");
}
