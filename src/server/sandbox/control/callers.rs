//! Asks the test's process which thread and source line sent a lock request, so that findings can show them.
//!
//! The sandbox writes a `locate` message while the request runs, and waits for the matching `located`
//! message. The sending thread is then still waiting for its reply, so its stack shows the line.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Output;
use crate::tracker::{Annotation, Tracker};
use crate::{Sandbox, model};

/// How long to wait for an answer, which never comes if a debugger has suspended the test's process. The
/// request is held up meanwhile, so this limit is well below a client's usual timeout.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// Looks up the thread and source line that sent a request. All the sandboxes (the *nodes*) that serve one
/// test framework share one `Callers`, and ask one question at a time.
#[derive(Clone)]
pub(super) struct Callers(Arc<Mutex<Questions>>);

struct Questions {
    /// Sends messages to the test's process.
    output: Output,
    /// The `located` messages from the test's process.
    answers: Receiver<Value>,
    /// How many questions have been asked, which is also the id of the latest question.
    asked: u64,
}

impl Callers {
    /// Returns a new `Callers` and a sender, to which each `located` message from the test's process must be
    /// passed.
    pub fn new(output: Output) -> (Callers, Sender<Value>) {
        let (located, answers) = mpsc::channel();
        (Callers(Arc::new(Mutex::new(Questions { output, answers, asked: 0 }))), located)
    }

    /// Makes this sandbox's tracker ask about each owner whose thread and source line it does not know.
    pub fn install_in(&self, node: &Sandbox) {
        let callers = self.clone();
        let lookup = Box::new(move |owner: &[u8]| callers.0.lock().ask(owner));
        node.shared.with_engine(|engine| {
            engine.with_observer(|tracker: &mut Tracker, _| tracker.set_caller_lookup(lookup));
        });
    }
}

impl Questions {
    fn ask(&mut self, owner: &[u8]) -> Option<Annotation> {
        self.asked += 1;
        let thread_id = model::thread_id(owner).and_then(crate::resp::number::parse_integer);
        self.output.send(&json!({ "locate": self.asked, "thread_id": thread_id }));
        // Answers to earlier questions that timed out are skipped.
        let mut answers = std::iter::from_fn(|| self.answers.recv_timeout(ANSWER_TIMEOUT).ok());
        let answer = answers.find(|answer| answer["located"] == self.asked)?;
        let text = |name: &str| answer[name].as_str().map(str::as_bytes);
        Some(Annotation::new(Some(text("thread")?), text("location")))
    }
}
