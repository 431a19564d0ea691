//! What happened to a set of slots. Load threads fill tallies; everything else merges and reads them.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    failure::{self, Class},
    histogram::Histogram,
    replies::Replies,
    units::{Percentile, Ratio},
};

/// Every settled slot is in exactly one of the last three counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub scheduled: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub missed: u64,
}

impl Requests {
    /// Slots that reached the target and came to an end.
    pub fn outcomes(self) -> u64 {
        self.succeeded + self.failed
    }
}

/// The most operations that one generator holds unfinished, so that a hung target cannot exhaust its memory.
pub const MOST_IN_FLIGHT: u64 = 65_536;

/// Why the generator could not send a slot. Never the target's doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Miss {
    /// Reached more than 100 ms after it was due.
    Late,
    Descriptors,
    Ports,
    /// [`MOST_IN_FLIGHT`] was reached.
    InFlight,
    /// No OAuth token could be had.
    Auth,
}

/// Durations recorded beside latency. One that an operation never reached is absent, not zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// From the first byte written to the last byte read.
    Wire,
    /// From the due time until the generator began the slot.
    Lateness,
    /// From the first byte written to the end of the response headers.
    FirstByte,
    Connect,
    Tls,
    /// From the due time to a stream's first event.
    FirstEvent,
    /// From one event of a stream to the next.
    EventGap,
}

impl Timing {
    /// Its name in reports and objectives.
    pub fn name(self) -> &'static str {
        match self {
            Self::Wire => "wire",
            Self::Lateness => "lateness",
            Self::FirstByte => "first_byte",
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::FirstEvent => "first_event",
            Self::EventGap => "event_gap",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counter {
    /// Failures that the plan expects. They break no rule.
    ExpectedFailures,
    /// Failures that are in the latency histogram, as "at least".
    Timeouts,
    /// Operations that had to wait because every allowed connection or stream was busy.
    CapWaits,
    /// Requests sent again because a kept-alive connection closed under them.
    Resent,
    /// Those of them whose connection was in steady use, so that no idle timeout explains it.
    Dropped,
    BodyBytes,
    /// Server-sent events, without heartbeats.
    Events,
    /// Operations that waited in the generator, because a search's cap on requests at the target was reached.
    HeldBack,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub requests: Requests,
    /// Failures by class. Classes come from a bounded set and hold no text of the target's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<Class, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub misses: BTreeMap<Miss, u64>,
    /// From the due time to the last byte, for successes and timeouts.
    pub latency: Histogram,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub timings: BTreeMap<Timing, Histogram>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<Counter, u64>,
    /// Taken out of each tick by a [`crate::replies::ReplyScreen`], so never saved.
    #[serde(skip)]
    pub replies: Option<Box<Replies>>,
}

/// A percentile, and whether timeouts make it only a lower bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quantile {
    pub value: Duration,
    pub at_least: bool,
}

impl Tally {
    #[inline]
    pub fn succeed(&mut self, latency: Duration) {
        self.requests.scheduled += 1;
        self.requests.succeeded += 1;
        self.latency.record(latency);
    }

    /// A failure stays out of the latency histogram: a fast refusal would flatter it.
    pub fn fail(&mut self, class: Class) {
        self.requests.scheduled += 1;
        self.requests.failed += 1;
        *self.errors.entry(class).or_default() += 1;
    }

    pub fn fail_as_expected(&mut self, class: Class) {
        self.fail(class);
        self.add(Counter::ExpectedFailures, 1);
    }

    pub fn time_out(&mut self, waited: Duration) {
        self.fail(failure::TIMEOUT);
        self.add(Counter::Timeouts, 1);
        self.latency.record(waited);
    }

    pub fn miss(&mut self, miss: Miss, count: u64) {
        if count > 0 {
            self.requests.scheduled += count;
            self.requests.missed += count;
            *self.misses.entry(miss).or_default() += count;
        }
    }

    #[inline]
    pub fn time(&mut self, timing: Timing, duration: Duration) {
        self.timings.entry(timing).or_default().record(duration);
    }

    #[inline]
    pub fn add(&mut self, counter: Counter, count: u64) {
        *self.counters.entry(counter).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests.scheduled += other.requests.scheduled;
        self.requests.succeeded += other.requests.succeeded;
        self.requests.failed += other.requests.failed;
        self.requests.missed += other.requests.missed;
        add_counts(&mut self.errors, &other.errors);
        add_counts(&mut self.misses, &other.misses);
        add_counts(&mut self.counters, &other.counters);
        self.latency.merge(&other.latency);
        if let Some(replies) = &other.replies {
            self.replies.get_or_insert_default().merge(replies);
        }
        for (timing, histogram) in &other.timings {
            self.timings.entry(*timing).or_default().merge(histogram);
        }
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.counters.get(&counter).copied().unwrap_or(0)
    }

    pub fn unexpected_failures(&self) -> u64 {
        self.requests.failed.saturating_sub(self.count(Counter::ExpectedFailures))
    }

