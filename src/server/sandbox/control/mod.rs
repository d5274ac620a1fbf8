//! The protocol with which leasehold's packages for JUnit, pytest and Node.js control sandboxes: lines of
//! JSON on a pair of streams. docs/packages.md describes it.
//!
//! A Redlock test needs several sandboxes, so each sandbox is called a *node*. The `relay` module passes
//! `SANDBOX.*` commands on to the nodes. The `test` module runs the `TEST.*` commands, which begin a test and
//! decide whether it passed, so that no package needs that logic itself.

mod callers;
mod expectations;
mod relay;
mod set_up;
mod test;

use std::io::{BufRead, Write};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use self::callers::Callers;
use self::test::Tests;
use super::Sandbox;

/// A command's result, or the message of its error.
type Answer = Result<Value, String>;

impl Sandbox {
    /// Lets a test framework in another process drive these nodes, until the `requests` stream ends.
    /// `leasehold sandbox --control` calls this after printing the line that announces that it is ready.
    pub fn control(
        nodes: Arc<[Sandbox]>,
        requests: impl BufRead + Send + 'static,
        replies: impl Write + Send + 'static,
    ) {
        let output = Output(Arc::new(Mutex::new(replies)));
        let (callers, location_sender) = Callers::new(output.clone());
        let (request_sender, request_queue) = mpsc::channel();
        // A `located` message tells a node which source line sent a lock request (see `callers`). The node
        // may hold its engine's mutex while it waits for that message, and the loop below may be blocked on
        // the same mutex. So messages are read on a separate thread, which never takes that mutex.
        std::thread::spawn(move || {
            for line in requests.split(b'\n').map_while(Result::ok) {
                let message: Value = serde_json::from_slice(&line).unwrap_or_default();
                let sender =
                    if message.get("located").is_some() { &location_sender } else { &request_sender };
                let _ = sender.send(message);
            }
        });

        let mut tests = Tests::new(Arc::clone(&nodes));
        for request in request_queue {
            let words = words_of(&request);
            let (id, node) = (request["id"].clone(), request["node"].as_u64());
            match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                [] => output.reply(id, Err("a request is an object with a `command` of strings".into())),
                // From now on, the nodes ask the test's process which source line sent a lock request.
                ["TEST.LOCATE"] => {
                    nodes.iter().for_each(|node| callers.install_in(node));
                    output.reply(id, Ok(Value::Null));
                }
                command @ [name, ..] if name.starts_with("TEST.") => output.reply(id, tests.run(command)),
                // This command blocks until clients wait for a lock. It gets its own thread, because the test
                // may need other requests answered before it starts those clients.
                ["SANDBOX.AWAIT", ..] => {
                    let (nodes, output) = (Arc::clone(&nodes), output.clone());
                    std::thread::spawn(move || output.reply(id, relay::call(&nodes, node, &words)));
                }
                _ => output.reply(id, relay::call(&nodes, node, &words)),
            }
        }
    }
}

/// The words of a request's command. The list is empty if the request is malformed.
fn words_of(request: &Value) -> Vec<String> {
    let word = |word: &Value| word.as_str().map(String::from).or(word.as_number().map(ToString::to_string));
    request["command"].as_array().and_then(|words| words.iter().map(word).collect()).unwrap_or_default()
}

/// The stream to the test framework, shared between threads.
#[derive(Clone)]
struct Output(Arc<Mutex<dyn Write + Send>>);

impl Output {
    fn reply(&self, id: Value, answer: Answer) {
        self.send(&match answer {
            Ok(result) => json!({ "id": id, "result": result }),
            Err(error) => json!({ "id": id, "error": error }),
        });
    }

    fn send(&self, message: &Value) {
        let mut stream = self.0.lock();
        // A write error is ignored: if the framework has exited, its request stream ends too.
        let _ = stream.write_all(format!("{message}\n").as_bytes()).and_then(|()| stream.flush());
    }
}
