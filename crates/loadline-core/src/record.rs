//! The record of a capacity run, as saved in `report.json`. Every other view is rendered from it.
//!
//! It holds no queries, URL paths, bodies or secrets: operations appear by name.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::{As, DefaultOnError, Same};

use crate::{
    drift::Drift,
    failure::Class,
    fault::FaultRecord,
    resources::{Incident, StageUsage, Usage},
    rules::{Breach, GeneratorLimit, Rules, Signal},
    schedule::Arrivals,
    tally::{self, OperationTally, Requests, Subject, Tally, Timing},
    units::{Percentile, Rate, millis, to_millis},
};

pub const SCHEMA_VERSION: &str = "loadline-report/v1";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    #[default]
    Smoke,
    Fixed,
    Discover,
    Soak,
    Spike,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Smoke => "smoke",
            Self::Fixed => "fixed",
            Self::Discover => "discover",
            Self::Soak => "soak",
            Self::Spike => "spike",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Open,
    Closed,
    /// Every rate in the record is a count of sessions held open.
    Idle,
}

/// What a rate counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Requests,
    Flows,
    Calls,
    Streams,
    Messages,
    Sessions,
}

impl Unit {
    /// One of them.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Requests => "request",
            Self::Flows => "flow",
            Self::Calls => "call",
            Self::Streams => "stream",
            Self::Messages => "message",
            Self::Sessions => "session",
        }
    }
}

/// Where the true limit lies, noise included.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LimitRange {
    pub low: f64,
    /// `null` when the limit was not reached.
    pub high: Option<f64>,
}

/// The safe capacity in other terms.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct AtSafeCapacity {
    pub requests_per_second: f64,
    /// Operations under way at once, their pauses included.
    pub concurrent_users: f64,
}

/// How a run ended. The binary turns this into its exit code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    /// The target missed a gate, or no rate was stable.
    Failed,
    /// Also the state of a report saved while its run was going on.
    #[default]
    Invalid,
    Interrupted,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema_version: String,
    pub loadline_version: String,
    /// The start in Unix nanoseconds.
    pub run_id: String,
    /// The plan's name.
    pub suite: String,
    pub scenario: String,
    pub mode: Mode,
    pub profile: Profile,
    pub comparable: bool,
    pub instance_label: String,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git_revision: Option<String>,
    /// Of the machine that ran the controller.
    pub detected_cpus: u32,
    pub detected_memory_bytes: u64,

    pub verdict: Verdict,
    /// False for a diagnostic scenario or a closed loop, whose `safe_capacity` is 0.
    pub sizing: bool,
    /// Absent in older reports. See [`Report::unit`].
    #[serde(default)]
    pub unit: Option<Unit>,
    /// 70% of `last_stable_rate`, or less if random arrivals need that; 0 when the run is invalid or not for sizing.
    pub safe_capacity: f64,
    #[serde(default)]
    pub at_safe_capacity: Option<AtSafeCapacity>,
    #[serde(default)]
    pub limit_range: Option<LimitRange>,
    /// The rate achieved in the stage that the result rests on; 0 when no stage was stable.
    pub last_stable_rate: f64,
    /// The rate offered at the failing edge.
    pub first_unstable_rate: Option<Rate>,
    /// The target's limit was not reached, so the result is only "at least".
    pub lower_bound: bool,
    pub limiting_signal: Option<Signal>,
    /// The operation that broke first, or its step as `OPERATION/STEP`.
    #[serde(default)]
    pub limiting_operation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saturation_reason: Option<String>,
    #[serde(default)]
    pub invalid_reasons: Vec<String>,
    /// Things that a reader should know and that void nothing.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Made from another report under a new objective, with no new load.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judged_again: bool,
    /// Indexes into `phases`: the stage that the result rests on, and the one at the failing edge.
    #[serde(rename = "stable_phase")]
    pub stable_stage: Option<usize>,
    #[serde(rename = "unstable_phase")]
    pub unstable_stage: Option<usize>,
    /// The stage in which the safe capacity held under random arrivals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "proof_phase")]
    pub proof_stage: Option<usize>,

    /// Over all measured stages.
    pub requests: Requests,
    /// Failures by class over all measured stages, with a `total` when there are any.
    pub errors: BTreeMap<Class, u64>,
    /// These three cover [`Report::headline_stages`].
    pub throughput: f64,
    pub latency: Latency,
    #[serde(default)]
    pub latency_histogram: Vec<Bucket>,
    /// For each target component, at the stable stage.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resource_per_successful_operation: BTreeMap<String, Cost>,
    /// What changed over a soak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<FaultRecord>,
    /// How the target came back from a spike, or from its last fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// Components that were built-in stand-ins rather than the real thing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stand_ins: Vec<String>,
    pub generators: Vec<GeneratorRecord>,
    #[serde(default)]
    pub incidents: Vec<Incident>,

    pub settings: Settings,
    pub rules: Rules,
    /// The low-load p95 that the relative latency rule compared with.
    pub baseline_p95_ms: Option<f64>,
    #[serde(rename = "phases")]
    pub stages: Vec<StageRecord>,
    pub samples: Vec<Sample>,
}

