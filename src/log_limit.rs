//! Limits on how often a line is logged, for events that clients can cause at any rate.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);

/// Allows a number of log lines each minute, and counts the lines that it suppresses.
pub(crate) struct LogLimit {
    lines_per_period: u32,
    state: Mutex<State>,
}

struct State {
    period_ends: Option<Instant>,
    /// How many lines have been logged in this period.
    admitted: u32,
    /// How many lines have been suppressed since the last line that was logged.
    suppressed: u64,
}

impl LogLimit {
    pub const fn per_minute(lines: u32) -> LogLimit {
        let state = State { period_ends: None, admitted: 0, suppressed: 0 };
        LogLimit { lines_per_period: lines, state: Mutex::new(state) }
    }

    /// Decides whether a line may be logged at `now`. If so, returns how many lines have been suppressed
    /// since the last line that was logged. If not, returns `None`.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        let mut state = self.state.lock();
        if state.period_ends.is_none_or(|end| now >= end) {
            (state.period_ends, state.admitted) = (Some(now + PERIOD), 0);
        }
        if state.admitted == self.lines_per_period {
            state.suppressed += 1;
            return None;
        }
        state.admitted += 1;
        Some(std::mem::take(&mut state.suppressed))
    }
}

/// Works like `tracing::warn!`, but each call site logs at most one line a minute, or as many as `per_minute:
/// N` says. A line that follows suppressed lines gives their number in the field `suppressed`.
macro_rules! warn_limited {
    (per_minute: $lines:expr, $($line:tt)+) => {{
        static LIMIT: $crate::log_limit::LogLimit = $crate::log_limit::LogLimit::per_minute($lines);
        if let Some(count) = LIMIT.admit(std::time::Instant::now()) {
            tracing::warn!(suppressed = (count > 0).then_some(count), $($line)+);
        }
    }};
    ($($line:tt)+) => { $crate::log_limit::warn_limited!(per_minute: 1, $($line)+) };
}
pub(crate) use warn_limited;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_a_few_lines_a_minute_and_a_count_of_the_rest() {
        let (limit, start) = (LogLimit::per_minute(2), Instant::now());
        let admitted = [0, 1, 2, 59, 60, 61, 62].map(|at| limit.admit(start + Duration::from_secs(at)));
        assert_eq!(admitted, [Some(0), Some(0), None, None, Some(2), Some(0), None]);
    }
}
