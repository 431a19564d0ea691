//! The limit of a target that runs out of CPU, from every second in which it was busy.
//!
//! A shared or virtual core gets quicker and slower by a tenth or more, for many seconds at a time. Whether one hold
//! passes then says more about the moment than about the rate. The work done for each second of CPU is measured all the
//! time, whatever the rate, so its mean and its wander give a limit that repeats.

use statrs::statistics::Statistics;

use crate::{record::StageKind, stage::Judged};

/// A target that uses more than this share of its CPU in a stage that fails has run out of it.
const RUN_OUT: f64 = 0.9;
/// One that uses more than this at its first rate is spinning, so its CPU time says nothing of its work.
const SPINNING: f64 = 0.6;
const LEAST_SAMPLES: usize = 6;
/// The rate that lasts is this many standard deviations under the mean, but by at most this share. A calm half-minute
/// says little of the next one, so only a speed that hardly varies at all gets a narrow margin.
const DEVIATIONS: f64 = 5.0;
const WIDEST_MARGIN: f64 = 0.13;
/// How many holds' worth of samples give the mean: in proportion to the margin, and within these.
const LEAST_HOLDS: f64 = 3.0;
const MOST_HOLDS: f64 = 13.0;

#[derive(Debug, Clone, Default)]
pub(super) struct Speed {
    /// For each busy interval, the requests a second that all of its CPU would have done.
    samples: Vec<f64>,
    seconds: f64,
    has_run_out: bool,
    is_spinning: Option<bool>,
}

/// In requests a second.
#[derive(Debug, Clone, Copy)]
pub(super) struct CpuLimit {
    pub mean: f64,
    margin: f64,
}

impl CpuLimit {
    /// What it does in its slower spells.
    pub fn lasting(self) -> f64 {
        self.mean * (1.0 - self.margin)
    }

    pub fn at_best(self) -> f64 {
        self.mean * (1.0 + self.margin / 2.0)
    }
}

impl Speed {
    pub fn record(&mut self, Judged { record: stage, busy, .. }: &Judged) {
        if matches!(stage.kind, StageKind::Stage | StageKind::Confirm) && stage.generator_limit.is_none() {
            if stage.stable {
                self.is_spinning.get_or_insert(stage.target_utilization() > Some(SPINNING));
            }
            self.has_run_out |= !stage.stable && stage.target_utilization() > Some(RUN_OUT);
            self.samples.extend(busy.iter().map(|interval| interval.full_rate));
            self.seconds += busy.iter().map(|interval| interval.seconds).sum::<f64>();
        }
    }

    fn applies(&self) -> bool {
        self.has_run_out && self.is_spinning == Some(false)
    }

    pub fn limit(&self) -> Option<CpuLimit> {
        let (mean, deviation) = (self.samples.iter().mean(), self.samples.iter().std_dev());
        (self.applies() && self.samples.len() >= LEAST_SAMPLES)
            .then(|| CpuLimit { mean, margin: (DEVIATIONS * deviation / mean).min(WIDEST_MARGIN) })
    }

    /// How many more seconds of samples it takes, where a hold is of `hold` seconds.
    pub fn seconds_wanted(&self, hold: f64) -> f64 {
        let holds = LEAST_HOLDS.max(self.limit().map_or(0.0, |limit| MOST_HOLDS * limit.margin / WIDEST_MARGIN));
        if self.applies() { (holds * hold - self.seconds).max(0.0) } else { 0.0 }
    }
}
