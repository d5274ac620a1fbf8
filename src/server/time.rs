//! Fires the engine's timers, either as real time passes or as a test advances the clock.
//!
//! The engine's *alarm* gives the time of its next timer on each of two clocks: `clock_ms` on the server's
//! clock, which tests can freeze and move, and `real_ms` in real time.

use std::time::Duration;

use super::shared::Shared;
use crate::clock::Moment;
use crate::engine::Alarm;

/// After each jump of the clock, `advance` waits for the server's thread to go idle. Steady traffic could
/// keep the thread busy for ever, so `advance` stops waiting after `MAX_IDLE_WAITS` waits of this length.
/// There are several short waits instead of one long wait, so that if the system deschedules the thread for a
/// long time, only one of the waits is used up.
const IDLE_WAIT: Duration = Duration::from_millis(5);
const MAX_IDLE_WAITS: usize = 20;
/// `wait_until_idle` gives up after this many syncs of the journal, in case writes never stop.
const MAX_SYNC_WAITS: usize = 64;

/// Converts milliseconds to a [`Moment`], which counts microseconds.
fn moment_from_ms(ms: u64) -> Moment {
    Moment(ms.saturating_mul(1000))
}

impl Shared {
    /// Fires timers for as long as the server runs. While no timer is set, the task never wakes.
    pub async fn run_timers(&self) {
        loop {
            let alarm = self.fire_due_timers();
            let real_wait = moment_from_ms(alarm.real_ms) - self.clock.read().real;
            tokio::select! {
                () = self.clock.due(alarm.clock_ms) => {}
                () = tokio::time::sleep(real_wait), if alarm.real_ms != Alarm::NEVER.real_ms => {}
                // A timer was added that is due before `alarm`.
                () = self.earlier_alarm.notified() => {}
            }
            // The engine fires a backlog of timers a few at a time. Yielding lets connections be served in
            // between.
            tokio::task::yield_now().await;
        }
    }

    /// Moves the clock forward by `span`. The clock stops at each deadline of the engine or of an in-process
    /// client, until all the work that the deadline triggers is done. This must run on the server's thread.
    pub async fn advance(&self, span: Duration) {
        self.advance_with(span, |_| {}).await;
    }

    /// Like [`advance`](Self::advance), but before each jump it calls `before_jump` with the time at which
    /// the whole advance will end.
    pub async fn advance_with(&self, span: Duration, before_jump: impl Fn(Moment)) {
        let _one_at_a_time = self.advancing.lock().await;
        self.wait_until_idle().await;
        let was_frozen = self.clock.read().frozen;
        self.clock.freeze();
        let target = self.clock.now() + span;
        loop {
            before_jump(target);
            let next_engine_timer = moment_from_ms(self.fire_due_timers().clock_ms);
            let next_task_wakeup = self.clock.next_sleeper_deadline().unwrap_or(Moment::NEVER);
            let next_deadline = next_task_wakeup.min(next_engine_timer);
            if self.clock.now() >= target && next_deadline > target {
                break;
            }
            self.clock.jump_to(next_deadline.min(target));
            self.fire_due_timers();
            self.wait_until_idle().await;
        }
        if !was_frozen {
            self.clock.resume();
        }
    }

    /// Waits until the server's thread has nothing to do. The thread does not count as idle while the
    /// journal is being written, because it still has replies to send.
    pub async fn wait_until_idle(&self) {
        for _ in 0..MAX_SYNC_WAITS {
            let journal_at_start = self.journal.as_ref().map(|journal| (journal, journal.position()));
            if let Some((journal, position)) = journal_at_start {
                // This fails only if the journal has failed, and then the server is stopping.
                let _ = journal.wait_until_persisted(position).await;
            }
            // Another round is needed only if the thread went idle after writing more to the journal.
            if !self.goes_idle().await
                || journal_at_start.is_none_or(|(journal, position)| journal.position() == position)
            {
                return;
            }
        }
    }

    /// Waits a short while for the thread to run out of work, and returns whether it did.
    async fn goes_idle(&self) -> bool {
        let mut idle = std::pin::pin!(self.idle.notified());
        for _ in 0..MAX_IDLE_WAITS {
            if tokio::time::timeout(IDLE_WAIT, &mut idle).await.is_ok() {
                return true;
            }
        }
        false
    }
}
