//! Ends a search's stage when its evidence decides.

use std::time::Duration;

use super::StageJudge;
use crate::{
    judge::{
        baseline::{Segments, samples_needed, spread},
        blocks::{Blocks, Support},
        traffic::breaches_of,
        warming::Warming,
    },
    record::StageKind,
    resources::{Observation, StageUsage},
    rules::{Breach, Signal},
    stage::{Busy, Leaving, Until},
    tally::{self, MOST_IN_FLIGHT, Tally, Tick},
    units::{Percentile, Rate},
    work::{OUTAGE_SECONDS, Overload},
};

/// A stage of the climb has failed once the target has been saturated for this many seconds.
const SATURATED_SECONDS: f64 = 2.0;
/// An overload is measured over this many seconds and answers, or until the stage has been lost for the longest time.
const MEASURED: Overload = Overload { seconds: 1.5, answered: 60 };
const LONGEST_OVERLOAD_SECONDS: f64 = 4.0;
/// After this long, a queue that fails to serve this share of its arrivals is beyond doubt.
const SHORTFALL_TIME: Duration = Duration::from_millis(3500);
const CLEAR_SHORTFALL: f64 = 0.3;
/// An interval shows what the CPU can do if it had this share of it in use, and this many answers.
const BUSY_SHARE: f64 = 0.6;
const BUSY_ANSWERS: u64 = 20;
/// A target has recovered when it answers within this multiple of its low-load p95, and this much more.
const RECOVERED_FACTOR: f64 = 1.2;
const RECOVERED_MARGIN: Duration = Duration::from_millis(5);
/// A hold whose latency varies widely lasts this many times as long, since a short one can pass by luck.
const VARIED_HOLD: f64 = 2.5;

#[derive(Debug, Default)]
pub(super) struct Sequential {
    pub busy: Vec<Busy>,
    /// The time and the count of answers at the last observation.
    observed: (Duration, u64),
    warming: Warming,
    pub segments: Segments,
    blocks: Blocks,
    /// At the end of the latest block, no rule was broken.
    is_passing: bool,
    has_passed: bool,
    failed_at: Option<Duration>,
}

impl Sequential {
    pub fn has_decided(&self, is_stable: bool) -> bool {
        if is_stable { self.has_passed } else { self.failed_at.is_some() }
    }
}

impl StageJudge {
    pub(super) fn observe(&mut self, observation: &Observation) {
        self.sequential.warming.observe(observation);
        let (since, before) = std::mem::replace(&mut self.sequential.observed, (self.elapsed, self.work.answered()));
        let (seconds, answered) =
            (self.elapsed.saturating_sub(since).as_secs_f64(), self.sequential.observed.1 - before);
        let used = observation
            .components
            .values()
            .filter_map(|usage| StageUsage::from(usage).target_utilization())
            .reduce(f64::max);
        // While flows build up and die away, the steps are not those of the mix.
        let is_steady = since >= self.stage.ramp && self.elapsed <= self.window && answered >= BUSY_ANSWERS;
        let busy = used
            .filter(|used| is_steady && *used >= BUSY_SHARE)
            .map(|used| Busy { seconds, full_rate: answered as f64 / seconds / used });
        self.sequential.busy.extend(busy);
    }

    pub(super) fn decide(&mut self, tick: &Tick, total: &Tally, rate: Rate, least: Duration, until: Until) {
        if until == Until::Recovered {
            self.sequential.has_passed = self.still_unwell().is_none();
            return;
        } else if until == Until::Warm {
            self.sequential.warming.tick(tick.elapsed, total);
        } else if until == Until::Sampled {
            self.sequential.segments.add(&total.latency);
        }
        if self.elapsed > self.window || self.sequential.has_passed || self.sequential.failed_at.is_some() {
            return;
        }
        if self.breaches.is_empty() {
            self.breaches = self.overwhelmed(rate, until);
        }
        let progress = (self.elapsed, self.total.requests.outcomes());
        if self.breaches.is_empty() && self.sequential.blocks.is_full(progress.0, progress.1, self.healthy_latency()) {
            self.end_block(tick, least, until);
        }
        self.sequential.failed_at = (!self.breaches.is_empty()).then_some(self.elapsed);
    }

    /// What shows without waiting for a block, which a target that has stopped answering would never fill.
    fn overwhelmed(&self, rate: Rate, until: Until) -> Vec<Breach> {
        let patience = SATURATED_SECONDS.max(4.0 * self.healthy_latency().as_secs_f64());
        // A stage that decides the result must sit out a pause that the rules may allow.
        let is_stuck = until != Until::Decided && self.work.saturated_for() >= patience;
        if !is_stuck {
            return self.too_far_behind(rate).into_iter().collect();
        }
        let mut breaches = breaches_of(self.traffic_tests());
        breaches.extend(self.backlog_in_flight().filter(|_| self.work.has_queued()));
        breaches
    }

