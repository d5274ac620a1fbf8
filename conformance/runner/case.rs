//! The files in `conformance/cases`.
//!
//! Recorded replies are compared as text. Playing a file produces its text again, with the replies of the
//! server under test. Recording saves that text, and a replay compares it with what was saved.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::{Protocol, Reply, Step, Target};

/// A line that starts with this begins a case. Each case runs on an empty server.
const HEADING: &str = "== ";

pub struct CaseFile {
    pub path: PathBuf,
    pub text: String,
}

impl CaseFile {
    pub fn all() -> Vec<CaseFile> {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance/cases");
        let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
        paths.sort();
        assert!(!paths.is_empty(), "conformance/cases has no cases");
        paths.into_iter().map(|path| CaseFile { text: fs::read_to_string(&path).unwrap(), path }).collect()
    }

    /// Each step, and the text of its recorded reply, which is empty if the step reads none.
    pub fn steps(&self) -> impl Iterator<Item = (Step, &str)> {
        self.text.lines().filter_map(|line| {
            let (step, request) = self.parse(line)?;
            Some((step, line[request.len()..].trim_start_matches(" => ")))
        })
    }

    /// The file as it would be recorded from the servers that `start` returns, which stop when dropped.
    pub fn play<Server>(&self, start: impl Fn() -> (SocketAddr, Server)) -> String {
        let lines: Vec<_> = self.text.lines().collect();
        let mut played = String::new();
        for case in lines.chunk_by(|_, next| !next.starts_with(HEADING)) {
            let steps: Vec<_> = case.iter().filter_map(|line| Some(self.parse(line)?.0)).collect();
            let [resp2, resp3] = [Protocol::Resp2, Protocol::Resp3].map(|protocol| {
                let (addr, _server) = start();
                Target::connect(addr).run(&steps, protocol)
            });
            let mut replies = resp2.into_iter().zip(resp3);
            for line in case {
                played += &match self.parse(line) {
                    Some((_, request)) => format!("{request}{}\n", recording(replies.next().unwrap())),
                    None => format!("{line}\n"),
                };
            }
        }
        played
    }

    pub fn play_on_leasehold(&self) -> String {
        self.play(|| {
            let server = leasehold::Server::builder().start().unwrap();
            (server.addr(), server)
        })
    }

    /// Describes each line of `played` that is not as recorded.
    pub fn differences(&self, played: &str) -> Vec<String> {
        let lines = self.text.lines().zip(played.lines()).enumerate();
        lines
            .filter(|(_, (recorded, played))| recorded != played)
            .map(|(index, (recorded, played))| {
                format!("{}:{}\n  recorded: {recorded}\n  received: {played}", self.path.display(), index + 1)
            })
            .collect()
    }

    /// The step on a line, if it has one, and the line up to the recorded reply.
    fn parse<'a>(&self, line: &'a str) -> Option<(Step, &'a str)> {
        let is_step = !(line.trim().is_empty() || line.starts_with('#') || line.starts_with(HEADING));
        is_step.then(|| {
            Step::parse(line).unwrap_or_else(|error| panic!("{}: {error}: {line}", self.path.display()))
        })
    }
}

/// What follows a step in its file: the reply in RESP2 and, if that differs, in RESP3.
fn recording(replies: (Option<Reply>, Option<Reply>)) -> String {
    let (Some(resp2), Some(resp3)) = replies else { return String::new() };
    let (resp2, resp3) = (resp2.to_string(), resp3.to_string());
    if resp2 == resp3 { format!(" => {resp2}") } else { format!(" => {resp2} | {resp3}") }
}
