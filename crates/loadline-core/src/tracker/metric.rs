//! A user's own metric: its series combined into one gauge or one rate.

use std::collections::BTreeMap;

use super::{Combine, MIN_SPAN_SECONDS, MetricKind, MetricReading, Point};
use crate::resources::{Incident, IncidentKind};

#[derive(Debug, Default)]
pub(super) struct TrackedMetric {
    kind: MetricKind,
    combine: Combine,
    latest: BTreeMap<String, Point>,
    /// The points last reported, from which the next rates are taken.
    reported: BTreeMap<String, Point>,
    /// The next fresh points only begin a span.
    restarting: bool,
}

impl TrackedMetric {
    /// Whether the reading held anything but cached values.
    pub fn record(&mut self, reading: MetricReading, incidents: &mut Vec<Incident>) -> bool {
        let MetricReading { name, kind, combine, series } = reading;
        let fell = |(key, now): (&String, &Point)| self.latest.get(key).is_some_and(|before| now.value < before.value);
        if kind == MetricKind::Rate && series.iter().any(fell) {
            let detail = "the counter went down: its process restarted, or it is a gauge".to_owned();
            incidents.push(Incident { kind: IncidentKind::CounterReset, subject: name, detail });
            self.reported.clear();
        }
        let fresh = series != self.latest;
        (self.kind, self.combine, self.latest) = (kind, combine, series);
        if fresh && std::mem::take(&mut self.restarting) {
            self.reported.clone_from(&self.latest);
        }
        fresh
    }

    pub fn restart_spans(&mut self) {
        match self.kind {
            MetricKind::Gauge => self.reported.clone_from(&self.latest),
            MetricKind::Rate => self.restarting = true,
        }
    }

    /// The value since the previous one, once every series has a fresh point.
    pub fn take(&mut self) -> Option<f64> {
        let before = |key| self.reported.get(key);
        let cached = |(key, now): (_, &Point)| before(key).is_some_and(|before| before.at_seconds == now.at_seconds);
        if self.restarting || self.latest.iter().any(cached) {
            return None;
        }
        let values = self.latest.iter().filter_map(|(key, now)| match self.kind {
            MetricKind::Gauge => Some(now.value),
            MetricKind::Rate => {
                let before = before(key)?;
                let span = now.at_seconds - before.at_seconds;
                (span >= MIN_SPAN_SECONDS).then(|| (now.value - before.value) / span)
            }
        });
        let value = values.filter(|value| value.is_finite()).reduce(|all, value| match self.combine {
            Combine::Sum => all + value,
            Combine::Max => all.max(value),
        });
        self.reported.clone_from(&self.latest);
        value
    }
}
