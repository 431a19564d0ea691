//! What a command line asks of a run, beyond its plan, and why that can be refused.

use std::time::Duration;

use loadline_core::{
    objective::{Slo, UnknownMetric},
    record::Profile,
    units::show_duration,
};
use loadline_observe::Cluster;
use loadline_stack::generators::Placement;

use crate::Pacing;

/// Whatever is set here overrides the plan.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// Without one, a run is fixed if it has a rate, and otherwise a smoke test.
    pub profile: Option<Profile>,
    pub pacing: Pacing,
    pub slo: Option<Slo>,
    pub connections: Option<u32>,
    pub seed: u64,
    pub threads: Option<u32>,
    pub placement: Option<Placement>,
    pub cluster: Cluster,
    pub pid: Option<u32>,
    pub allow_disruptive: bool,
    pub labels: Labels,
}

/// What a report says of where its run came from.
#[derive(Debug, Clone, Default)]
pub struct Labels {
    /// Already redacted.
    pub command: String,
    pub git_revision: Option<String>,
    pub instance: Option<String>,
    pub comparable: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error(
        "the {0} profile needs a rate; add --rate N (for a soak or a spike, the safe capacity that `discover` found)"
    )]
    NoRate(&'static str),
    #[error("--rate does not apply to a discovery, which chooses its rates; use --start-rate or --max-rate")]
    RateInDiscovery,
    #[error(
        "--duration does not apply to a discovery, which ends when it has an answer; use --budget or --stage-duration"
    )]
    DurationInDiscovery,
    #[error("{0} applies only to a discovery; use `loadline discover`, or --rate for a fixed rate")]
    OnlyInDiscovery(&'static str),
    #[error("a budget of {} is too short for any answer; this discovery needs a --budget of {} or more", show_duration(*.0), show_duration(*.1))]
    ShortBudget(Duration, Duration),
    #[error(transparent)]
    Metric(#[from] UnknownMetric),
    #[error("--spike-rate needs --profile spike, and a --rate N below it")]
    SpikeRate,
    #[error("this scenario has faults; {0}")]
    Faults(&'static str),
    #[error("--duration and --stage-duration both set the length of this run; keep one")]
    TwoDurations,
    #[error("--start-rate is above --max-rate; lower the first or raise the second")]
    StartAboveCeiling,
    #[error("--rate max is a closed loop, which is judged on errors alone; {0}")]
    ClosedLoop(&'static str),
    #[error("idle sessions are counted, so {0}")]
    Idle(&'static str),
    #[error("this run cannot be divided among generators: {0}")]
    Undividable(&'static str),
}
