//! Random commands, from the templates in `commands.txt`.
//!
//! Arguments come from small pools, so that commands meet each other's keys and members, and each pool has
//! its awkward corner. No pool has a time that could pass during a run, so a sequence always has one outcome.

use fastrand::Rng;

use crate::runner::Step;

pub const TEMPLATES: &str = include_str!("commands.txt");
const SESSION_TEMPLATES: &str = include_str!("sessions.txt");

/// Without these most commands would meet missing keys, or collections too small to tell right from wrong.
pub const STOCK: [&str; 5] = [
    "!SET string (integer|value)",
    "!HSET hash field integer field value (field value)...",
    "!RPUSH list member member member member (member)...",
    "!SADD set member member (member)...",
    "!ZADD zset integer member integer member integer member (float member)...",
];

const KEYS: &str = "s1|s2|h1|h2|l1|l2|t1|t2|z1|z2|";
const MEMBERS: &str = "a|b|c|ab|B|1|2|10|-1|01||a b\r\n|\0é";
const VALUES: &str = "a|b|0|1|-7|10|1.5|1e3|007| 1||9223372036854775807|-9223372036854775808|inf|\0é\r\n";
const PATTERNS: &str = "*|*|?|a*|*1|[a-l]?|[^sz]*|[z-a]*|\\a|[|[a|[]|[^]|*\\||**|?*?|[\\]a]*|[a-]*";
const ODD_INTEGERS: &str =
    "9223372036854775807|-9223372036854775808|9223372036854775808|100|-100|+1|-0|01|1.0| 1||x";
const ODD_FLOATS: &str = "inf|-inf|+Infinity|nan|1e308|-1e308|1e400|1e-400|5e-324|1e21|1e17|1e-7|0x1.8p1|.5|5.|+2|1e| 1|1 \
                          ||x|1\0|9007199254740993|4611686018427387904|4102444800000|123456789012345678901234567890";
const BAD_TIMES: &str = "0|-1|100.5||x|9223372036854775807|-9223372036854775808|-9223372036854776";
const JUNK: &str =
    "|0|-1|100.5|x|9223372036854775807|-9223372036854775808|9223372036854775808|NX|COUNT|WITHSCORES";

pub struct Grammar {
    pub rng: Rng,
    /// Whether collections grow to hundreds of elements, past Redis's compact encodings.
    large: bool,
    templates: Vec<&'static str>,
    times_drawn: u64,
}

impl Grammar {
    pub fn new(seed: u64) -> Grammar {
        let mut rng = Rng::with_seed(seed);
        let large = rng.u8(..8) == 0;
        let mut templates = templates(TEMPLATES);
        // Each server pages through a large collection in its own way.
        templates.retain(|template| !(large && template.contains("SCAN")));
        // A sequence that leaves most commands out gets deeper into the states that the rest can reach.
        let share = *rng.choice(&[0.15, 0.4, 1.0]).unwrap();
        templates.retain(|template| rng.f64() < share || template.starts_with("ECHO"));
        Grammar { rng, large, templates, times_drawn: 0 }
    }

    pub fn command(&mut self) -> Step {
        let template = *self.rng.choice(&self.templates).unwrap();
        self.fill(template)
    }

    pub fn session_command(&mut self) -> Step {
        let template = self.rng.choice(templates(SESSION_TEMPLATES)).unwrap();
        self.fill(template)
    }

    pub fn fill(&mut self, template: &str) -> Step {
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

    fn damage(&mut self, args: &mut Vec<Vec<u8>>) {
        let (index, junk) = (self.rng.usize(1..=args.len()), self.pick(JUNK).into());
        match self.rng.u8(..4) {
            0 if index < args.len() => drop(args.remove(index)),
            1 if index < args.len() => args[index] = junk,
            2 => args.truncate(index),
            _ => args.insert(index, junk),
        }
    }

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

    fn word(&mut self, word: &str) -> String {
        let odd = self.rng.u8(..6) == 0;
        match word {
            "key" => self.pick(KEYS),
            "string" | "hash" | "list" | "set" | "zset" if odd => self.pick(KEYS),
            "set" => self.pick("t1|t2"),
            "string" | "hash" | "list" | "zset" => format!("{}{}", &word[..1], self.rng.u8(1..=2)),
            "member" if self.large => self.rng.u16(..400).to_string(),
            // Redis keeps a hash in order only while its fields are few and its values short.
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
            _ => {
                assert_eq!(word, word.to_uppercase(), "no pool has this name");
                if odd { word.to_lowercase() } else { word.to_owned() }
            }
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

    /// No two are alike, or `GT` and `LT` would depend on how many milliseconds lay between two commands.
    fn distinct_seconds(&mut self) -> u64 {
        self.times_drawn += 1;
        (self.rng.u64(1..10) * 100_000 + self.times_drawn) * 100
    }

    fn pick(&mut self, pool: &str) -> String {
        self.rng.choice(pool.split('|').collect::<Vec<_>>()).unwrap().to_owned()
    }
}

fn templates(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

/// The choices of the group that `form` begins with, and what follows it.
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