impl Report {
    pub fn unit(&self) -> Unit {
        let has_flows = || self.stages.iter().flat_map(|stage| &stage.operations).any(|it| !it.steps.is_empty());
        self.unit.unwrap_or_else(|| match self.mode {
            Mode::Idle => Unit::Sessions,
            _ if has_flows() => Unit::Flows,
            _ if self.settings.servers.contains_key("mcp") => Unit::Calls,
            _ => Unit::Requests,
        })
    }

    pub fn proof(&self) -> Option<&StageRecord> {
        self.stages.get(self.proof_stage?)
    }

    pub fn stable(&self) -> Option<&StageRecord> {
        self.stages.get(self.stable_stage?)
    }

    pub fn unstable(&self) -> Option<&StageRecord> {
        self.stages.get(self.unstable_stage?)
    }

    pub fn measured_stages(&self) -> impl Iterator<Item = &StageRecord> {
        self.stages.iter().filter(|stage| stage.kind.is_measured())
    }

    /// The stages that the headline figures describe. A search overloads its target on purpose, so only its
    /// stable stage speaks for it; blending in the others would give a latency that no user would see.
    pub fn headline_stages(&self) -> Vec<&StageRecord> {
        match self.stable().or(self.unstable()) {
            Some(stage) if matches!(self.profile, Profile::Discover | Profile::Spike) => vec![stage],
            _ => self.measured_stages().collect(),
        }
    }

    /// Each operation's tally over [`Report::headline_stages`].
    pub fn headline_operations(&self) -> Vec<OperationTally> {
        let mut operations = Vec::new();
        for stage in self.headline_stages() {
            tally::merge_operations(&mut operations, &stage.operations);
        }
        operations
    }
}

/// Percentiles are `null` when nothing was timed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    pub count: u64,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    /// Percentiles that fall among timeouts, so that their true value is higher.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub at_least: Vec<String>,
    /// Percentiles that rest on too few samples to differ from the slowest one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub too_few_samples: Vec<String>,
}

