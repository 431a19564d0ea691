//! What the checker can find, and how a finding is shown.

use std::fmt;

use loadline_core::moment::Moment;
use serde::{Deserialize, Serialize};

use crate::Id;

macro_rules! codes {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Code { $(#[serde(rename = $name)] $variant),* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning),* }
            }
        }
    };
}

codes! {
    Lost "lost_delivery" "accepted, and never delivered",
    MissingCallback "missing_callback" "called delivered, but no callback arrived",
    Stuck "stuck_execution" "attempted, but never given a terminal status",
    Duplicate "duplicate_execution_delivery" "delivered again after a 2xx",
    LateDuplicate "late_duplicate" "delivered again over a second after a 2xx",
    Overlap "concurrent_duplicate_delivery" "two callbacks were open at once",
    AfterTerminal "callback_after_terminal" "a callback came after the status was terminal",
    RepeatedAttemptId "duplicate_attempt_id" "an attempt id was used twice",
    InvalidSignature "invalid_webhook_signature" "the signature did not verify",
    PayloadChange "unexpected_payload_change" "the payload changed between attempts",
    IdMismatch "execution_id_mismatch" "the header and the body name different executions",
    UnknownExecution "unknown_execution" "the sender delivered something that it never accepted",
    StatusContradiction "status_contradicts_receiver" "the final status is not what the receiver saw",
    DatabaseMismatch "api_database_status_mismatch" "the API and the database disagree on the status",
    RetryCount "wrong_retry_count" "more or fewer attempts than promised",
    RetryTiming "wrong_retry_timing" "a retry came earlier or later than promised",
    MissedFire "missed_cron_fire" "a scheduled time passed with no execution",
    ExtraFire "extra_cron_fire" "an execution that the schedule does not call for",
    TwoLeaders "two_leaders" "more than one instance led at once",
    NoLeader "no_leader" "no instance led, with no fault in force",
    NeighbourDelay "delayed_by_neighbour" "held up by another receiver's failures",
}

impl Code {
    pub fn is_duplicate(self) -> bool {
        matches!(
            self,
            Self::Duplicate | Self::LateDuplicate | Self::Overlap | Self::AfterTerminal | Self::RepeatedAttemptId
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Critical,
    Warning,
}

/// There is at most one for each execution and code.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub scenario: String,
    pub case: u32,
    /// Absent for a fire that never happened, and for the leadership.
    pub execution_id: Option<Id>,
    pub evidence: String,
    /// The injected fault that the sender's guarantee allows this for, as an index into the record's `faults`.
    pub explained_by: Option<usize>,
    pub timeline: Vec<Happening>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Happening {
    pub at: Moment,
    pub what: String,
}
