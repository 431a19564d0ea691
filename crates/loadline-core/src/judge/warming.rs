//! Tells whether a target is still getting quicker under a steady load.

use std::time::Duration;

use crate::{
    resources::{Observation, Role},
    tally::Tally,
    trend::Trend,
    units::Percentile,
};

/// The latest half of the warm-up is looked at, within these bounds in seconds.
const SHORTEST_WINDOW: f64 = 3.0;
const LONGEST_WINDOW: f64 = 10.0;
/// Latency has fallen if by this share, which is two of a histogram's buckets.
const LEAST_FALL: f64 = 0.015;
/// CPU time has fallen if by this share in each of the last two readings, and by this many cores in all.
const CPU_FALL_SHARE: f64 = 0.1;
const CPU_FALL_CORES: f64 = 0.02;

#[derive(Debug, Default)]
pub(super) struct Warming {
    /// Seconds into the stage, and the median latency then.
    latencies: Vec<(f64, f64)>,
    /// The load is steady, so cores stand for CPU per operation.
    cores: Vec<f64>,
}

impl Warming {
    pub fn tick(&mut self, elapsed: Duration, total: &Tally) {
        let median = total.latency.percentile(Percentile::P50);
        self.latencies.extend(median.map(|median| (elapsed.as_secs_f64(), median.as_secs_f64())));
    }

    pub fn observe(&mut self, observation: &Observation) {
        let targets = observation.components.values().filter(|usage| usage.role == Role::Target);
        self.cores.extend(targets.filter_map(|usage| usage.cpu_used_cores).reduce(|a, b| a + b));
    }

    pub fn is_still_warming(&self) -> bool {
        let now = self.latencies.last().map_or(0.0, |(at, _)| *at);
        let recent =
            self.latencies.iter().filter(|(at, _)| *at > now - (now / 2.0).clamp(SHORTEST_WINDOW, LONGEST_WINDOW));
        let fall = Trend::of(recent.map(|(at, latency)| (*at, -latency)));
        fall.is_some_and(|fall| fall.is_rising && fall.growth() > LEAST_FALL * -fall.from)
            || self.cores.last_chunk().is_some_and(|[a, b, c]| {
                *b < (1.0 - CPU_FALL_SHARE) * a && *c < (1.0 - CPU_FALL_SHARE) * b && a - c > CPU_FALL_CORES
            })
    }
}
