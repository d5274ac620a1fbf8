//! The task that serves one socket. Each time it is polled, it reads what has arrived, runs a batch of
//! requests under the engine's mutex, and writes the output. The engine's state for the socket is its
//! *session*.
//!
//! Reading goes on while a reply is being written or a command is blocked. So the task sees when a blocked
//! client disconnects, and a client that sends a long pipeline before it reads any reply cannot deadlock.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::poll_read_buf;

use super::admission::AdmissionPermit;
use super::shared::Shared;
use crate::engine::{Engine, Execution, Peer, SessionId, SessionState, buffer_bytes};
use crate::journal::Barrier;
use crate::log_limit::warn_limited;
use crate::resp::{MAX_BUFFERED_BYTES, Reader, Reply, Writer};

/// A batch of requests ends at either of these two limits, so that other connections get to run.
const MAX_BATCH_REQUESTS: usize = 512;
const MAX_BATCH_TIME: Duration = Duration::from_micros(500);
/// With more unsent output than this, no request runs until the client has read some of the output.
const MAX_UNSENT_BYTES: usize = 16 << 20;
/// Output up to this size is written only after the other ready connections have run.
const MAX_DEFERRED_WRITE_BYTES: usize = 16 << 10;
/// An input buffer that has grown past this is freed once it is empty.
const MAX_KEPT_INPUT_BYTES: usize = 1 << 20;
/// The output buffer shrinks to this capacity once it has been sent.
const MAX_KEPT_OUTPUT_BYTES: usize = 64 << 10;
/// A change in the size of the buffers is reported to the engine only if it is at least this large, since
/// reporting takes the engine's mutex.
const MIN_REPORTED_CHANGE_BYTES: usize = 1 << 10;
/// The least and the most buffer space that is reserved for one read.
const READ_BYTES: std::ops::RangeInclusive<usize> = 1 << 10..=64 << 10;

pub(super) async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    shared: Arc<Shared>,
    _permit: AdmissionPermit,
) {
    match shared.with_engine(|engine| engine.open(peer)) {
        Ok(id) => {
            let mut connection = Connection::new(stream, id, shared);
            if let Err(error) = poll_fn(|cx| connection.poll(cx)).await {
                tracing::debug!("a connection ended: {error}");
            }
        }
        Err(refusal) => {
            let mut out = Writer::default();
            // The socket is about to be closed, so failures to write the refusal do not matter.
            let _ = out.error(refusal.text());
            let _ = stream.write_all(&out.bytes).await.and(stream.shutdown().await);
        }
    }
}

struct Connection<S> {
    stream: S,
    id: SessionId,
    shared: Arc<Shared>,
    reader: Reader,
    /// How much buffer space to reserve for the next read. It follows the size of the last read, so idle
    /// connections stay small.
    read_bytes: usize,
    /// Whether the input buffer has grown so large that it is to be freed once it is empty.
    has_large_buffer: bool,
    /// No more requests will be read, because the client has closed its side or the server is *draining*:
    /// running the requests that have already arrived, before it stops.
    input_ended: bool,
    /// The output that has been taken from the engine. More is taken only once all of this has been sent.
    outgoing: Vec<u8>,
    /// How much of `outgoing` has been written.
    sent: usize,
    /// Holds `outgoing` back until every change that the output may reveal is on disk. The bytes stay in
    /// `outgoing`, so the barrier is given only a `()` to hold.
    barrier: Barrier<()>,
    /// The size of the input and output buffers, as last reported to the engine.
    reported_bytes: usize,
}

