//! Measures what a target completes while it has more work than it can do: the best guess at its limit.

use std::time::Duration;

use crate::{
    tally::{Tally, Tick},
    units::{Rate, Ratio},
};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Saturation {
    succeeded: u64,
    /// The time and the successes so far, at the end of the first and of the latest saturated tick.
    first: Option<(Duration, u64)>,
    latest: (Duration, u64),
}

impl Saturation {
    /// `latency` is the target's mean when healthy.
    pub fn add(&mut self, tick: &Tick, total: &Tally, rate: Rate, latency: Duration, scheduling: bool) {
        self.succeeded += total.requests.succeeded;
        let queueing = tick.standing as f64 > 1.5 * rate.get() * latency.as_secs_f64() + 2.0;
        let refusing = scheduling && total.error_rate().is_some_and(|errors| errors > Ratio::percent(1.0));
        if (queueing || refusing) && tick.elapsed > latency {
            self.latest = (tick.elapsed, self.succeeded);
            self.first.get_or_insert(self.latest);
        }
    }

    pub fn span(&self) -> (Duration, u64) {
        let (since, before) = self.first.unwrap_or_default();
        (self.latest.0.saturating_sub(since), self.latest.1 - before)
    }

    /// `None` unless the target was saturated long enough to tell, and fell short of the rate offered.
    pub fn rate(&self, offered: Rate, latency: Duration) -> Option<f64> {
        let (span, succeeded) = self.span();
        let rate = succeeded as f64 / span.as_secs_f64();
        // A couple of stray errors are not a shortfall.
        let shortfall = offered.get() * span.as_secs_f64() - succeeded as f64;
        (shortfall >= 3.0
            && span >= Duration::from_millis(180).max(2 * latency)
            && succeeded >= 3
            && rate < 0.99 * offered.get())
        .then_some(rate)
    }
}
