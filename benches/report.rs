//! Measures the contenders of each workload in turn, and prints their medians as a row of a Markdown table.

use std::fmt::Write;
use std::time::Duration;

use crate::chart;

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";
const MARKERS: [&str; 2] = ["<!-- results -->\n", "<!-- end of results -->\n"];
const HEADER: &str = "| Workload | leasehold | Others | Ratio | Goal |\n|---|---|---|---|---|\n";
/// The chart leaves out rows with a lower goal, such as those that need only match the other contenders.
const LOWEST_CHARTED_GOAL: f64 = 1.1;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// More is better. In the other units, less is better.
    PerSecond,
    Milliseconds,
    Bytes,
}

/// One measurement.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub value: f64,
    pub p99: Option<Duration>,
    /// The server's CPU time for each operation that `value` counts.
    pub cpu: Option<Duration>,
}

impl From<f64> for Sample {
    fn from(value: f64) -> Sample {
        Sample { value, ..Sample::default() }
    }
}

impl From<Duration> for Sample {
    fn from(time: Duration) -> Sample {
        (time.as_secs_f64() * 1000.0).into()
    }
}

pub fn p99(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort_unstable();
    times.get(times.len() * 99 / 100).copied()
}

/// The name of something to compare, and a function that measures it once. In a list, leasehold comes first.
pub type Contender<'a> = (&'a str, Box<dyn FnMut() -> Sample + 'a>);

pub fn contender<'a, S: Into<Sample>>(name: &'a str, mut measure: impl FnMut() -> S + 'a) -> Contender<'a> {
    (name, Box::new(move || measure().into()))
}

/// What a row measures.
pub struct Workload {
    pub name: String,
    pub unit: Unit,
    pub rounds: usize,
    /// How many times better than the best other contender leasehold should be.
    pub goal: Option<f64>,
    /// If set, the p99 has a row of its own, with this goal.
    pub p99_goal: Option<f64>,
}

impl Workload {
    pub fn new(name: impl Into<String>, unit: Unit) -> Workload {
        Workload { name: name.into(), unit, rounds: 5, goal: Some(1.0), p99_goal: None }
    }

    pub fn rounds(self, rounds: usize) -> Workload {
        Workload { rounds, ..self }
    }

    pub fn goal(self, goal: impl Into<Option<f64>>) -> Workload {
        Workload { goal: goal.into(), ..self }
    }

    pub fn p99_goal(self, goal: f64) -> Workload {
        Workload { p99_goal: Some(goal), ..self }
    }
}

pub struct Report {
    filters: Vec<String>,
    section: &'static str,
    has_heading: bool,
    markdown: String,
    bars: Vec<chart::Bar>,
}

impl Report {
    pub fn new(filters: Vec<String>) -> Report {
        Report { filters, section: "", has_heading: false, markdown: String::new(), bars: Vec::new() }
    }

    pub fn section(&mut self, name: &'static str) {
        (self.section, self.has_heading) = (name, false);
    }

