//! What the user asks of a run, beyond its plan.

use std::{str::FromStr, time::Duration};

use loadline_core::{
    objective::UnknownMetric,
    record::Profile,
    schedule::Arrivals,
    units::{Rate, UnitError, show_duration},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pace {
    Rate(Rate),
    /// A closed loop.
    Max,
}

impl FromStr for Pace {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text == "max" { Ok(Self::Max) } else { text.parse().map(Self::Rate) }
    }
}

/// Whatever is set here overrides the plan.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub profile: Profile,
    pub pace: Option<Pace>,
    pub duration: Option<Duration>,
    pub start_rate: Option<Rate>,
    pub max_rate: Option<Rate>,
    /// `Some(None)` asks for adaptive stages although the plan fixes their length.
    pub stage_duration: Option<Option<Duration>>,
    pub spike_rate: Option<Rate>,
    pub warmup: Option<Duration>,
    pub budget: Option<Duration>,
    pub arrivals: Option<Arrivals>,
    pub seed: u64,
    pub threads: Option<u32>,
    /// Without it, the load comes from this process.
    pub remote: Option<crate::Remote>,
    /// Where a plan's pods are.
    pub cluster: loadline_observe::Cluster,
    /// The target's process, when it should not be looked for.
    pub pid: Option<u32>,
    pub instance_label: Option<String>,
    pub comparable: bool,
    pub allow_disruptive: bool,
    pub git_revision: Option<String>,
    /// The right to the plan's Compose project, for a caller that already holds it.
    pub claim: Option<loadline_stack::Claim>,
    /// Already redacted.
    pub command: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionsError {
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
