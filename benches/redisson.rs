//! Measures real Redisson. Its JVM keeps running between rounds, since on one core a JVM takes a long time
//! to compile its hot paths.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use crate::report::{Contender, Sample, contender};
use crate::servers::{Server, tool};

/// A program of conformance/java/bench, which answers each line of its input with a line of numbers.
struct JavaProgram(Child);

impl JavaProgram {
    fn start(class: &str, classpath_variable: &str, args: impl IntoIterator<Item = String>) -> JavaProgram {
        let mut java = Command::new("java");
        java.args(["-cp", &tool(classpath_variable), class]).args(args);
        JavaProgram(java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn ask(&mut self, request: String) -> Vec<f64> {
        writeln!(self.0.stdin.as_mut().unwrap(), "{request}").unwrap();
        let line = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next();
        line.expect("Redisson has failed").unwrap().split(' ').map(|number| number.parse().unwrap()).collect()
    }
}

impl Drop for JavaProgram {
    fn drop(&mut self) {
        // `wait` first closes the program's input, which makes the program end.
        let _ = self.0.wait();
    }
}

/// One client, whose threads each lock and unlock a lock of their own.
pub fn cycles<'a>(name: &'a str, server: &Server, threads: usize) -> Contender<'a> {
    const WARM_UP_MS: u64 = 20_000;
    const ROUND_MS: u64 = 1000;
    let mut program =
        JavaProgram::start("Cycles", "REDISSON_BENCH_CLASSPATH", [server.url(), threads.to_string()]);
    program.ask(WARM_UP_MS.to_string());
    contender(name, move || program.ask(ROUND_MS.to_string())[0])
}

/// On each server, `clients` clients compete for one lock. One JVM serves all the servers, so that it is
/// warmed up only once.
pub fn contention(servers: &[Server], clients: usize) -> Vec<Contender<'_>> {
    // The JVM compiles mostly while its core has time to spare, which happens only with the first server.
    // On one core, compiling takes about 50 s.
    const FIRST_WARM_UP_MS: u64 = 60_000;
    const WARM_UP_MS: u64 = 2000;
    // A round must be well over the longest waits, which are seconds on Redis.
    const ROUND_MS: u64 = 10_000;
    let args = std::iter::once(clients.to_string()).chain(servers.iter().map(Server::url));
    let program = Rc::new(RefCell::new(JavaProgram::start("Contention", "REDISSON_3_BENCH_CLASSPATH", args)));
    let measure = move |index: usize, ms: u64| {
        let numbers = program.borrow_mut().ask(format!("{index} {ms}"));
        Sample { value: numbers[0], p99: Some(Duration::from_nanos(numbers[1] as u64)), cpu: None }
    };
    measure(0, FIRST_WARM_UP_MS);
    (1..servers.len()).for_each(|index| _ = measure(index, WARM_UP_MS));
    let on_server = |(index, server): (usize, &Server)| {
        let measure = measure.clone();
        contender(server.name, move || measure(index, ROUND_MS))
    };
    servers.iter().enumerate().map(on_server).collect()
}