impl Latency {
    pub fn of(tally: &Tally) -> Self {
        let count = tally.latency.count();
        let found = [Percentile::P50, Percentile::P95, Percentile::P99, Percentile::MAX]
            .map(|percentile| tally.latency_at(percentile).map(|quantile| (percentile, quantile)));
        let [p50_ms, p95_ms, p99_ms, max_ms] = found.map(|found| found.map(|(_, quantile)| to_millis(quantile.value)));
        let known = || found.iter().flatten();
        Self {
            count,
            p50_ms,
            p95_ms,
            p99_ms,
            max_ms,
            at_least: known().filter(|(_, quantile)| quantile.at_least).map(|(p, _)| p.to_string()).collect(),
            too_few_samples: known().filter(|(p, _)| count < p.samples_needed()).map(|(p, _)| p.to_string()).collect(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub upper_bound_ms: f64,
    pub count: u64,
}

/// What one successful operation costs a component.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub cpu_seconds: Option<f64>,
    /// The peak working set divided by the achieved rate: bytes per operation per second.
    pub working_set_bytes: Option<f64>,
}

/// One generator process, over the measured stages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GeneratorRecord {
    pub name: String,
    pub threads: u32,
    pub requests: Requests,
    /// Of its own requests. A generator that is far from the target stands out here.
    #[serde(default)]
    pub latency_p95_ms: Option<f64>,
    pub lateness_p50_ms: Option<f64>,
    pub lateness_p99_ms: Option<f64>,
    pub lateness_max_ms: Option<f64>,
    pub descriptor_limit: Option<u64>,
    pub cpu_seconds: Option<f64>,
    /// Whether it ran on the target's machine; absent if that could not be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub co_located: Option<bool>,
    /// The most that its start of a stage can have been out by. Absent for the controller's own threads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_uncertainty_ms: Option<f64>,
}

impl GeneratorRecord {
    /// With the figures of its `tally`.
    pub fn counting(self, tally: &Tally) -> Self {
        let lateness = |percentile| tally.timing_at(Timing::Lateness, percentile).map(to_millis);
        Self {
            requests: tally.requests,
            latency_p95_ms: tally.latency.percentile(Percentile::P95).map(to_millis),
            lateness_p50_ms: lateness(Percentile::P50),
            lateness_p99_ms: lateness(Percentile::P99),
            lateness_max_ms: lateness(Percentile::MAX),
            ..self
        }
    }
}

/// One of several generators, which spoiled a stage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub name: String,
    /// Its own, in that stage.
    pub requests: Requests,
}

/// How a server was spoken to, in its protocol's own terms.
pub type Facts = BTreeMap<String, String>;

/// Takes the keys that no other field of [`Settings`] has. One of another shape is a later release's, and is ignored.
fn known_servers<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Vec<Facts>>, D::Error> {
    let keys: BTreeMap<String, Option<Vec<Facts>>> = As::<BTreeMap<Same, DefaultOnError>>::deserialize(deserializer)?;
    Ok(keys.into_iter().filter_map(|(key, servers)| Some((key, servers?))).collect())
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationParams {
    pub operation: String,
    /// The stage of a sweep that these are for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    pub values: BTreeMap<String, String>,
}

/// The time that one operation spends in think time, or listening to a stream for as long as the plan says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses {
    /// Over the mix.
    pub mean_seconds: f64,
    pub longest_seconds: f64,
}

/// How the run was configured, redacted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The command that reproduces the run, with paths, queries, bodies and credentials hidden.
    pub command: String,
    /// Host and port of each target, and unless the plan hides URLs its scheme.
    pub origins: Vec<String>,
    /// The addresses that connections were made to.
    pub addresses: Vec<String>,
    pub protocols: Vec<String>,
    /// Each server that was met, under its protocol's key, such as `mcp`.
    #[serde(flatten, deserialize_with = "known_servers")]
    pub servers: BTreeMap<String, Vec<Facts>>,
    /// Whether any generator ran on the target's machine.
    pub co_located: bool,
    /// Operations' weights in the mix.
    pub mix: BTreeMap<String, u32>,
    /// For each operation, and in a sweep each stage, the parameters that the plan has reports record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub params: Vec<OperationParams>,
    pub arrivals: Arrivals,
    pub seed: u64,
    /// Over all generators.
    pub threads: u32,
    pub connections: Option<u32>,
    #[serde(rename = "timeout_ms", with = "millis")]
    pub timeout: Duration,
    #[serde(rename = "interval_ms", with = "millis")]
    pub interval: Duration,
    pub rate: Option<Rate>,
    pub start_rate: Option<Rate>,
    pub max_rate: Option<Rate>,
    /// `null` when the search chose each stage's length.
    pub stage_duration_ms: Option<f64>,
    /// The time that a discovery was allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_seconds: Option<f64>,
    pub pauses: Pauses,
    /// What ran the services: `process`, `compose`, or nothing of ours.
    pub stack: Option<String>,
    /// What watched each component, such as `process` or `docker`.
    pub observers: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StageKind {
    Warmup,
    /// A fixed stage, or one of a search's climb.
    #[default]
    Stage,
    /// Between a stable and an unstable rate.
    Refine,
    /// An overload, and then the usual rate until the target has recovered.
    Spike,
    /// Proves the target healthy again after an overload.
    Recovery,
    /// A long stage, on which a search's result may rest.
    Confirm,
    /// The safe capacity, under random arrivals.
    Proof,
    Cooldown,
}

