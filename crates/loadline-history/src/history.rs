//! What an audit did and saw, with no opinion on it.

use std::{sync::Arc, time::Duration};

use loadline_core::{fault::FaultRecord, moment::Moment, units::millis};
use serde::{Deserialize, Serialize};

use crate::{Promises, Strays};

/// An execution's or an attempt's id, as the sender wrote it.
pub type Id = Arc<str>;

#[derive(Debug, Clone, Default)]
pub struct History {
    pub cases: Vec<Case>,
    pub executions: Vec<Execution>,
    /// In order of arrival.
    pub callbacks: Vec<Callback>,
    pub strays: Strays,
    pub faults: Vec<FaultRecord>,
    /// In order of time.
    pub polls: Vec<LeaderPoll>,
    /// When the receiver stopped listening. Nothing can be said of later times.
    pub watched_until: Moment,
}

/// Executions that share a job, a reply script and a concurrency, and so may share statistics.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Case {
    pub scenario: String,
    pub label: String,
    pub job_id: Option<String>,
    /// Without its token.
    pub target_url: String,
    /// The first case with this URL. The receiver cannot tell apart the cases that share one.
    #[serde(skip)]
    pub inbox: u32,
    /// The reply to each attempt of one execution. The last repeats. Empty when nothing listens at the URL.
    pub script: Vec<Scripted>,
    pub concurrency: u32,
    pub recurrence: Option<Recurrence>,
    /// The longest that a first callback may take beside a noisy neighbour.
    #[serde(skip)]
    pub patience: Option<Duration>,
    /// The audit itself queues these up, so their lateness is a measurement and no fault.
    #[serde(skip)]
    pub is_crowded: bool,
    pub began_at: Moment,
    /// When the audit stopped waiting for this case. Absent if it was cut short.
    pub ended_at: Option<Moment>,
}

impl Case {
    pub fn only_accepts(&self) -> bool {
        !self.script.is_empty() && self.script.iter().all(|reply| matches!(reply.act, Act::Answer(200..=299)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scripted {
    #[serde(rename = "delay_ms", with = "millis")]
    pub delay: Duration,
    pub act: Act,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Answer(u16),
    /// Never answer, and leave it to the sender to give up.
    Hang,
    /// Close the connection without an answer.
    Drop,
}

impl Scripted {
    pub const ACCEPT: Self = Self::at_once(Act::Answer(204));

    pub const fn at_once(act: Act) -> Self {
        Self { delay: Duration::ZERO, act }
    }
}

/// A job that fires at every multiple of `every`. It was certainly live from `from` to `until`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Recurrence {
    #[serde(rename = "every_ms", with = "millis")]
    pub every: Duration,
    pub from: Moment,
    pub until: Moment,
    /// When its executions were last looked up in full. The history may lack any that came later.
    #[serde(skip)]
    pub listed_at: Moment,
}

impl Recurrence {
    pub fn due(self) -> impl Iterator<Item = Moment> {
        let first = self.from.floor(self.every) + self.every;
        std::iter::successors(Some(first), move |due| Some(*due + self.every)).take_while(move |due| *due <= self.until)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Execution {
    /// An index into [`History::cases`].
    pub case: u32,
    pub sample: u32,
    pub warmup: bool,
    pub correlation_id: Option<Id>,
    #[serde(rename = "execution_id")]
    pub id: Option<Id>,
    /// Absent when the sender's own schedule began it.
    pub trigger: Option<Trigger>,
    pub status: Option<Status>,
    #[serde(flatten)]
    pub times: SenderTimes,
    #[serde(rename = "database")]
    pub stored: Option<Box<Stored>>,
}

impl Execution {
    /// What the sender's own schedule began counts as accepted.
    pub fn outcome(&self) -> TriggerOutcome {
        self.trigger.as_ref().map_or(TriggerOutcome::Accepted, |trigger| trigger.outcome)
    }

    /// When the sender came to owe it.
    pub fn owed_from(&self, case: &Case) -> Moment {
        self.trigger.as_ref().map(|trigger| trigger.ended_at).or(self.times.scheduled_at).unwrap_or(case.began_at)
    }

    pub fn trigger_type(&self) -> &'static str {
        if self.trigger.is_some() { "manual" } else { "scheduled" }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trigger {
    pub started_at: Moment,
    pub ended_at: Moment,
    pub outcome: TriggerOutcome,
    pub status_code: Option<u16>,
    /// The class of failure.
    pub error: Option<Arc<str>>,
}

/// Only an accepted trigger can be lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerOutcome {
    Accepted,
    Refused,
    /// The sender may or may not have acted on it, so neither a callback nor silence is a finding.
    Unknown,
}

/// What the sender's API last said of an execution.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// The sender's own word.
    pub text: Arc<str>,
    /// The first look that saw a terminal state, or else the latest look.
    pub seen_at: Moment,
    /// The last look that saw it pending. The state changed between the two.
    pub pending_at: Option<Moment>,
    /// Whether it was polled from its last callback on. Only then does `seen_at` bound the sender's lag usefully.
    pub polled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Delivered,
    Failed,
    /// The sender does not know the id.
    Missing,
}

impl State {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Delivered | Self::Failed)
    }
}

/// By the sender's clock.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct SenderTimes {
    pub scheduled_at: Option<Moment>,
    pub fired_at: Option<Moment>,
    pub created_at: Option<Moment>,
}

/// An execution as the sender's database has it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    pub read_at: Moment,
    pub status: Option<Arc<str>>,
    pub claimed_at: Option<Moment>,
    /// In the order that they began.
    pub attempts: Vec<StoredAttempt>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StoredAttempt {
    pub attempt_id: Option<Id>,
    pub status_code: Option<u16>,
    pub started_at: Option<Moment>,
    pub finished_at: Option<Moment>,
}

/// One event of one request to the receiver.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Callback {
    pub execution_id: Id,
    /// The header's id, where it is not the body's. Empty if only one of the two has an id.
    pub other_id: Option<Id>,
    pub attempt_id: Option<Id>,
    /// Events that came in one request share this.
    pub request: u32,
    /// The case whose URL it came to, or that was running if all share one URL.
    pub case: u32,
    /// Whether that URL held a token, which only the sender was given.
    pub by_token: bool,
    pub signature: Signature,
    /// A hash of the payload.
    #[serde(with = "hexadecimal")]
    pub digest: u64,
    pub arrived_at: Moment,
    /// Absent while the request is open.
    pub ended_at: Option<Moment>,
    pub reply: ReceiverReply,
}

