//! The delivery audit's history, and all that follows from it: findings, measurements and the record.

mod aftermath;
mod attribution;
mod check;
mod finding;
mod history;
mod index;
mod injection;
mod measure;
mod moment;
mod promise;
mod record;
mod statistics;
mod stray;
mod summary;

pub use aftermath::{Aftermath, STEADY_ROLLS};
pub use check::{Judgement, judge};
pub use finding::{Code, Finding, Happening, Severity};
pub use history::{
    Act, Callback, Case, Execution, Fault, History, Id, Outcome, Recurrence, Reply, Roll, Scripted, SenderTimes,
    Signature, State, Status, Stored, StoredAttempt, Trigger,
};
pub use index::{Attempt, Delivery, Index};
pub use injection::{CALM, Injection, Victim, chaos};
pub use measure::{Measure, Measurement, Provenance};
pub use moment::Moment;
pub use promise::{Backoff, Guarantee, Next, Promises, RetryPolicy};
pub use record::{
    Audit, Call, Gauge, INTERRUPTED, Observations, PREFLIGHT, SCHEMA_VERSION, ScenarioRecord, ScenarioStatus, Scrape,
    Window,
};
pub use statistics::Distribution;
pub use stray::{Stray, StrayKind, Strays, Unreadable};
pub use summary::{Counts, Summary, show_tally};
