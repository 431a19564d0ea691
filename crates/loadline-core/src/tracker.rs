//! Turns the raw, cumulative readings of any source into [`Usage`](crate::resources::Usage) and [`Incident`]s.
//!
//! Sources only read. Differences, resets, restarts, OOM kills, cached values and silence are judged here, once.

mod component;
mod instance;
mod metric;
mod reading;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, time::Duration};

pub use reading::{Combine, ComponentReading, Limits, MetricKind, MetricReading, Point, Reading, Readings};

use self::{component::TrackedComponent, metric::TrackedMetric};
use crate::resources::{Incident, IncidentKind, Observation, Role};

/// Over a shorter span, the kernel's tick and the jitter of reading outweigh the rate.
const MIN_SPAN_SECONDS: f64 = 0.1;

/// An observer has failed after this many failed attempts in a row, if they cover [`FAILING_FOR`].
const FAILED_ATTEMPTS: u32 = 3;
const FAILING_FOR: Duration = Duration::from_secs(2);

/// cAdvisor serves the same cached values for up to 30 s in common set-ups. Longer means that it is stuck.
const STALE_FOR: Duration = Duration::from_secs(45);

#[derive(Debug, Default)]
pub struct Tracker {
    observers: BTreeMap<String, Silence>,
    components: BTreeMap<String, TrackedComponent>,
    metrics: BTreeMap<String, TrackedMetric>,
    incidents: Vec<Incident>,
    /// When each running target last had a fresh reading. One observer can be fresh for some and stuck on others.
    fresh_at: BTreeMap<String, Duration>,
}

/// An observer's attempts since its last fresh reading.
#[derive(Debug, Default)]
struct Silence {
    since: Option<Duration>,
    failures: u32,
    reported: Option<String>,
}

impl Tracker {
    /// Sets the limits that a plan states. Where the source knows a limit too, the tighter one counts.
    pub fn set_limits(&mut self, component: &str, limits: Limits) {
        self.components.entry(component.to_owned()).or_default().limits = limits;
    }

    /// Takes in one attempt of an observer, made at `now` on any steady clock.
    pub fn record(&mut self, observer: &str, now: Duration, attempt: Result<Readings, String>) {
        let fresh = attempt.map(|readings| self.absorb(readings, now));
        let silence = self.observers.entry(observer.to_owned()).or_default();
        if fresh == Ok(true) {
            *silence = Silence::default();
            return;
        }
        let silent_for = now.saturating_sub(*silence.since.get_or_insert(now));
        silence.failures = if fresh.is_err() { silence.failures + 1 } else { 0 };
        let detail = match fresh {
            Err(cause) if silence.failures >= FAILED_ATTEMPTS && silent_for >= FAILING_FOR => cause,
            _ if silent_for >= STALE_FOR => format!("it has had no fresh values for {} s", STALE_FOR.as_secs()),
            _ => return,
        };
        if silence.reported.replace(detail.clone()).is_none() {
            self.incidents.push(Incident { kind: IncidentKind::ObserverFailed, subject: observer.to_owned(), detail });
        }
    }

    /// Reports, once, each target that has had no fresh reading for `limit`, or for as long as any source may cache.
    pub fn check_freshness(&mut self, now: Duration, limit: Option<Duration>) {
        let is_stale = |_: &String, at: &mut Duration| now.saturating_sub(*at) > limit.unwrap_or(STALE_FOR);
        for (subject, at) in self.fresh_at.extract_if(.., is_stale) {
            let detail = format!("it has had no fresh reading for {} s", (now - at).as_secs());
            self.incidents.push(Incident { kind: IncidentKind::ObserverFailed, subject, detail });
        }
    }

    /// What is new since the previous call.
    pub fn take(&mut self) -> Observation {
        Observation {
            components: (self.components.iter_mut())
                .filter_map(|(name, component)| Some((name.clone(), component.take()?)))
                .collect(),
            metrics: self
                .metrics
                .iter_mut()
                .filter_map(|(name, metric)| Some((name.clone(), metric.take()?)))
                .collect(),
            incidents: mem::take(&mut self.incidents),
        }
    }

    /// Starts every span anew at its source's next fresh reading, so that no rate reaches back before now.
    pub fn restart_spans(&mut self) {
        self.components.values_mut().for_each(TrackedComponent::restart_spans);
        self.metrics.values_mut().for_each(TrackedMetric::restart_spans);
    }

    /// The time between a component's last two fresh readings. A fixture's is of no interest.
    pub fn period(&self, component: &str) -> Option<Duration> {
        Duration::try_from_secs_f64(self.components.get(component)?.period_seconds()?).ok()
    }

    /// Names the observers that are silent now, and why.
    pub fn health(&self) -> Option<String> {
        let silent: Vec<_> = (self.observers.iter())
            .filter_map(|(name, silence)| Some(format!("{name}: {}", silence.reported.as_ref()?)))
            .collect();
        (!silent.is_empty()).then(|| silent.join("; "))
    }

    /// Whether the readings held anything but cached values.
    fn absorb(&mut self, readings: Readings, now: Duration) -> bool {
        let mut fresh = false;
        for reading in readings.components {
            let name = reading.component.clone();
            let is_running_target = reading.role == Role::Target && reading.instances.iter().any(|it| !it.stopped);
            if self.components.entry(name.clone()).or_default().record(reading, &mut self.incidents) {
                fresh = true;
                if is_running_target {
                    self.fresh_at.insert(name, now)
                } else {
                    self.fresh_at.remove(&name)
                };
            }
        }
        for reading in readings.metrics {
            fresh |= self.metrics.entry(reading.name.clone()).or_default().record(reading, &mut self.incidents);
        }
        fresh
    }
}
