//! The target's latency at low load, which the relative latency rule compares with: in all, and for each operation
//! and step.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    chance::is_clearly_commoner,
    histogram::Histogram,
    record::StageKind,
    stage::Judged,
    tally::{self, OperationTally, Subject, Tally, Timing},
    units::Percentile,
};

/// This many samples give a fair p95 of latencies that vary widely. Those that are narrow need only a few.
const WELL_SAMPLED: f64 = 400.0;
/// A rare operation may have had fewer than this in the first stage, and takes more from the next ones.
const FEW_SAMPLES: u64 = 10;
const JITTER: Duration = Duration::from_millis(20);

/// How widely latency varies, beside what the relative rule allows. Up to 1, a short stage tells as much as a long one.
pub fn spread(latency: &Histogram) -> f64 {
    spread_at(latency, Percentile::P98, JITTER)
}

/// How many samples like these make a baseline.
pub(super) fn samples_needed(latency: &Histogram) -> u64 {
    // Whatever a hiccup adds to the p95 of a few samples would raise the rule's limit twice over.
    let at = |percentile| latency.percentile(percentile).unwrap_or_default();
    let is_narrow = at(Percentile::P98) <= at(Percentile::P50).mul_f64(1.1) + JITTER / 10;
    if is_narrow {
        0
    } else {
        (WELL_SAMPLED * (spread_at(latency, Percentile::P95, JITTER) / 1.5).clamp(1.0, 2.5)) as u64
    }
}

fn spread_at(latency: &Histogram, tail: Percentile, jitter: Duration) -> f64 {
    let at = |percentile| latency.percentile(percentile).unwrap_or_default();
    at(tail).div_duration_f64(at(Percentile::P50).mul_f64(1.3) + jitter)
}

/// The p95 of each hundred samples in a row.
#[derive(Debug, Default)]
pub(super) struct Segments {
    p95s: Vec<Duration>,
    open: Histogram,
}

impl Segments {
    pub fn add(&mut self, latency: &Histogram) {
        self.open.merge(latency);
        if self.open.count() >= 100 {
            self.p95s.extend(std::mem::take(&mut self.open).percentile(Percentile::P95));
            self.p95s.sort();
        }
    }

    /// The one a third of the way up. One slow request can hold up many others, and so raise the p95 of a whole short stage,
    /// and a baseline that is too high passes rates over the limit.
    pub fn typical_p95(&self) -> Option<Duration> {
        (self.p95s.len() >= 3).then(|| self.p95s[(self.p95s.len() - 1) / 3])
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Baseline {
    total: LowLoad,
    subjects: BTreeMap<Subject, LowLoad>,
    mean_wire_time: Option<Duration>,
}

/// One series of latencies at low load. It is never empty.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct LowLoad {
    latency: Histogram,
    /// The latencies of every stable stage whose median was still flat. They show how often this target is
    /// slow with no queue to blame, and leave the baseline's percentiles where they are.
    unloaded: Histogram,
    /// A bound on its p95, from [`Segments`].
    typical_p95: Option<Duration>,
}

impl Baseline {
    /// `None` when nothing was timed.
    pub(super) fn new(operations: &[OperationTally]) -> Option<Self> {
        let total = tally::total(operations);
        let mean_wire_time = total.timings.get(&Timing::Wire).and_then(Histogram::mean);
        let mut baseline = Self { total: LowLoad::new(&total)?, subjects: BTreeMap::new(), mean_wire_time };
        baseline.widen_subjects(operations);
        Some(baseline)
    }

    /// The first stable stage of a search's climb is its baseline, and the next ones may widen it.
    pub fn learn(baseline: &mut Option<Self>, Judged { record: stage, typical_p95, .. }: &Judged) {
        match baseline {
            _ if !stage.stable || stage.kind != StageKind::Stage => {}
            Some(baseline) => {
                baseline.total.widen(&stage.total());
                baseline.widen_subjects(&stage.operations);
            }
            None => {
                *baseline = Self::new(&stage.operations);
                baseline.iter_mut().for_each(|baseline| baseline.total.typical_p95 = *typical_p95);
            }
        }
    }

    fn widen_subjects(&mut self, operations: &[OperationTally]) {
        for (subject, OperationTally { tally, .. }) in tally::subjects(operations) {
            match self.subjects.get_mut(&subject) {
                Some(known) => known.widen(tally),
                None => self.subjects.extend(LowLoad::new(tally).map(|first| (subject, first))),
            }
        }
    }

    /// With no subject, that of all operations together.
    pub(super) fn of(&self, subject: Option<&Subject>) -> Option<&LowLoad> {
        subject.map_or(Some(&self.total), |subject| self.subjects.get(subject))
    }

    pub fn p95(&self) -> Duration {
        self.total.at(Percentile::P95)
    }

    pub(super) fn mean(&self) -> Duration {
        self.total.mean()
    }

    pub(super) fn mean_wire_time(&self) -> Option<Duration> {
        self.mean_wire_time
    }
}

impl LowLoad {
    fn new(Tally { latency, .. }: &Tally) -> Option<Self> {
        (!latency.is_empty()).then(|| Self { latency: latency.clone(), unloaded: latency.clone(), typical_p95: None })
    }

    fn widen(&mut self, Tally { latency, .. }: &Tally) {
        let flat = self.at(Percentile::P50).mul_f64(1.2) + Duration::from_micros(500);
        if latency.percentile(Percentile::P50).is_some_and(|median| median <= flat) {
            self.unloaded.merge(latency);
            if self.latency.count() < FEW_SAMPLES {
                self.latency.merge(latency);
            }
        }
    }

    pub fn at(&self, percentile: Percentile) -> Duration {
        let found = self.latency.percentile(percentile).unwrap_or_default();
        self.typical_p95.filter(|_| percentile == Percentile::P95).map_or(found, |typical| typical.min(found))
    }

    pub fn mean(&self) -> Duration {
        self.latency.mean().unwrap_or_default()
    }

    /// Whether `latency` has clearly more samples above `limit` than low load has.
    ///
    /// A target whose slowest 5% take far longer than the rest has a p95 that jumps between the two groups
    /// at any load. Without this test, that jump would be reported as its capacity.
    pub fn has_lighter_tail_than(&self, latency: &Histogram, limit: Duration) -> bool {
        let slow = |histogram: &Histogram| (histogram.count_above(limit), histogram.count());
        is_clearly_commoner(slow(latency), slow(&self.unloaded), 1.2, 0.05)
    }
}