    /// Measures a row, if it was asked for. `set_up` runs only then, and its result outlives the contenders.
    pub fn compare<T>(
        &mut self,
        workload: Workload,
        set_up: impl FnOnce() -> T,
        contenders: impl for<'a> FnOnce(&'a T) -> Vec<Contender<'a>>,
    ) {
        let full_name = format!("{} {}", self.section, workload.name).to_lowercase();
        if !self.filters.is_empty()
            && !self.filters.iter().any(|word| full_name.contains(&word.to_lowercase()))
        {
            return;
        }
        let fixture = set_up();
        let mut contenders = contenders(&fixture);
        let mut samples = vec![Vec::new(); contenders.len()];
        for round in 0..workload.rounds {
            // A different contender starts each round, so that none is always measured first.
            for turn in 0..contenders.len() {
                let index = (round + turn) % contenders.len();
                samples[index].push(contenders[index].1());
            }
        }
        let results: Vec<_> =
            contenders.iter().map(|(name, _)| *name).zip(samples.into_iter().map(median)).collect();
        self.add_row(&workload, &results);
        if let Some(goal) = workload.p99_goal {
            let p99 = |&(name, sample): &(_, Sample)| (name, sample.p99.expect("the row has a p99").into());
            let workload =
                Workload::new(format!("{}: p99 wait", workload.name), Unit::Milliseconds).goal(goal);
            self.add_row(&workload, &results.iter().map(p99).collect::<Vec<_>>());
        }
    }

    fn add_row(&mut self, workload: &Workload, results: &[(&str, Sample)]) {
        let [(_, ours), others @ ..] = results else { panic!("{} has no contenders", workload.name) };
        let lead = |(_, other): &(&str, Sample)| match workload.unit {
            Unit::PerSecond => ours.value / other.value,
            Unit::Milliseconds | Unit::Bytes => other.value / ours.value,
        };
        let ratio = others.iter().map(lead).min_by(f64::total_cmp);
        let others: Vec<_> = others
            .iter()
            .map(|(name, sample)| format!("{name}: {}", describe(sample, workload.unit)))
            .collect();
        let goal = ratio
            .zip(workload.goal)
            .map(|(ratio, goal)| format!("{goal}×{}", if ratio < goal { ", missed" } else { "" }));
        let mut text = String::new();
        if !std::mem::replace(&mut self.has_heading, true) {
            write!(text, "\n### {}\n\n{HEADER}", self.section).unwrap();
        }
        let shown_ratio = ratio.map(|ratio| format!("**{}×**", significant(ratio))).unwrap_or_default();
        let cells = [
            &workload.name,
            &describe(ours, workload.unit),
            &others.join("<br>"),
            &shown_ratio,
            &goal.unwrap_or_default(),
        ];
        writeln!(text, "| {} |", cells.map(String::as_str).join(" | ")).unwrap();
        print!("{text}");
        self.markdown += &text;
        if let (Some(ratio), Some(goal @ LOWEST_CHARTED_GOAL..)) = (ratio, workload.goal) {
            self.bars.push(chart::Bar { name: workload.name.clone(), ratio, goal });
        }
    }

    pub fn publish(&self) {
        assert!(self.filters.is_empty(), "--publish needs every row");
        let page = std::fs::read_to_string(PAGE).unwrap();
        let (before, rest) = page.split_once(MARKERS[0]).expect("the page has lost its markers");
        let (_, after) = rest.split_once(MARKERS[1]).expect("the page has lost its markers");
        std::fs::write(PAGE, [before, MARKERS[0], &self.markdown, "\n", MARKERS[1], after].concat()).unwrap();
        std::fs::write(CHART, chart::draw(&self.bars)).unwrap();
    }
}

/// The median of each figure.
fn median(samples: Vec<Sample>) -> Sample {
    fn middle<T: Copy + PartialOrd>(mut values: Vec<T>) -> T {
        values.sort_by(|a, b| a.partial_cmp(b).expect("a measurement is a number"));
        values[values.len() / 2]
    }
    Sample {
        value: middle(samples.iter().map(|sample| sample.value).collect()),
        p99: middle(samples.iter().map(|sample| sample.p99).collect()),
        cpu: middle(samples.iter().map(|sample| sample.cpu).collect()),
    }
}

fn describe(sample: &Sample, unit: Unit) -> String {
    let value = match (unit, sample.value) {
        (Unit::PerSecond, rate @ 1e6..) => format!("{}M/s", significant(rate / 1e6)),
        (Unit::PerSecond, rate @ 1e3..) => format!("{}k/s", significant(rate / 1e3)),
        (Unit::PerSecond, rate) => format!("{}/s", significant(rate)),
        (Unit::Milliseconds, ms) => format!("{} ms", significant(ms)),
        (Unit::Bytes, bytes) => format!("{bytes:.0} B"),
    };
    let p99 = sample.p99.map(|time| format!(", p99 {} ms", significant(time.as_secs_f64() * 1e3)));
    let cpu = sample.cpu.map(|time| format!(", CPU {} µs", significant(time.as_secs_f64() * 1e6)));
    value + &p99.unwrap_or_default() + &cpu.unwrap_or_default()
}

/// Formats a number with about three significant digits.
pub fn significant(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
