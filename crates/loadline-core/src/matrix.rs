//! The record of a CPU × RAM matrix, as saved in `matrix.json`: what to run, and what each run found.

mod grid;

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize, Serializer};

pub use self::grid::{Capacity, GridCell, HORIZONTAL_MARGIN, Need, Projection};
use crate::{
    objective::Slo,
    record::{Mode, Report, Verdict},
    rules::{SAFETY_FACTOR, Signal},
    units::{Rate, UnitError},
};

pub const SCHEMA_VERSION: &str = "loadline-matrix/v1";
/// The most runs in one matrix.
pub const MOST_TRIALS: usize = 10_000;

/// A number of CPUs or of GiB, possibly fractional.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "f64")]
pub struct Amount(f64);

impl Amount {
    const EXPECTED: &str = "a number from 0.01 to 100000, such as 2 or 0.5";

    pub const fn get(self) -> f64 {
        self.0
    }
}

impl TryFrom<f64> for Amount {
    type Error = UnitError;

    fn try_from(value: f64) -> Result<Self, UnitError> {
        (0.01..=100_000.0).contains(&value).then_some(Self(value)).ok_or_else(|| UnitError::new(value, Self::EXPECTED))
    }
}

impl FromStr for Amount {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        text.trim().parse::<f64>().map_err(|_| UnitError::new(text, Self::EXPECTED))?.try_into()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whole amounts are written as integers, which is what readers of whole-number grids expect.
impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 { serializer.serialize_u64(self.0 as u64) } else { serializer.serialize_f64(self.0) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    pub schema_version: String,
    /// The name of its directory.
    pub matrix_id: String,
    #[serde(default)]
    pub loadline_version: String,
    /// The plan's name.
    #[serde(default)]
    pub suite: String,
    /// The component whose limits vary.
    #[serde(default)]
    pub service: String,
    /// Empty where the plan has no choice of back end.
    #[serde(default)]
    pub worker_backend: String,
    pub scenarios: Vec<String>,
    pub cpus: Vec<Amount>,
    pub ram_gib: Vec<Amount>,
    /// As typed: `60s` or `auto`.
    pub stage_duration: String,
    pub refine_steps: u32,
    pub repeats: u32,
    pub seed: u64,
    #[serde(default)]
    pub conditions: Conditions,
    /// Things that a reader should know, such as a cell larger than the host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub entries: Vec<Entry>,
}

/// The flags that every cell must share for their figures to be compared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub slo: Option<Slo>,
    pub start_rate: Option<Rate>,
    pub max_rate: Option<Rate>,
    pub gateway_cpus: Option<Amount>,
    pub gateway_memory_bytes: Option<u64>,
}

/// One repeat of one cell.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MatrixTrial {
    pub scenario: String,
    pub cpus: Amount,
    pub ram_gib: Amount,
    /// Counted from 1.
    pub repeat: u32,
}

impl Matrix {
    /// Every trial, shuffled by the seed so that drift in the host is not mistaken for an effect of size.
    pub fn order(&self) -> Vec<MatrixTrial> {
        let mut trials = Vec::new();
        for (scenario, cpus, ram_gib) in self.positions() {
            let trial = |repeat| MatrixTrial { scenario: scenario.to_owned(), cpus, ram_gib, repeat };
            trials.extend((1..=self.repeats).map(trial));
        }
        fastrand::Rng::with_seed(self.seed).shuffle(&mut trials);
        trials
    }

    /// The trials still to run, in order. One that was cut short is run again; one that failed is finished.
    pub fn remaining(&self) -> Vec<MatrixTrial> {
        let mut trials = self.order();
        trials.retain(|trial| !self.entries.iter().any(|entry| entry.is_finished() && entry.trial == *trial));
        trials
    }

    /// Adds an entry, in place of an earlier one for the same trial.
    pub fn record(&mut self, entry: Entry) {
        self.entries.retain(|known| known.trial != entry.trial);
        self.entries.push(entry);
    }

    pub fn cpu_steps(&self) -> Vec<Amount> {
        ascending(&self.cpus)
    }

    pub fn ram_steps(&self) -> Vec<Amount> {
        ascending(&self.ram_gib)
    }

    /// Each cell once: by scenario, then CPUs, then RAM.
    fn positions(&self) -> Vec<(&str, Amount, Amount)> {
        let (cpu_steps, ram_steps) = (self.cpu_steps(), self.ram_steps());
        let mut positions = Vec::new();
        for (index, scenario) in self.scenarios.iter().enumerate() {
            for &cpus in cpu_steps.iter().filter(|_| !self.scenarios[..index].contains(scenario)) {
                positions.extend(ram_steps.iter().map(|&ram_gib| (scenario.as_str(), cpus, ram_gib)));
            }
        }
        positions
    }
}

