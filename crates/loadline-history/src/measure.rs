//! The timing formulas, and where each value comes from.

use loadline_core::{moment::Moment, units::to_millis};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{Attempt, Delivery, History, Promises, TriggerOutcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    ApiTriggerLatency,
    SchedulerLag,
    QueueWait,
    ClaimToDispatch,
    TerminalPersistenceLag,
    EndToEndDelivery,
    WebhookRtt,
    ReceiverProcessing,
    RetryBackoffActual,
    RetryBackoffError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    DirectlyObserved,
    Derived,
    DatabaseObserved,
    Unavailable,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Measurement {
    pub value_ms: Option<f64>,
    pub provenance: Provenance,
    /// Why there is no value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
}

const NO_DATABASE: &str = "not read from the database";
const NO_CALLBACK: &str = "no finished callback";

impl Measurement {
    fn of(value_ms: Option<f64>, provenance: Provenance, reason: &'static str) -> Self {
        match value_ms {
            Some(_) => Self { value_ms, provenance, reason: None },
            None => Self { value_ms, provenance: Provenance::Unavailable, reason: Some(reason) },
        }
    }

    fn between(from: Option<Moment>, to: Option<Moment>, provenance: Provenance, reason: &'static str) -> Self {
        Self::of(from.zip(to).map(|(from, to)| to.millis_since(from)), provenance, reason)
    }
}

impl Delivery<'_> {
    /// The measures that an execution has once.
    pub fn measurements(&self) -> [(Measure, Measurement); 6] {
        use Provenance::{DatabaseObserved, Derived, DirectlyObserved};
        let between = Measurement::between;
        let (execution, times) = (self.execution, self.execution.times);
        // Which callback belongs to a trigger whose reply was lost is a guess, so it is not timed.
        let trigger = execution.trigger.as_ref().filter(|trigger| trigger.outcome == TriggerOutcome::Accepted);
        let (sent, answered) = trigger.map(|trigger| (trigger.started_at, trigger.ended_at)).unzip();
        let intended = times.scheduled_at.filter(|_| execution.trigger.is_none());
        let dispatched = execution.stored.as_ref().and_then(|stored| stored.attempts.first()?.started_at);
        let arrived = self.callbacks.first().map(|callback| callback.arrived_at);
        let claimed = execution.stored.as_ref().and_then(|stored| stored.claimed_at);
        // A retry or a requeue may claim it again, which overwrites the time that the first wait ended.
        let finished = execution.stored.as_ref().and_then(|stored| stored.attempts.first()?.finished_at);
        let first_attempt = arrived.filter(|_| self.callbacks.len() > 1).into_iter().chain(finished).min();
        let (claimed, unclaimed) = match claimed.zip(first_attempt) {
            Some((claimed, first_attempt)) if claimed > first_attempt => (None, "a later claim overwrote the first"),
            _ => (claimed, NO_DATABASE),
        };
        let polled = execution.status.as_ref().filter(|status| status.polled && status.state.is_terminal());
        let terminal = polled.map(|status| status.seen_at);
        let last_end = self.callbacks.iter().filter_map(|it| it.ended_at).filter(|end| Some(*end) <= terminal).max();
        [
            (Measure::ApiTriggerLatency, between(sent, answered, DirectlyObserved, "no accepted trigger")),
            (Measure::SchedulerLag, between(intended, times.created_at, Derived, "no scheduled fire")),
            (Measure::QueueWait, between(times.created_at, claimed, DatabaseObserved, unclaimed)),
            (Measure::ClaimToDispatch, between(claimed, dispatched, DatabaseObserved, unclaimed)),
            (Measure::TerminalPersistenceLag, between(last_end, terminal, Derived, "not polled to a terminal status")),
            (Measure::EndToEndDelivery, between(sent.or(intended), arrived, Derived, "no callback, or no known start")),
        ]
    }
}

impl Attempt<'_> {
    /// The measures that each attempt has. `all` is its execution's attempts.
    pub fn measurements(&self, all: &[Self], history: &History, promises: &Promises) -> [(Measure, Measurement); 4] {
        use Provenance::{DatabaseObserved, Derived, DirectlyObserved};
        let between = Measurement::between;
        let (started, finished) = self.stored.map_or((None, None), |stored| (stored.started_at, stored.finished_at));
        let (arrived, ended) = self.callback.map_or((None, None), |it| (Some(it.arrived_at), it.ended_at));
        let previous = self.number.checked_sub(2).and_then(|position| all.get(position)).filter(|_| !self.duplicate);
        let actual = match previous.and_then(|previous| previous.stored?.finished_at).filter(|_| started.is_some()) {
            Some(finished) => between(Some(finished), started, DatabaseObserved, ""),
            None => between(previous.and_then(|it| it.callback?.ended_at), arrived, Derived, "not a retry"),
        };
        // After a fault the wait may be for a lease to run out, and the count of attempts may start again.
        let is_undisturbed = || {
            let span = all.first().and_then(Self::began_at).zip(self.began_at());
            span.is_none_or(|(first, own)| history.fault_during(first, own).is_none())
        };
        let stated = promises.wait_after(self.number.saturating_sub(1)).filter(|_| is_undisturbed());
        let error = actual.value_ms.zip(stated).map(|(actual, stated)| actual - to_millis(stated));
        [
            (Measure::WebhookRtt, between(started, finished, DatabaseObserved, NO_DATABASE)),
            (Measure::ReceiverProcessing, between(arrived, ended, DirectlyObserved, NO_CALLBACK)),
            (Measure::RetryBackoffActual, actual),
            (Measure::RetryBackoffError, Measurement::of(error, Derived, "not a retry with a stated wait")),
        ]
    }
}

impl Measure {
    pub const ALL: [Self; 10] = [
        Self::ApiTriggerLatency,
        Self::SchedulerLag,
        Self::QueueWait,
        Self::ClaimToDispatch,
        Self::TerminalPersistenceLag,
        Self::EndToEndDelivery,
        Self::WebhookRtt,
        Self::ReceiverProcessing,
        Self::RetryBackoffActual,
        Self::RetryBackoffError,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiTriggerLatency => "api_trigger_latency_ms",
            Self::SchedulerLag => "scheduler_lag_ms",
            Self::QueueWait => "queue_wait_ms",
            Self::ClaimToDispatch => "claim_to_dispatch_ms",
            Self::TerminalPersistenceLag => "terminal_persistence_lag_ms",
            Self::EndToEndDelivery => "end_to_end_delivery_ms",
            Self::WebhookRtt => "webhook_rtt_ms",
            Self::ReceiverProcessing => "receiver_processing_ms",
            Self::RetryBackoffActual => "retry_backoff_actual_ms",
            Self::RetryBackoffError => "retry_backoff_error_ms",
        }
    }
}

impl Provenance {
    pub fn name(self) -> &'static str {
        match self {
            Self::DirectlyObserved => "directly_observed",
            Self::Derived => "derived",
            Self::DatabaseObserved => "database_observed",
            Self::Unavailable => "unavailable",
        }
    }
}

impl<'de> Deserialize<'de> for Measure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::ALL
            .into_iter()
            .find(|measure| measure.name() == name)
            .ok_or_else(|| Error::custom(format!("unknown timing `{name}`")))
    }
}

impl Serialize for Measure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Serialize for Provenance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
