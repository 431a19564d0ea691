//! What a sender says that it does. Its history is held to this.

use std::{ops::RangeInclusive, time::Duration};

use loadline_core::units::{Ratio, millis, to_millis};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ReceiverReply;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Promises {
    pub guarantee: Guarantee,
    /// How long a delivery, a retry that is due or a change of status may take.
    #[serde(rename = "timeout_ms", with = "millis")]
    pub timeout: Duration,
    /// How long the sender waits for an answer.
    #[serde(rename = "reply_timeout_ms", with = "millis")]
    pub reply_timeout: Duration,
    /// How long a delivery stays with an instance that has died.
    #[serde(rename = "lease_ms", with = "millis")]
    pub lease: Duration,
    /// How often the sender looks for leases that have run out.
    #[serde(rename = "reconcile_interval_ms", with = "millis")]
    pub reconcile_interval: Duration,
    pub retry: Option<RetryPolicy>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    #[default]
    AtLeastOnce,
    AtMostOnce,
    ExactlyOnce,
}

/// A request that got no answer is always retried.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RetryPolicy {
    pub on: Vec<RangeInclusive<u16>>,
    /// Yields to `on`. A status in neither may be retried or not.
    pub never: Vec<RangeInclusive<u16>>,
    pub backoff: Backoff,
    /// How far a wait may be from its stated length, either way.
    pub jitter: Ratio,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Backoff {
    /// The wait before each retry, from the end of the attempt before it. Then the sender gives up.
    #[serde(rename = "waits_ms", serialize_with = "each_as_millis", deserialize_with = "each_of_millis")]
    Waits(Vec<Duration>),
    /// Any number of retries, each no later than this.
    #[serde(rename = "within_ms", with = "millis")]
    Within(Duration),
}

fn each_as_millis<S: Serializer>(waits: &[Duration], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(waits.iter().copied().map(to_millis))
}

fn each_of_millis<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Duration>, D::Error> {
    #[derive(Deserialize)]
    struct Wait(#[serde(with = "millis")] Duration);
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|Wait(wait)| wait).collect())
}

/// What must follow an attempt that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Retry { earliest: Duration, latest: Duration },
    GiveUp,
    Unpromised,
}

impl Promises {
    /// `attempts` counts the one that got `reply`.
    pub fn after(&self, reply: ReceiverReply, attempts: usize) -> Next {
        let Some(policy) = &self.retry else {
            // A sender that never saw an answer cannot know that it delivered.
            return match reply == ReceiverReply::HungUp && self.guarantee != Guarantee::AtMostOnce {
                true => Next::Retry { earliest: Duration::ZERO, latest: self.timeout },
                false => Next::Unpromised,
            };
        };
        let holds = |ranges: &[RangeInclusive<u16>], status| ranges.iter().any(|range| range.contains(&status));
        match (reply, &policy.backoff) {
            (ReceiverReply::Open, _) => Next::Unpromised,
            (ReceiverReply::Answered(status), _) if !holds(&policy.on, status) => match holds(&policy.never, status) {
                true => Next::GiveUp,
                false => Next::Unpromised,
            },
            (_, Backoff::Within(latest)) => Next::Retry { earliest: Duration::ZERO, latest: *latest },
            (_, Backoff::Waits(_)) => self.wait_after(attempts).map_or(Next::GiveUp, |wait| {
                let jitter = wait.mul_f64(policy.jitter.get());
                Next::Retry { earliest: wait - jitter, latest: wait + jitter }
            }),
        }
    }

    /// The stated waits, if the sender states any.
    pub fn waits(&self) -> Option<&[Duration]> {
        match &self.retry.as_ref()?.backoff {
            Backoff::Waits(waits) => Some(waits),
            Backoff::Within(_) => None,
        }
    }

    pub fn wait_after(&self, attempts: usize) -> Option<Duration> {
        self.waits()?.get(attempts.checked_sub(1)?).copied()
    }

    /// How long a URL where nothing listens may stay pending: its own waits, after those of the failing receiver
    /// that is tried beside it, since a sender's only worker may sleep through both.
    pub fn closed_port_wait(&self) -> Duration {
        self.retry_window().1 * 2
    }

    /// The least and the most time that all the stated waits take.
    pub fn retry_window(&self) -> (Duration, Duration) {
        let total: Duration = self.waits().unwrap_or_default().iter().sum();
        let jitter = total.mul_f64(self.retry.as_ref().map_or(0.0, |policy| policy.jitter.get()));
        (total - jitter, total + jitter)
    }
}
