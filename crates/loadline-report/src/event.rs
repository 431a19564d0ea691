//! What a load run or an audit tells its sinks.

use std::{collections::BTreeMap, time::Duration};

use loadline_core::{
    record::{Report, Sample},
    resources::Usage,
    stage::Stage,
    tally::Requests,
};
use loadline_history::Audit;

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// The report has its settings and no stages yet.
    Started(&'a Report),
    /// A discovery's budget is known, or has grown with what the target's latency needs.
    Budget {
        total: Duration,
        left: Duration,
    },
    StageBegan {
        name: &'a str,
        stage: &'a Stage,
    },
    /// Several times a second: the stage so far.
    Tick {
        elapsed: Duration,
        requests: Requests,
        in_flight: u64,
    },
    /// Fresh readings, once an interval.
    Observed(&'a BTreeMap<String, Usage>),
    Sampled(&'a Sample),
    /// A long stage is going on. The report has its samples so far, and says that it is unfinished.
    Midway(&'a Report),
    /// The report's last stage has just ended. The report is fit to be saved, and says that it is unfinished.
    StageEnded(&'a Report),
    /// Something that should not wait for the end. It may quote the target, so it is never saved.
    Notice(&'a str),
    /// A line on what is being done now, such as starting a stack or an audit's scenario.
    Progress(&'a str),
    /// The audit has its settings, and nothing has been started.
    AuditStarted(&'a Audit),
    /// Once a second: the audit so far.
    Deliveries {
        executions: u64,
        callbacks: u64,
    },
    /// The last event of a run, or of an audit.
    Finished(&'a Report),
    AuditFinished(&'a Audit),
}