mod hexadecimal {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(digest: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{digest:016x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(Error::custom)
    }
}

impl Callback {
    /// Whether only the sender could have made it.
    pub fn is_authentic(&self) -> bool {
        self.signature == Signature::Valid || (self.signature == Signature::NotUsed && self.by_token)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signature {
    Valid,
    /// The sender does not sign.
    NotUsed,
    Missing,
    Malformed,
    Wrong,
    /// Right, but its timestamp is outside the scheme's window.
    Stale,
}

impl Signature {
    /// `None` if the sender does not sign.
    pub fn is_valid(self) -> Option<bool> {
        (self != Self::NotUsed).then_some(self == Self::Valid)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiverReply {
    #[default]
    Open,
    Answered(u16),
    Dropped,
    /// The sender closed the connection before any answer.
    HungUp,
}

impl ReceiverReply {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Answered(200..=299))
    }
}

/// What the instances said of themselves at one time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LeaderPoll {
    /// The traffic that was running.
    pub case: u32,
    pub at: Moment,
    /// Absent if the sender does not say who leads.
    pub leaders: Option<Vec<String>>,
    /// Those that did not answer.
    pub silent: Vec<String>,
}

impl LeaderPoll {
    pub fn leaders(&self) -> &[String] {
        self.leaders.as_deref().unwrap_or_default()
    }

    pub fn is_in_service(&self) -> bool {
        self.silent.is_empty() && self.leaders.as_ref().is_none_or(|leaders| !leaders.is_empty())
    }
}

impl History {
    /// When something that is `due` is overdue. After a fault, the sender may first have to outwait a lease.
    pub fn deadline(&self, promises: &Promises, began: Moment, due: Moment) -> Moment {
        let plain = due + promises.timeout;
        match self.fault_during(began, plain).map(|fault| &self.faults[fault]) {
            Some(fault) => due.max(fault.ended_at.unwrap_or(self.watched_until)) + promises.lease + promises.timeout,
            None => plain,
        }
    }

    /// The last fault that was in force at some time from `from` to `until`, as an index into `faults`.
    pub fn fault_during(&self, from: Moment, until: Moment) -> Option<usize> {
        self.faults.iter().rposition(|fault| {
            fault.landed && fault.began_at <= until && fault.ended_at.is_none_or(|ended| ended >= from)
        })
    }
}
