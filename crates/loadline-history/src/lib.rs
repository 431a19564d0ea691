//! The delivery audit's history, and all that follows from it: findings, measurements and the record. No I/O.

mod attribution;
mod chaos;
mod check;
mod finding;
mod history;
mod index;
mod measure;
mod promise;
mod record;
mod recovery;
mod statistics;
mod stray;
mod summary;

pub use chaos::{CALM, chaos};
pub use check::{Judgement, judge};
pub use finding::{Code, Finding, Happening, Severity};
pub use history::{
    Act, Callback, Case, Execution, History, Id, LeaderPoll, ReceiverReply, Recurrence, Scripted, SenderTimes,
    Signature, State, Status, Stored, StoredAttempt, Trigger, TriggerOutcome,
};
pub use index::{Attempt, Delivery, Index};
pub use measure::{Measure, Measurement, Provenance};
pub use promise::{Backoff, Guarantee, Next, Promises, RetryPolicy};
pub use record::{
    ApiCall, Audit, Gauge, INTERRUPTED, Observations, PREFLIGHT, SCHEMA_VERSION, ScenarioRecord, ScenarioStatus,
    Scrape, Window,
};
pub use recovery::{FaultRecovery, STEADY_POLLS};
pub use statistics::Distribution;
pub use stray::{Stray, StrayKind, Strays, Unreadable};
pub use summary::{Counts, Summary, show_tally};
