//! A loopback proxy that records a client's requests and fails in the ways that networks do.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

pub struct Proxy {
    pub url: String,
    state: Arc<watch::Sender<State>>,
    task: AbortHandle,
}

#[derive(Default)]
struct State {
    /// All requests so far, in lower case.
    requests: String,
    connections: usize,
    /// Connections are numbered in order of arrival. Those below this number are closed.
    cut_below: usize,
    /// Connections below this number stay open, but nothing is relayed on them.
    ignored_below: usize,
    refusing: bool,
    holding_replies: bool,
    reply_delay: Duration,
    /// The next request with this word is delivered, and its connection closed instead of a reply.
    lose_reply_to: Option<String>,
}

impl Proxy {
    pub async fn start(server_url: &str) -> Proxy {
        let server = server_url.trim_start_matches("redis://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let state = Arc::new(watch::Sender::new(State::default()));
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let number = shared.borrow().connections;
                shared.send_modify(|state| state.connections += 1);
                relays.spawn(relay(client, server.clone(), number, shared.clone()));
            }
        });
        Proxy { url, state, task: task.abort_handle() }
    }

    pub fn connections(&self) -> usize {
        self.state.borrow().connections
    }

    pub fn requests(&self) -> String {
        self.state.borrow().requests.clone()
    }

    /// How many requests had an argument that ends in `word`, which finds commands and scripts alike.
    pub fn count(&self, word: &str) -> usize {
        self.state.borrow().count(word)
    }

    /// Waits until [`Self::count`] of `word` reaches `times`.
    pub async fn seen(&self, word: &str, times: usize) {
        self.state.subscribe().wait_for(|state| state.count(word) >= times).await.unwrap();
    }

    /// Closes the connections that are open now. New connections still work.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.connections);
    }

    /// Stops relaying on the connections that are open now, without closing them.
    pub fn ignore_open_connections(&self) {
        self.state.send_modify(|state| state.ignored_below = state.connections);
    }

    pub fn refuse(&self, refusing: bool) {
        self.state.send_modify(|state| state.refusing = refusing);
    }

    pub fn hold_replies(&self, holding: bool) {
        self.state.send_modify(|state| state.holding_replies = holding);
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.state.send_modify(|state| state.reply_delay = delay);
    }

    pub fn lose_reply_to(&self, word: &str) {
        self.state.send_modify(|state| state.lose_reply_to = Some(format!("{word}\r\n")));
    }

    pub fn assert_a_reply_was_lost(&self) {
        assert_eq!(self.state.borrow().lose_reply_to, None);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl State {
    fn count(&self, word: &str) -> usize {
        self.requests.matches(&format!("{word}\r\n")).count()
    }
}

async fn relay(
    mut client: TcpStream,
    server: String,
    number: usize,
    state: Arc<watch::Sender<State>>,
) -> Option<()> {
    let mut server = TcpStream::connect(server).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut changes, mut loses_reply) = (state.subscribe(), false);
    loop {
        let (closed, ignored, holding) = {
            let now = changes.borrow_and_update();
            (now.refusing || number < now.cut_below, number < now.ignored_below, now.holding_replies)
        };
        if closed {
            return None;
        }
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            read = client.read(&mut request), if !ignored => {
                let bytes = &request[..read.ok().filter(|&len| len > 0)?];
                server.write_all(bytes).await.ok()?;
                let text = String::from_utf8_lossy(bytes).to_lowercase();
                state.send_modify(|state| {
                    loses_reply |= state.lose_reply_to.take_if(|word| text.contains(&*word)).is_some();
                    state.requests += &text;
                });
            }
            read = server.read(&mut reply), if !ignored && !holding => {
                let delay = state.borrow().reply_delay;
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                client.write_all(&reply[..read.ok().filter(|&len| len > 0 && !loses_reply)?]).await.ok()?;
            }
        }
    }
}
