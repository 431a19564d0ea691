//! Turns a stage's ticks and observations into the report's timeline.

use std::{collections::BTreeMap, mem, time::Duration};

use jiff::Timestamp;

use crate::{
    record::{Latency, Sample},
    resources::{Observation, UsageSum},
    stage::{Burst, Stage},
    tally::{Tally, Tick},
};

/// A longer stage puts several intervals in each sample, so that a soak's memory does not grow with its length.
const MOST_SAMPLES: f64 = 1800.0;

#[derive(Debug)]
pub struct Sampler {
    /// The fields that every sample of the stage shares.
    template: Sample,
    burst: Option<Burst>,
    started_at: Timestamp,
    is_idle: bool,
    intervals_per_sample: u32,
    intervals: u32,
    since: Duration,
    until: Duration,
    in_flight: u64,
    tally: Tally,
    components: BTreeMap<String, UsageSum>,
    metrics: BTreeMap<String, f64>,
}

impl Sampler {
    pub fn new(stage: &Stage, name: &str, position: usize, started_at: Timestamp, interval: Duration) -> Self {
        Self {
            template: Sample { stage: name.to_owned(), position, target_rate: stage.load.level(), ..Sample::default() },
            burst: stage.burst,
            started_at,
            is_idle: stage.load.sessions().is_some(),
            intervals_per_sample: (stage.duration.div_duration_f64(interval) / MOST_SAMPLES).ceil() as u32,
            intervals: 0,
            since: Duration::ZERO,
            until: Duration::ZERO,
            in_flight: 0,
            tally: Tally::default(),
            components: BTreeMap::new(),
            metrics: BTreeMap::new(),
        }
    }

    pub fn tick(&mut self, tick: &Tick) {
        tick.operations.iter().for_each(|operation| self.tally.merge(&operation.tally));
        (self.until, self.in_flight) = (tick.elapsed, tick.in_flight);
    }

    /// Ends an interval, and returns a sample if that completes one.
    pub fn end_interval(&mut self, observation: &Observation, is_last: bool) -> Option<Sample> {
        for (name, usage) in &observation.components {
            self.components.entry(name.clone()).or_default().add(usage);
        }
        self.metrics.extend(observation.metrics.clone());
        self.intervals += 1;
        let seconds = self.until.saturating_sub(self.since).as_secs_f64();
        if (self.intervals < self.intervals_per_sample && !is_last) || seconds == 0.0 {
            return None;
        }
        let burst = self.burst.filter(|burst| (self.since + self.until) / 2 < burst.duration);
        (self.intervals, self.since) = (0, self.until);
        let tally = mem::take(&mut self.tally);
        Some(Sample {
            at: self.started_at + self.until,
            seconds,
            target_rate: burst.map(|burst| burst.rate).or(self.template.target_rate),
            achieved_rate: match self.is_idle {
                // Held sessions succeed only when they are let go.
                true => (self.in_flight + tally.requests.succeeded) as f64,
                false => tally.requests.succeeded as f64 / seconds,
            },
            active_requests: self.in_flight,
            latency: Latency::of(&tally),
            errors: tally.requests.failed,
            missed_requests: tally.requests.missed,
            components: mem::take(&mut self.components)
                .into_iter()
                .map(|(name, sum)| (name, sum.usage().into()))
                .collect(),
            metrics: mem::take(&mut self.metrics),
            ..self.template.clone()
        })
    }
}