    fn end_block(&mut self, tick: &Tick, least: Duration, until: Until) {
        let tests = self.traffic_tests();
        let progress = (self.elapsed, self.total.requests.outcomes());
        // Flows begin to end only after their pauses.
        let growth =
            self.window.div_duration_f64(self.elapsed.saturating_sub(self.stage.ramp).max(Duration::from_secs(1)));
        let evidence = self.sequential.blocks.end(progress, tick.standing, &tests, growth.max(1.0));
        let backlog = self.growing_backlog();
        let is_calm = backlog.is_none() && !self.work.is_saturated();
        self.sequential.is_passing =
            is_calm && evidence >= Support::Kept && self.resource_breaches(&self.stage_usages()).is_empty();
        let grows_plainly = self.sequential.blocks.backlog_grows_steadily()
            || (self.elapsed >= self.stage.ramp + SHORTFALL_TIME
                && self.backlog.shortfall(self.filling_time()) > Some(CLEAR_SHORTFALL));
        let is_shown = match until {
            // A cold target may break any rule. That is why it is warmed.
            Until::Warm | Until::Recovered => is_calm && !self.sequential.warming.is_still_warming(),
            _ if evidence == Support::ClearlyBroken => return self.breaches = breaches_of(tests),
            _ if backlog.is_some() && grows_plainly => {
                return self.breaches.extend(backlog);
            }
            _ if !self.sequential.is_passing => false,
            Until::Sampled => self.is_sampled(),
            Until::Passing => true,
            Until::Decided => {
                evidence == Support::ClearlyKept
                    && !self.backlog.may_be_growing(self.filling_time())
                    && self.untested().is_empty()
            }
        };
        let is_varied = self.stage.kind == StageKind::Confirm && spread(&self.total.latency) > 1.0;
        let longer = self.stage.ramp + least.saturating_sub(self.stage.ramp).mul_f64(VARIED_HOLD);
        let least =
            if is_varied { longer.min(self.window.saturating_sub(Duration::from_secs(1))).max(least) } else { least };
        // A block may end a tick short of the second.
        self.sequential.has_passed = is_shown && self.elapsed + Duration::from_millis(50) >= least;
    }

    fn is_sampled(&self) -> bool {
        self.rules.relative_latency.is_none() || self.total.latency.count() >= samples_needed(&self.total.latency)
    }

    /// `None` once some request has been answered about as quickly as at low load.
    pub(super) fn still_unwell(&self) -> Option<Breach> {
        let mut answered =
            tally::requests(&self.operations).filter(|(_, tally)| tally.requests.succeeded > 0).peekable();
        if answered.peek().is_none() {
            let how = self.total.commonest_error().map(|class| format!(" ({class})")).unwrap_or_default();
            // Failures that the plan expects are all that some operations ever give.
            let is_expected = self.total.requests.failed > self.total.unexpected_failures();
            return (!is_expected).then(|| Breach::new(Signal::Errors, format!("no request succeeded{how}")));
        }
        let is_well = answered.any(|(subject, tally)| {
            let usual = self.baseline.as_ref().and_then(|baseline| baseline.of(Some(&subject)));
            usual.is_none_or(|usual| {
                tally.latency.min() <= Some(usual.at(Percentile::P95).mul_f64(RECOVERED_FACTOR) + RECOVERED_MARGIN)
            })
        });
        (!is_well).then(|| Breach::new(Signal::Latency, "single requests were still slower than at low load"))
    }

    pub(super) fn leaving_when_decided(&self, until: Until) -> Option<Leaving> {
        let Sequential { is_passing, has_passed, failed_at, .. } = self.sequential;
        if !self.breaches.is_empty() {
            return failed_at.is_none_or(|at| self.has_measured_overload(at, until)).then_some(Leaving::Withdraw);
        }
        // Waiting for flows to end would leave the target idle for as long as they pause. The last stage must wait.
        let overlaps = !self.stage.ramp.is_zero() && self.stage.kind != StageKind::Proof;
        match overlaps {
            true => (has_passed || (is_passing && self.elapsed >= self.window)).then_some(Leaving::Overlap),
            false => has_passed.then_some(Leaving::Drain),
        }
    }

    /// A stage that has failed goes on under its cap, which does no harm, until it shows what the target can do.
    fn has_measured_overload(&self, failed_at: Duration, until: Until) -> bool {
        let latency = self.healthy_latency().as_secs_f64();
        let steps = self.operations.iter().map(|operation| operation.steps.len() as u64).max().unwrap_or(0).max(1);
        let is_measured = |Overload { seconds, answered }| {
            let is_long_enough =
                seconds >= MEASURED.seconds.max(6.0 * latency) && answered >= MEASURED.answered * steps;
            is_long_enough || self.in_flight > MOST_IN_FLIGHT / 2
        };
        let is_measured = self.work.overload_since(0, 0).is_some_and(is_measured);
        let is_silent = self.work.silent_for() >= OUTAGE_SECONDS.max(3.0 * latency);
        let refused_for = self.work.overload_since(0, 0).map_or(0.0, |overload| overload.seconds);
        let only_refuses =
            !self.work.has_queued() && self.breaches.iter().all(|breach| breach.signal == Signal::Errors);
        if only_refuses
            && refused_for < self.stage.refusing.as_secs_f64()
            && !(is_measured && self.work.has_used_up_window(0))
        {
            return is_silent;
        }
        // A step of the climb may not have filled its cap yet.
        let is_filling = until == Until::Passing && self.growing_backlog().is_some();
        is_measured
            || is_silent
            || self.stage.cap.is_none()
            || !(is_filling || self.work.is_saturated() || self.work.has_used_up_window(0))
            || self.elapsed.saturating_sub(failed_at).as_secs_f64() >= LONGEST_OVERLOAD_SECONDS.max(10.0 * latency)
    }
}
