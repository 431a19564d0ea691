//! What changed over a soak although its load did not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    record::{Sample, StageRecord},
    resources::Role,
    rules::{Breach, MEMORY_HORIZON, Signal},
    trend::Trend,
    units::{show_bytes, show_millis},
};

/// This much of the start is left out, while heaps, pools and caches fill.
const SETTLING: f64 = 0.2;
/// Less growth than both of these is an allocator's ordinary slack.
const LEAST_LEAK_BYTES: f64 = 1024.0 * 1024.0;
const LEAST_LEAK_SHARE: f64 = 0.01;
const HOUR: f64 = 3600.0;
/// A runtime under load has collected its garbage by then.
const COLLECTED_AFTER_SECONDS: f64 = 20.0 * 60.0;

/// Each part is absent when the soak had too few samples to show it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    pub latency: Option<LatencyDrift>,
    /// For each target component.
    pub memory: BTreeMap<String, MemoryDrift>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LatencyDrift {
    pub early_p95_ms: f64,
    pub late_p95_ms: f64,
    pub p95_ms_per_hour: f64,
    /// Steadily, and by more than a tenth.
    pub rising: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct MemoryDrift {
    pub early_bytes: f64,
    pub late_bytes: f64,
    pub bytes_per_hour: f64,
    pub bytes_per_operation: Option<f64>,
    /// It grew steadily, and showed no sign of levelling off.
    #[serde(default)]
    pub growing: bool,
    /// That growth cannot be garbage that is yet to be collected.
    pub leak: bool,
    /// When that growth would reach the component's limit, or fill its host if it has none.
    #[serde(default)]
    pub seconds_to_limit: Option<f64>,
}

impl Drift {
    /// `samples` are those of `phase`.
    pub fn of(stage: &StageRecord, samples: &[&Sample]) -> Self {
        let trend = |value: &dyn Fn(&Sample) -> Option<f64>| {
            let timed = samples
                .iter()
                .filter_map(|sample| Some((sample.at.duration_since(stage.started_at).as_secs_f64(), value(sample)?)));
            Trend::of(timed.filter(|(seconds, _)| *seconds >= SETTLING * stage.window_seconds))
        };
        let latency = trend(&|sample| sample.latency.p95_ms).map(|trend| LatencyDrift {
            early_p95_ms: trend.from,
            late_p95_ms: trend.to,
            p95_ms_per_hour: trend.per_second() * HOUR,
            rising: trend.is_rising && trend.growth() > (0.1 * trend.from).max(0.5),
        });
        let operations = stage.requests.outcomes() as f64 / stage.window_seconds;
        let memory = |name: &String| {
            let bytes = |sample: &Sample| Some(sample.components.get(name)?.working_set_bytes? as f64);
            let trend = trend(&bytes)?;
            let notable = LEAST_LEAK_BYTES.max(LEAST_LEAK_SHARE * trend.from);
            let keeps_pace = trend.to - trend.middle >= 0.6 * (trend.middle - trend.from);
            let growing = trend.is_rising && keeps_pace && trend.growth() > notable;
            // Growth that goes on across collections, each of which gives memory back, is not their garbage.
            let series: Vec<_> = samples.iter().filter_map(|sample| bytes(sample)).collect();
            let collections = series.windows(2).filter(|pair| pair[0] - pair[1] > notable).count();
            let room = room(stage, name, *series.last()?).filter(|_| growing);
            let drift = MemoryDrift {
                early_bytes: trend.from,
                late_bytes: trend.to,
                bytes_per_hour: trend.per_second() * HOUR,
                bytes_per_operation: (operations > 0.0).then(|| trend.per_second() / operations),
                growing,
                leak: growing && (collections >= 3 || stage.window_seconds >= COLLECTED_AFTER_SECONDS),
                seconds_to_limit: room.map(|room| room / trend.per_second()),
            };
            Some((name.clone(), drift))
        };
        let targets = stage.components.iter().filter(|(_, usage)| usage.role == Role::Target);
        Self { latency, memory: targets.filter_map(|(name, _)| memory(name)).collect() }
    }

    /// The first component whose memory would reach its limit within [`MEMORY_HORIZON`].
    pub fn breach(&self) -> Option<Breach> {
        self.memory.iter().find_map(|(name, memory)| {
            let seconds = memory.seconds_to_limit.filter(|seconds| *seconds < MEMORY_HORIZON.as_secs_f64())?;
            let (growth, time) = (show_bytes(memory.bytes_per_hour), show_millis(seconds * 1e3));
            let detail = format!("{name} memory grew by {growth} an hour, and would reach its limit in about {time}");
            Some(Breach::new(Signal::Memory, detail))
        })
    }
}

/// The bytes that a component that holds `used` may still take.
fn room(stage: &StageRecord, name: &str, used: f64) -> Option<f64> {
    let own = stage.components.get(name)?.memory_limit_bytes.map(|limit| limit as f64 - used);
    let host = stage.components.values().find(|usage| usage.role == Role::Host);
    let free = host.and_then(|host| Some(host.memory_limit_bytes? as f64 - host.peak_working_set_bytes? as f64));
    Some(own.or(free)?.max(0.0))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        resources::{StageUsage, Usage},
        tally::Requests,
    };

    /// A soak at 100/s, with the target's memory in MB at each second.
    fn soak(seconds: u64, mut megabytes: impl FnMut(f64) -> f64) -> Option<MemoryDrift> {
        let stage = StageRecord {
            window_seconds: seconds as f64,
            requests: Requests { succeeded: 100 * seconds, ..Requests::default() },
            components: [(
                "api".to_owned(),
                StageUsage { memory_limit_bytes: Some(4_000_000_000), ..StageUsage::default() },
            )]
            .into(),
            ..StageRecord::default()
        };
        let sample = |second| {
            let usage = Usage { working_set_bytes: Some((megabytes(second as f64) * 1e6) as u64), ..Usage::default() };
            Sample {
                at: stage.started_at + Duration::from_secs(second),
                components: [("api".to_owned(), Box::new(usage))].into(),
                ..Sample::default()
            }
        };
        let samples: Vec<_> = (1..=seconds).map(sample).collect();
        Drift::of(&stage, &samples.iter().collect::<Vec<_>>()).memory.remove("api")
    }

    #[test]
    fn a_leak_is_named_with_its_size_even_under_a_collectors_sawtooth() {
        for sawtooth in [0.0, 3.0] {
            let drift = soak(600, |second| 50.0 + second + sawtooth * (second % 20.0)).unwrap();
            assert_eq!(
                (drift.growing, drift.leak),
                (true, sawtooth > 0.0),
                "with no collection seen, it may be garbage"
            );
            assert!((3300.0..3400.0).contains(&drift.seconds_to_limit.unwrap()), "{drift:?}");
            assert!((drift.bytes_per_operation.unwrap() / 10_000.0 - 1.0).abs() < 0.05, "{drift:?}");
            assert!((drift.bytes_per_hour / 3.6e9 - 1.0).abs() < 0.05);
        }
    }

    #[test]
    fn only_growth_that_would_reach_the_limit_within_a_day_breaks_the_rule() {
        let drift = |each_second: f64| {
            let memory = soak(1800, |second| 50.0 + each_second * second).unwrap();
            assert!(memory.leak);
            Drift { latency: None, memory: [("api".to_owned(), memory)].into() }
        };
        assert_eq!((drift(0.05).breach().is_some(), drift(0.04).breach().is_some()), (true, false));
    }

    #[test]
    fn memory_that_settles_or_only_wanders_is_no_leak() {
        let mut random = fastrand::Rng::with_seed(1);
        assert!(!soak(600, |_| 100.0 + 30.0 * random.f64()).unwrap().growing, "noise");
        assert!(!soak(600, |second| 100.0 + 3.0 * (second % 45.0)).unwrap().growing, "a sawtooth");
        assert!(!soak(600, |second| 300.0 - 200.0 * (-second / 150.0).exp()).unwrap().growing, "a cache filling");
        assert!(!soak(600, |second| if second < 350.0 { 100.0 } else { 200.0 }).unwrap().growing, "one step");
        assert_eq!(soak(5, |second| second), None, "too short to tell");
    }
}