impl StageKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warmup => "warmup",
            Self::Stage => "stage",
            Self::Refine => "refine",
            Self::Spike => "spike",
            Self::Recovery => "recovery",
            Self::Confirm => "confirm",
            Self::Proof => "proof",
            Self::Cooldown => "cooldown",
        }
    }

    pub fn is_measured(self) -> bool {
        !matches!(self, Self::Warmup | Self::Cooldown)
    }
}

/// One stage. A request belongs to the stage that scheduled it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageRecord {
    pub name: String,
    pub kind: StageKind,
    /// `null` in a closed loop or a cool-down.
    pub target_rate: Option<Rate>,
    pub started_at: Timestamp,
    /// When its last request had ended.
    pub ended_at: Timestamp,
    pub planned_seconds: f64,
    /// How long slots were scheduled: less than planned if the stage was left early.
    pub window_seconds: f64,
    /// Successes divided by the window.
    pub achieved_rate: f64,
    pub stable: bool,
    /// Why it was not stable, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Every rule that it broke, causes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub breaches: Vec<Breach>,
    /// The operation or step that was most to blame for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limiting_operation: Option<Subject>,
    /// The most requests that a search let be at the target at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generator_limit: Option<GeneratorLimit>,
    /// The generators that `generator_limit` is about, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub culprits: Vec<Culprit>,
    pub requests: Requests,
    pub latency: Latency,
    pub components: BTreeMap<String, StageUsage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    pub operations: Vec<OperationTally>,
}

/// How a target under steady load came back from a spike or a fault.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    /// Whether it broke a rule at all.
    pub was_upset: bool,
    /// Until it last broke one; `null` if it never kept them for long again.
    pub seconds: Option<f64>,
    pub watched_seconds: f64,
}

impl StageRecord {
    /// Whether it shows how the target does at its rate, as a search's single requests and random arrivals do not.
    pub fn tries_its_rate(&self) -> bool {
        self.kind.is_measured() && !matches!(self.kind, StageKind::Recovery | StageKind::Proof)
    }

    /// The busiest target's share of its cores, or of one core for its busiest thread.
    pub fn target_utilization(&self) -> Option<f64> {
        self.components.values().filter_map(StageUsage::target_utilization).reduce(f64::max)
    }

    pub fn total(&self) -> Tally {
        tally::total(&self.operations)
    }
}

/// One interval of a measured stage: what ended in it, not what accumulated up to it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// The end of the interval.
    pub at: Timestamp,
    pub seconds: f64,
    /// The stage's name, and its position among the report's stages.
    pub stage: String,
    #[serde(rename = "phase")]
    pub position: usize,
    pub target_rate: Option<Rate>,
    pub achieved_rate: f64,
    pub active_requests: u64,
    pub latency: Latency,
    pub errors: u64,
    pub missed_requests: u64,
    /// Boxed, because a map has room for eleven however few it holds, and a soak keeps many samples.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<String, Box<Usage>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
    /// Absent while every observer is well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observer_health: Option<String>,
}