/// The state of the session after a batch of requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// The session waits for input, for room to write, or for a blocked command to finish.
    Waiting,
    /// The batch was full, and more requests are ready to run.
    MoreToRun,
    /// The engine has more output, which can be taken once `outgoing` has been sent.
    MoreToSend,
    /// The session has ended, and the socket is to be closed once the output is sent.
    Closing,
    /// The socket is to be closed at once.
    Aborted,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    fn new(stream: S, id: SessionId, shared: Arc<Shared>) -> Self {
        let (reader, read_bytes) = (Reader::default(), *READ_BYTES.start());
        Connection {
            stream,
            id,
            barrier: Barrier::new(shared.journal.clone()),
            shared,
            reader,
            read_bytes,
            has_large_buffer: false,
            input_ended: false,
            outgoing: Vec::new(),
            sent: 0,
            reported_bytes: 0,
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let more_to_read = self.read(cx)?;
        let had_no_output = self.outgoing.is_empty();
        let progress = self.run_batch(cx.waker(), more_to_read);
        let has_new_output = had_no_output && !self.outgoing.is_empty();
        if has_new_output {
            self.barrier.hold(());
        }
        if progress == Progress::Aborted {
            return Poll::Ready(Ok(()));
        }
        let defers_write = has_new_output && progress == Progress::Waiting && self.should_defer_write();
        let flushed = !defers_write && self.write(cx)?.is_ready();
        if !defers_write {
            self.report_buffers();
        }
        match progress {
            Progress::Closing if flushed => return Pin::new(&mut self.stream).poll_shutdown(cx),
            Progress::MoreToRun => yield_to_others(cx),
            Progress::MoreToSend if flushed => yield_to_others(cx),
            _ if more_to_read => yield_to_others(cx),
            // This requeues the task behind the connections that are ready, and the next poll writes.
            _ if defers_write => cx.waker().wake_by_ref(),
            _ => {}
        }
        Poll::Pending
    }

    /// Whether to write only after the other ready connections have run. A write may have to wake the CPU
    /// core on which the client sleeps, which is costly. Writes that come in a burst wake that core only
    /// once. With a journal there is no need to defer, because replies are already released in bursts after
    /// each sync.
    #[inline]
    fn should_defer_write(&self) -> bool {
        self.outgoing.len() <= MAX_DEFERRED_WRITE_BYTES && !self.barrier.is_active()
    }

    /// Frees a large input buffer that is empty. Then reports the size of the buffers to the engine, which
    /// aborts the session if connections use too much memory.
    #[inline]
    fn report_buffers(&mut self) {
        if self.has_large_buffer && self.reader.buffer.is_empty() {
            (self.reader.buffer, self.has_large_buffer) = Default::default();
        }
        let bytes = self.reader.buffer.len() + buffer_bytes(&self.outgoing);
        if bytes.abs_diff(self.reported_bytes) >= MIN_REPORTED_CHANGE_BYTES {
            self.reported_bytes = bytes;
            self.shared.with_engine(|engine| engine.set_buffered_bytes(self.id, bytes));
        }
    }

    /// Reads what has arrived, up to a limit. Returns true if it stopped at the limit, so that more may be
    /// waiting.
    fn read(&mut self, cx: &mut Context) -> io::Result<bool> {
        let buffer = &mut self.reader.buffer;
        let stop_at_len = buffer.len() + READ_BYTES.end();
        while !self.input_ended {
            if buffer.len() > MAX_BUFFERED_BYTES {
                warn_limited!(
                    "closing a client that has sent more than 1 GiB of requests that cannot run yet"
                );
                return Err(io::ErrorKind::OutOfMemory.into());
            } else if buffer.len() >= stop_at_len {
                self.has_large_buffer |= buffer.len() > MAX_KEPT_INPUT_BYTES;
                return Ok(true);
            }
            buffer.reserve(self.read_bytes);
            let count = match poll_read_buf(Pin::new(&mut self.stream), cx, buffer) {
                Poll::Pending => break,
                // Many TLS clients disconnect without a `close_notify`. The requests that they sent before
                // are still run.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                Poll::Ready(count) => count?,
            };
            self.input_ended = count == 0;
            self.read_bytes = (count * 2).clamp(*READ_BYTES.start(), *READ_BYTES.end());
        }
        Ok(false)
    }

    fn run_batch(&mut self, waker: &Waker, more_to_read: bool) -> Progress {
        let Connection { id, shared, reader, outgoing, .. } = self;
        shared.with_engine(|engine| {
            let more_to_run = run_requests(engine, *id, reader, shared);
            self.input_ended |= engine.is_draining() && !more_to_read;
            let has_too_much_output = engine.status(*id).output_bytes > MAX_UNSENT_BYTES;
            if self.input_ended && !more_to_run && !has_too_much_output {
                engine.end_session(*id);
            }
            engine.wake_on_change(*id, waker);
            engine.take_output(*id, outgoing);
            let status = engine.status(*id);
            match status.state {
                SessionState::Aborted => Progress::Aborted,
                _ if more_to_run => Progress::MoreToRun,
                _ if has_too_much_output || status.output_bytes > 0 => Progress::MoreToSend,
                SessionState::Closing => Progress::Closing,
                SessionState::Ready | SessionState::Blocked => Progress::Waiting,
            }
        })
    }

    fn write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.barrier.poll_release(cx))?;
        while self.sent < self.outgoing.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.outgoing[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        self.sent = 0;
        self.outgoing.clear();
        self.outgoing.shrink_to(MAX_KEPT_OUTPUT_BYTES);
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

impl<S> Drop for Connection<S> {
    fn drop(&mut self) {
        // A destructor must not panic. If the engine panics here, `Server::stop` reports that.
        let _ = self.shared.try_with_engine(|engine| engine.close(self.id));
    }
}

/// Runs the complete requests that `reader` has. Returns true if it stopped only because the batch is full.
fn run_requests(engine: &mut Engine, id: SessionId, reader: &mut Reader, shared: &Shared) -> bool {
    let (batch_deadline, mut last_execution) = (engine.now().real + MAX_BATCH_TIME, Execution::Fast);
    for _ in 0..MAX_BATCH_REQUESTS {
        let status = engine.status(id);
        if status.state != SessionState::Ready || status.output_bytes > MAX_UNSENT_BYTES {
            return false;
        }
        match reader.has_request(status.is_authenticated) {
            Ok(true) => {}
            Ok(false) => return false,
            Err(error) => {
                engine.reject_input(id, &error);
                return false;
            }
        }
        // The clock is read only after a request that may have been slow, since reading it has a cost.
        if last_execution == Execution::Slow {
            engine.tick(shared.clock.read());
            if engine.now().real > batch_deadline {
                return true;
            }
        }
        last_execution = reader.with_request(|args| engine.execute(id, args));
        if last_execution == Execution::Postponed {
            // The request has not run. It stays in `reader`, and is tried again when the session is woken.
            return false;
        }
        reader.consume();
    }
    true
}

/// Arranges for the task to be polled again after the runtime has checked for new I/O events. Waking the task
/// directly would put it ahead of connections whose input the runtime has not seen yet.
fn yield_to_others(cx: &mut Context) {
    let _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
}
