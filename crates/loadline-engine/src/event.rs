//! What a run tells its views. The dashboard and the plain log read the same events.

use std::{collections::BTreeMap, time::Duration};

use loadline_core::{
    record::{Report, Sample},
    resources::Usage,
    stage::Stage,
    tally::Requests,
};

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
    /// The report's last phase has just ended. The report is fit to be saved, and says that it is unfinished.
    StageEnded(&'a Report),
    /// Something that should not wait for the end. It may quote the target, so it is never saved.
    Notice(&'a str),
}

pub type Listener<'a> = &'a mut dyn FnMut(Event<'_>);
