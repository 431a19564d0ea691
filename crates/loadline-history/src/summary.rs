//! Counts, rates and distributions for each case. Cases are never merged, so neither are manual and recurring samples.

use std::{borrow::Cow, collections::BTreeMap, fmt::Display};

use loadline_core::{
    moment::Moment,
    units::{Ratio, show_count},
};
use serde::{Deserialize, Serialize};

use crate::{Delivery, Distribution, History, Measure, Promises, State, TriggerOutcome};

/// Over every execution, warm-ups included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub accepted: u64,
    pub refused: u64,
    pub unknown: u64,
    /// Unknown, until a callback showed that the sender had taken it.
    pub settled: u64,
    /// Accepted, and answered with a 2xx at least once.
    pub delivered: u64,
    /// Accepted, never delivered, and given up by the sender.
    pub failed: u64,
    /// The audit stopped watching before these were either settled or overdue.
    pub undecided: u64,
    /// Their first callback came, but after the timeout and any time that a fault adds to it.
    pub overdue: u64,
    pub retried: u64,
    pub duplicated: u64,
    pub callbacks: u64,
    pub bad_signatures: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub counts: Counts,
    /// Deliveries a second, from the first measured start to the last first delivery.
    pub throughput: Option<f64>,
    pub success_rate: Option<Ratio>,
    pub retry_rate: Option<Ratio>,
    pub permanent_failure_rate: Option<Ratio>,
    pub duplicate_rate: Option<Ratio>,
    pub signature_failure_rate: Option<Ratio>,
    pub trigger_statuses: BTreeMap<u16, u64>,
    pub callback_statuses: BTreeMap<u16, u64>,
    pub trigger_errors: BTreeMap<String, u64>,
    pub callback_errors: BTreeMap<Cow<'static, str>, u64>,
    /// Without warm-ups.
    pub timings: BTreeMap<Measure, Distribution>,
}

#[derive(Default)]
pub(super) struct Summing {
    summary: Summary,
    values: [Vec<f64>; Measure::ALL.len()],
    signed: u64,
    measured: u64,
    first_start: Option<Moment>,
    last_delivery: Moment,
}

impl Summing {
    pub fn add(&mut self, delivery: Delivery, undecided: bool, history: &History, promises: &Promises) {
        let Delivery { execution, callbacks, .. } = delivery;
        let Summary { counts, trigger_statuses, callback_statuses, trigger_errors, callback_errors, .. } =
            &mut self.summary;
        let (attempts, accepted) = (delivery.attempts(), delivery.accepted());
        match delivery.outcome() {
            TriggerOutcome::Refused => counts.refused += 1,
            TriggerOutcome::Unknown => {
                counts.unknown += 1;
                counts.settled += u64::from(!callbacks.is_empty());
            }
            TriggerOutcome::Accepted => {
                let gave_up = execution.status.as_ref().is_some_and(|status| status.state == State::Failed);
                let due = history.deadline(promises, delivery.owed_from(), delivery.owed_from());
                counts.accepted += 1;
                counts.delivered += u64::from(accepted.is_some());
                counts.failed += u64::from(accepted.is_none() && gave_up);
                counts.overdue += u64::from(callbacks.first().is_some_and(|first| first.arrived_at > due));
                counts.retried += u64::from(attempts.iter().any(|attempt| attempt.number > 1 && !attempt.duplicate));
                counts.duplicated += u64::from(attempts.iter().any(|attempt| attempt.duplicate));
            }
        }
        counts.undecided += u64::from(undecided);
        counts.callbacks += callbacks.len() as u64;
        for valid in callbacks.iter().filter_map(|callback| callback.signature.is_valid()) {
            self.signed += 1;
            counts.bad_signatures += u64::from(!valid);
        }
        if let Some(trigger) = &execution.trigger {
            tally(trigger_statuses, trigger.status_code);
            tally(trigger_errors, trigger.error.as_deref().map(str::to_owned));
        }
        for attempt in &attempts {
            tally(callback_statuses, attempt.status_code());
            tally(callback_errors, attempt.error_class().map(Cow::from));
        }
        if execution.warmup {
            return;
        }
        let each = attempts.iter().flat_map(|attempt| attempt.measurements(&attempts, history, promises));
        for (measure, measurement) in delivery.measurements().into_iter().chain(each) {
            self.values[measure as usize].extend(measurement.value_ms);
        }
        let start = delivery.began_at();
        self.first_start = Some(self.first_start.map_or(start, |first| first.min(start)));
        if let Some(ended) = accepted.and_then(|position| callbacks[position].ended_at) {
            self.measured += 1;
            self.last_delivery = self.last_delivery.max(ended);
        }
    }

    pub fn finish(self) -> Summary {
        let counts = self.summary.counts;
        let seconds = self.first_start.map_or(0.0, |first| self.last_delivery.since(first).as_secs_f64());
        let timings = Measure::ALL.into_iter().zip(self.values);
        Summary {
            // One delivery has a latency, not a rate.
            throughput: (self.measured > 1 && seconds > 0.0).then(|| self.measured as f64 / seconds),
            success_rate: Ratio::of(counts.delivered, counts.accepted),
            retry_rate: Ratio::of(counts.retried, counts.accepted),
            permanent_failure_rate: Ratio::of(counts.failed, counts.accepted),
            duplicate_rate: Ratio::of(counts.duplicated, counts.accepted),
            signature_failure_rate: Ratio::of(counts.bad_signatures, self.signed),
            timings: timings.filter_map(|(measure, values)| Some((measure, Distribution::of(values)?))).collect(),
            ..self.summary
        }
    }
}

fn tally<K: Ord>(counts: &mut BTreeMap<K, u64>, key: Option<K>) {
    if let Some(key) = key {
        *counts.entry(key).or_default() += 1;
    }
}

/// Such as `2 × timeout, 1 × http_500`.
pub fn show_tally<K: Display>(counts: &BTreeMap<K, u64>) -> String {
    counts.iter().map(|(key, count)| format!("{} × {key}", show_count(*count))).collect::<Vec<_>>().join(", ")
}
