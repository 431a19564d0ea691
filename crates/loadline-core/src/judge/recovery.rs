//! Times how long a target under steady load takes to keep its rules again after a spike or a fault.

use std::{mem, time::Duration};

use super::{Baseline, traffic::traffic_breaches};
use crate::{
    record::Recovery,
    rules::Rules,
    tally::{self, OperationTally, Tick, merge_operations},
    units::Rate,
};

/// Ticks are pooled to at least this long and this many outcomes, which sets the precision.
const POOL: (Duration, u64) = (Duration::from_millis(250), 10);
/// It has recovered once it has been healthy for this long.
const HOLD: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct RecoveryClock {
    /// The time counts from here.
    disturbance_end: Duration,
    ramp: Duration,
    /// What ended before the disturbance. It stands in for a baseline when the run has none.
    before: Vec<OperationTally>,
    own_baseline: Option<Baseline>,
    pool: Vec<OperationTally>,
    pooled_since: Duration,
    /// The end of the latest pool that broke a rule.
    last_bad: Option<Duration>,
}

impl RecoveryClock {
    pub fn new(disturbance_end: Duration, ramp: Duration) -> Self {
        Self { disturbance_end, ramp, ..Self::default() }
    }

    pub fn tick(&mut self, tick: &Tick, rate: Rate, rules: &Rules, baseline: Option<&Baseline>) {
        if baseline.is_none() && tick.elapsed <= self.disturbance_end {
            merge_operations(&mut self.before, &tick.operations);
        } else if baseline.is_none() && self.own_baseline.is_none() {
            self.own_baseline = Baseline::new(&self.before);
        }
        let baseline = baseline.or(self.own_baseline.as_ref());
        merge_operations(&mut self.pool, &tick.operations);
        // Requests that hang end nothing, so they show only as a backlog.
        let usual =
            rules.latency_objectives().map(|slo| slo.limit).chain(baseline.map(|baseline| 2 * baseline.p95())).max();
        let is_behind = usual.is_some_and(|usual| tick.standing as f64 > 2.0 * rate.get() * usual.as_secs_f64() + 5.0);
        let is_full =
            tick.elapsed - self.pooled_since >= POOL.0 && tally::total(&self.pool).requests.outcomes() >= POOL.1;
        if is_full {
            self.pooled_since = tick.elapsed;
        }
        if (is_full && !traffic_breaches(rules, baseline, &mem::take(&mut self.pool)).is_empty()) || is_behind {
            self.last_bad = Some(tick.elapsed);
        }
    }

    pub fn has_recovered(&self) -> bool {
        self.pooled_since >= self.last_bad.unwrap_or_default().max(self.disturbance_end + self.ramp) + HOLD
    }

    pub fn finish(&self, window: Duration) -> Recovery {
        let seconds = |time: Duration| time.saturating_sub(self.disturbance_end).as_secs_f64();
        Recovery {
            was_upset: self.last_bad.is_some(),
            seconds: self.has_recovered().then(|| seconds(self.last_bad.unwrap_or_default())),
            watched_seconds: seconds(window),
        }
    }
}
