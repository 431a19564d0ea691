//! Tends a target after an overload, since a stage that meets a sick target says nothing about its rate.

use std::time::Duration;

use super::{LONGEST_WINDOW, SECOND, stages::StageBuilder};
use crate::{
    rules::Signal,
    stage::{Judged, Stage},
    tally::Counter,
    units::show_duration,
    work::OUTAGE_SECONDS,
};

/// The first silence that a jammed target is given. Each is twice the last, up to the longest.
const AFTER_JAM: Duration = Duration::from_secs(4);
const AFTER_TIMEOUTS: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(32);
/// A target that answers, but more slowly than before, is taken as it is after this many tries.
const SLOW_TRIES: u32 = 6;
const TRIES: u32 = 7;

#[derive(Debug, Clone, Copy)]
pub(super) struct RecoveryCheck {
    /// The target queued. Otherwise it only refused, as a rate limiter does, and came to no harm.
    has_queued: bool,
    failed_tries: u32,
    /// Before the next try.
    silence: Duration,
    /// The stage ended with no answers, or the last try got none.
    is_jammed: bool,
    waited: Duration,
}

pub(super) enum RecoveryStep {
    Try(Stage),
    Restart,
    GiveUp(String),
}

impl RecoveryCheck {
    pub fn needed_after(judged: &Judged, latency: Duration) -> Option<Self> {
        let has_slowed = judged.record.breaches.iter().any(|breach| breach.signal > Signal::Errors);
        let has_queued = has_slowed || judged.work.has_queued();
        let is_silent = judged.work.silent_for() >= OUTAGE_SECONDS.max(3.0 * latency.as_secs_f64());
        // A jammed target is still working on what it was sent, and another request would only add to that.
        let silence = match judged.record.total().count(Counter::Timeouts) {
            1.. => AFTER_TIMEOUTS,
            0 if has_queued && is_silent => AFTER_JAM,
            0 => Duration::ZERO,
        };
        (!judged.record.stable && (has_queued || judged.work.is_saturated())).then_some(Self {
            has_queued,
            failed_tries: 0,
            silence,
            is_jammed: is_silent,
            waited: Duration::ZERO,
        })
    }

    /// `None` once the search may go on.
    pub fn after(self, judged: &Judged) -> Option<Self> {
        let (is_jammed, failed_tries) = (judged.work.answered() == 0, self.failed_tries + 1);
        let (waited, silence) =
            (self.waited + self.silence + judged.elapsed, (2 * self.silence).clamp(SECOND, LONGEST_SILENCE));
        (!judged.record.stable && (is_jammed || failed_tries < SLOW_TRIES)).then_some(Self {
            failed_tries,
            silence,
            is_jammed,
            waited,
            ..self
        })
    }

    /// Whether the overload left the target worse than it was, so that what it did meanwhile is not its limit.
    pub fn shows_harm(self) -> bool {
        self.has_queued && (self.is_jammed || self.failed_tries > 0)
    }

    pub fn next(self, stages: &StageBuilder, has_needed_restart: bool) -> RecoveryStep {
        match self.failed_tries {
            _ if self.is_jammed && self.has_queued && has_needed_restart => RecoveryStep::Restart,
            // Refusals cost it nothing, and the moment at which they end is the measure of its window.
            0 if !self.has_queued && self.silence.is_zero() => {
                RecoveryStep::Try(stages.single_requests(3, LONGEST_WINDOW))
            }
            1.. if self.is_jammed && stages.settings.can_restart => RecoveryStep::Restart,
            TRIES.. => RecoveryStep::GiveUp(format!(
                "the target had not recovered {} after an overload. Restart it, and give a --max-rate below the last rate tried",
                show_duration(self.waited)
            )),
            _ => RecoveryStep::Try(Stage { pause: self.silence, ..stages.single_requests(3, Duration::ZERO) }),
        }
    }
}
