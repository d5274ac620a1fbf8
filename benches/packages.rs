//! How much time the JUnit and Python packages add to a test run, compared with the other *stand-ins*: the
//! servers and mocks that a test in that language can use in place of its production Redis.

use std::process::Command;

use crate::report::{Report, Unit, Workload, contender};
use crate::servers::{LEASEHOLD, tool};
use crate::stand_ins::{command, java};

/// A language, the stand-ins that it has, and the program that measures one of them.
type Language = (&'static str, &'static [&'static str], fn() -> Command);

const LANGUAGES: [Language; 2] = [
    ("JVM", &["leasehold", "jedis-mock", "embedded-redis", "Redis"], || java("dev.leasehold.TestCosts")),
    ("Python", &["leasehold", "fakeredis", "Redis"], || {
        command(&tool("PYTHON"), &["conformance/packages/costs.py"])
    }),
];

pub fn run(report: &mut Report) {
    for (language, stand_ins, program) in LANGUAGES {
        // A row is a name and a goal. Further tests have no goal, because the work is unequal: between tests
        // leasehold is reset and checked for findings, while the other stand-ins are only flushed.
        let rows = [("start and first test", Some(2.0)), ("each further test", None)];
        for (column, (row, goal)) in rows.into_iter().enumerate() {
            report.compare(
                Workload::new(format!("{language} package: {row}"), Unit::Milliseconds).rounds(3).goal(goal),
                || (),
                |()| {
                    stand_ins
                        .iter()
                        .map(|name| contender(name, move || costs(program(), name)[column]))
                        .collect()
                },
            );
        }
    }
}

/// The milliseconds of the first test and of each further one, in a new process.
fn costs(mut program: Command, stand_in: &str) -> Vec<f64> {
    let program =
        program.arg(stand_in).env("LEASEHOLD_BINARY", LEASEHOLD).env("PYTHONPATH", "packages/python");
    let output = program.output().unwrap();
    assert!(output.status.success(), "{stand_in}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).split_whitespace().map(|cost| cost.parse().unwrap()).collect()
}