fn ascending(amounts: &[Amount]) -> Vec<Amount> {
    let mut steps = amounts.to_vec();
    steps.sort_by(|a, b| a.0.total_cmp(&b.0));
    steps.dedup();
    steps
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CellStatus {
    Measured,
    LowerBound,
    /// Begun and not finished.
    Incomplete,
    /// Why it gave no figure.
    #[serde(untagged)]
    Failed(String),
}

/// A limit that was held fixed, as a number or as typed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FixedLimit {
    Number(f64),
    Text(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub trial: MatrixTrial,
    pub gateway_cpus: Option<FixedLimit>,
    pub gateway_memory: Option<FixedLimit>,
    #[serde(default)]
    pub runs: Vec<MatrixRun>,
    pub status: CellStatus,
    /// With `idle`, its rates are counts of sessions.
    #[serde(default)]
    pub mode: Mode,
    pub safe_ops_s: Option<f64>,
    pub last_stable_target: Option<f64>,
    pub first_unstable_target: Option<f64>,
    pub baseline_p95_ms: Option<f64>,
    /// The run that `safe_ops_s` rests on.
    pub representative_report: Option<String>,
    /// The varied service's highest sampled working set during discovery.
    pub peak_worker_mib: Option<f64>,
    pub discovery_saturation: Option<String>,
}

/// A discovery or a probe, with the path of its `report.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MatrixRun {
    pub profile: String,
    pub report: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Entry {
    pub fn begun(trial: MatrixTrial) -> Self {
        Self {
            trial,
            gateway_cpus: None,
            gateway_memory: None,
            runs: Vec::new(),
            status: CellStatus::Incomplete,
            mode: Mode::Open,
            safe_ops_s: None,
            last_stable_target: None,
            first_unstable_target: None,
            baseline_p95_ms: None,
            representative_report: None,
            peak_worker_mib: None,
            discovery_saturation: None,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.status != CellStatus::Incomplete
    }

    /// Takes in the trial's discovery, saved at `path`. An interrupted one leaves the entry incomplete.
    pub fn record_discovery(&mut self, report: &Report, path: &str, service: &str) {
        let readings = report.samples.iter().filter_map(|sample| sample.components.get(service)?.working_set_bytes);
        self.peak_worker_mib = readings.max().map(|bytes| bytes as f64 / f64::from(1 << 20));
        self.mode = report.mode;
        self.discovery_saturation.clone_from(&report.saturation_reason);
        self.status = match report.verdict {
            Verdict::Interrupted => CellStatus::Incomplete,
            Verdict::Invalid => CellStatus::Failed(format!("invalid: {}", report.invalid_reasons.join("; "))),
            Verdict::Failed => CellStatus::Failed("no rate was stable".to_owned()),
            Verdict::Passed if !report.sizing => CellStatus::Failed("not a sizing scenario".to_owned()),
            Verdict::Passed if report.lower_bound => CellStatus::LowerBound,
            Verdict::Passed => CellStatus::Measured,
        };
        let error = if let CellStatus::Failed(reason) = &self.status { Some(reason.clone()) } else { None };
        let profile = report.profile.name().to_owned();
        self.runs.push(MatrixRun { profile, report: Some(path.to_owned()), error, ..MatrixRun::default() });
        if matches!(self.status, CellStatus::Measured | CellStatus::LowerBound) {
            self.safe_ops_s = Some(report.safe_capacity);
            self.last_stable_target = report.stable().and_then(|stage| stage.target_rate).map(Rate::get);
            self.first_unstable_target = report.first_unstable_rate.map(Rate::get);
            self.baseline_p95_ms = report.baseline_p95_ms;
            self.representative_report = Some(path.to_owned());
        }
    }

    /// The middle of the bracket, until `refine_steps` probes have run.
    pub fn next_probe(&self, refine_steps: u32) -> Option<Rate> {
        let probes = self.runs.iter().filter(|run| run.target_rate.is_some()).count();
        let middle = f64::midpoint(self.last_stable_target?, self.first_unstable_target?);
        (self.status == CellStatus::Measured && probes < refine_steps as usize).then(|| Rate::clamped(middle))
    }

    /// Takes in a fixed-rate probe at `rate`. It has no low-load stage of its own, so its p95 is held to the
    /// discovery's baseline. An interrupted one leaves the entry incomplete.
    pub fn record_probe(&mut self, rate: Rate, report: &Report, path: &str) {
        if report.verdict == Verdict::Interrupted {
            self.status = CellStatus::Incomplete;
            return;
        }
        let duration = |millis: Option<f64>| Duration::try_from_secs_f64(millis? / 1e3).ok();
        let limit = report.rules.relative_latency.zip(duration(self.baseline_p95_ms));
        let slow = limit.zip(duration(report.latency.p95_ms)).is_some_and(|((rule, base), p95)| p95 > rule.limit(base));
        let reason = if report.verdict != Verdict::Passed {
            let stated = report.invalid_reasons.first().or(report.saturation_reason.as_ref());
            Some(stated.map_or("unstable", String::as_str))
        } else if report.throughput < 0.9 * rate.get() {
            Some("achieved under 90% of the offered rate")
        } else {
            slow.then_some("p95 latency too far above the discovery's baseline")
        };
        // One that the generator or an observer spoiled moves neither edge, and the next probe repeats it.
        let is_spoiled = report.verdict == Verdict::Invalid && report.limiting_signal != Some(Signal::Restart);
        if reason.is_some() && !is_spoiled {
            self.first_unstable_target = Some(rate.get());
        } else if reason.is_none() {
            self.last_stable_target = Some(rate.get());
            let safe = Some(SAFETY_FACTOR * report.throughput);
            if safe > self.safe_ops_s {
                (self.safe_ops_s, self.representative_report) = (safe, Some(path.to_owned()));
            }
        }
        self.runs.push(MatrixRun {
            profile: report.profile.name().to_owned(),
            report: Some(path.to_owned()),
            error: None,
            target_rate: Some(rate.get()),
            stable: Some(reason.is_none()),
            reason: reason.map(str::to_owned),
        });
    }
}

#[cfg(test)]
mod tests;