    pub fn error_rate(&self) -> Option<Ratio> {
        Ratio::of(self.unexpected_failures(), self.requests.outcomes())
    }

    /// Whether every operation has failed for want of a connection.
    pub fn never_connected(&self) -> bool {
        self.requests.succeeded == 0 && self.unexpected_failures() > 0 && self.errors.keys().all(Class::is_unreachable)
    }

    pub fn commonest_error(&self) -> Option<&Class> {
        self.errors.iter().max_by_key(|(_, count)| **count).map(|(class, _)| class)
    }

    pub fn latency_at(&self, percentile: Percentile) -> Option<Quantile> {
        let count = self.latency.count();
        let at_least = percentile.rank(count) > count.saturating_sub(self.count(Counter::Timeouts));
        Some(Quantile { value: self.latency.percentile(percentile)?, at_least })
    }

    /// The time spent at the target, without any wait in the generator, where that is known.
    pub fn time_at_target(&self) -> &Histogram {
        self.timings.get(&Timing::Wire).unwrap_or(&self.latency)
    }

    pub fn timing_at(&self, timing: Timing, percentile: Percentile) -> Option<Duration> {
        self.timings.get(&timing)?.percentile(percentile)
    }
}

fn add_counts<K: Ord + Clone>(into: &mut BTreeMap<K, u64>, from: &BTreeMap<K, u64>) {
    for (key, count) in from {
        *into.entry(key.clone()).or_default() += count;
    }
}

impl<'a> std::iter::Sum<&'a Tally> for Tally {
    fn sum<I: Iterator<Item = &'a Tally>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total.merge(tally));
        total
    }
}

/// One operation's tally. A flow also has one for each step, in order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OperationTally {
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<OperationTally>,
}

impl OperationTally {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// Merges operations and their steps by name, keeping the order in which they first appear.
pub fn merge_operations(into: &mut Vec<OperationTally>, from: &[OperationTally]) {
    for operation in from {
        match into.iter_mut().find(|known| known.name == operation.name) {
            Some(known) => {
                known.tally.merge(&operation.tally);
                merge_operations(&mut known.steps, &operation.steps);
            }
            None => into.push(operation.clone()),
        }
    }
}

pub fn total(operations: &[OperationTally]) -> Tally {
    operations.iter().map(|operation| &operation.tally).sum()
}

/// An operation, or one step of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub operation: String,
    pub step: Option<String>,
}

impl Subject {
    pub fn new(operation: &str, step: Option<&str>) -> Self {
        Self { operation: operation.to_owned(), step: step.map(str::to_owned) }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.operation)?;
        self.step.iter().try_for_each(|step| write!(f, "/{step}"))
    }
}

/// Each operation, followed by its steps.
pub fn subjects(operations: &[OperationTally]) -> impl Iterator<Item = (Subject, &OperationTally)> {
    operations.iter().flat_map(|operation| {
        let steps = operation.steps.iter().map(|step| (Subject::new(&operation.name, Some(&step.name)), step));
        [(Subject::new(&operation.name, None), operation)].into_iter().chain(steps)
    })
}

/// What goes to the target as one request: each step of a flow, and each operation that has no steps.
pub fn requests(operations: &[OperationTally]) -> impl Iterator<Item = (Subject, &Tally)> {
    subjects(operations).filter(|(_, it)| it.steps.is_empty()).map(|(subject, it)| (subject, &it.tally))
}

/// What the load threads hand over several times a second: the slots that settled since the last tick.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    /// When the tick ended, since the start of the stage.
    pub elapsed: Duration,
    pub operations: Vec<OperationTally>,
    /// Operations begun and not yet settled when the tick ended.
    pub in_flight: u64,
    /// The fewest in flight at any moment of the tick. A hiccup does not raise it; a standing queue does.
    pub standing: u64,
    /// Requests that succeeded, or failed as the plan expects. Each step of a flow counts, so this shows the target's work before any flow has ended.
    pub answered: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_enter_percentiles_as_at_least_and_fast_failures_stay_out() {
        let mut tally = Tally::default();
        (0..90).for_each(|_| tally.succeed(Duration::from_millis(10)));
        (0..10).for_each(|_| tally.time_out(Duration::from_secs(2)));
        (0..900).for_each(|_| tally.fail(Class::of_status(503)));
        let (p90, p95) = (tally.latency_at(Percentile::P90).unwrap(), tally.latency_at(Percentile::P95).unwrap());
        assert!(!p90.at_least && p90.value.as_millis() == 10);
        assert!(p95.at_least && p95.value >= Duration::from_secs(2));
        assert_eq!(tally.requests, Requests { scheduled: 1000, succeeded: 90, failed: 910, missed: 0 });
    }

    #[test]
    fn expected_failures_count_as_failed_but_not_as_errors() {
        let mut tally = Tally::default();
        tally.fail_as_expected(Class::of_status(503));
        assert_eq!((tally.requests.failed, tally.error_rate()), (1, Some(Ratio::percent(0.0))));
    }
}
