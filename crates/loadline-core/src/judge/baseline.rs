//! The target's latency at low load, which the relative latency rule compares with.

use std::time::Duration;

use statrs::distribution::{DiscreteCDF, Hypergeometric};

use crate::{
    histogram::Histogram,
    record::{Phase, PhaseKind},
    tally::{Tally, Timing},
    units::Percentile,
};

/// Below this many samples the baseline's tail is poorly known, and more are welcome.
const WELL_SAMPLED: u64 = 400;
const SIGNIFICANCE: f64 = 0.01;

#[derive(Debug, Clone, PartialEq)]
pub struct Baseline {
    tally: Tally,
    /// The latencies of every stable stage whose median was still flat. They show how often this target is
    /// slow with no queue to blame, and leave the baseline's percentiles where they are.
    unloaded: Histogram,
}

impl Baseline {
    /// `None` when nothing was timed.
    pub(super) fn new(tally: Tally) -> Option<Self> {
        (!tally.latency.is_empty()).then(|| Self { unloaded: tally.latency.clone(), tally })
    }

    /// The first stable stage of a search's climb is its baseline, and the next ones may widen it.
    pub fn learn(baseline: &mut Option<Self>, phase: &Phase) {
        match baseline {
            _ if !phase.stable => {}
            Some(baseline) => baseline.widen(&phase.total()),
            None if phase.kind == PhaseKind::Stage => *baseline = Self::new(phase.total()),
            None => {}
        }
    }

    fn widen(&mut self, stable: &Tally) {
        let flat = self.at(Percentile::P50).mul_f64(1.2) + Duration::from_micros(500);
        let is_flat = stable.latency.percentile(Percentile::P50).is_some_and(|median| median <= flat);
        if is_flat {
            self.unloaded.merge(&stable.latency);
            if self.tally.latency.count() < WELL_SAMPLED {
                self.tally.merge(stable);
            }
        }
    }

    pub fn p95(&self) -> Duration {
        self.at(Percentile::P95)
    }

    pub(super) fn mean(&self) -> Duration {
        self.tally.latency.mean().unwrap_or_default()
    }

    pub(super) fn mean_wire_time(&self) -> Option<Duration> {
        self.tally.timings.get(&Timing::Wire)?.mean()
    }

    fn at(&self, percentile: Percentile) -> Duration {
        self.tally.latency.percentile(percentile).unwrap_or_default()
    }

    /// Whether `latency` has clearly more samples above `limit` than low load has (Fisher's exact test).
    ///
    /// A target whose slowest 5% take far longer than the rest has a p95 that jumps between the two groups
    /// at any load. Without this test, that jump would be reported as its capacity.
    pub(super) fn has_lighter_tail_than(&self, latency: &Histogram, limit: Duration) -> bool {
        let (own, other) = (self.unloaded.count(), latency.count());
        // Half as many again, since with enough samples any difference is significant.
        let own_slow = (self.unloaded.count_above(limit) * 3).div_ceil(2).min(own);
        let other_slow = latency.count_above(limit);
        Hypergeometric::new(own + other, own_slow + other_slow, own)
            .is_ok_and(|by_chance| by_chance.cdf(own_slow) < SIGNIFICANCE)
    }
}
