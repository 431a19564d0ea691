//! The rules that a stage must keep to be stable, as data, and the ways it can break them.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    objective::{Objective, Slo},
    tally::{Miss, Subject},
    units::{Ratio, millis},
};

/// Safe capacity is at most this share of the last stable achieved rate.
pub const SAFETY_FACTOR: f64 = 0.7;

pub const MEMORY_HORIZON: Duration = Duration::from_secs(24 * 3600);

/// A stage in which the generator misses more than this share of its slots says nothing about the target.
pub const MISS_LIMIT: Ratio = Ratio::percent(1.0);

/// p95 may not exceed both `factor` × the baseline and the baseline plus `margin`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RelativeLatency {
    pub factor: f64,
    #[serde(rename = "margin_ms", with = "millis")]
    pub margin: Duration,
    #[serde(skip)]
    pub is_margin_stated: bool,
}

impl RelativeLatency {
    /// A smaller margin is within the jitter of a shared machine, and gives answers that do not repeat.
    pub const DEFAULT: Self = Self { factor: 2.0, margin: Duration::from_millis(25), is_margin_stated: false };

    pub fn limit(self, baseline: Duration) -> Duration {
        baseline.mul_f64(self.factor).max(baseline + self.margin)
    }
}

/// A user's own stop rule on an observed metric.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MetricRule {
    pub name: String,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

/// `None` turns a rule off.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub errors: Ratio,
    #[serde(alias = "latency")]
    pub objectives: Vec<Objective>,
    pub relative_latency: Option<RelativeLatency>,
    /// Objectives for single operations, by name.
    pub operations: BTreeMap<String, Slo>,
    /// Objectives for single steps, by the names of their operation and their own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub steps: BTreeMap<String, BTreeMap<String, Slo>>,
    /// Whether the rules on errors and latency also hold each operation and step that has no objective of its own.
    #[serde(default)]
    pub each_operation: bool,
    pub backlog: bool,
    pub cpu: Option<Ratio>,
    pub memory: Option<Ratio>,
    pub throttling: Option<Ratio>,
    pub host_memory: Option<Ratio>,
    pub metrics: Vec<MetricRule>,
    /// Whether a soak fails when memory would reach its limit within [`MEMORY_HORIZON`].
    #[serde(default)]
    pub memory_growth: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            errors: Ratio::percent(1.0),
            objectives: Vec::new(),
            relative_latency: Some(RelativeLatency::DEFAULT),
            operations: BTreeMap::new(),
            steps: BTreeMap::new(),
            each_operation: true,
            backlog: true,
            cpu: Some(Ratio::percent(85.0)),
            memory: Some(Ratio::percent(85.0)),
            throttling: Some(Ratio::percent(5.0)),
            host_memory: Some(Ratio::percent(85.0)),
            metrics: Vec::new(),
            memory_growth: true,
        }
    }
}

impl Rules {
    /// Objectives replace earlier ones on the same metric. One on latency also replaces the relative rule: the user
    /// has said what slow means.
    pub fn with_slo(mut self, slo: &Slo) -> Self {
        self.errors = slo.errors.unwrap_or(self.errors);
        self.objectives.retain(|earlier| slo.objectives.iter().all(|new| new.metric != earlier.metric));
        self.objectives.extend(slo.objectives.iter().cloned());
        self.relative_latency = self.relative_latency.filter(|_| !slo.limits_latency());
        self
    }

    /// What the plan states for one operation or step alone.
    pub fn slo_of(&self, subject: &Subject) -> Option<&Slo> {
        match &subject.step {
            None => self.operations.get(&subject.operation),
            Some(step) => self.steps.get(&subject.operation)?.get(step),
        }
    }

    /// The objectives on the latency of all operations together.
    pub fn latency_objectives(&self) -> impl Iterator<Item = &Objective> {
        self.objectives.iter().filter(|objective| objective.metric.is_latency())
    }

    /// What the safe capacity must keep under random arrivals: the errors, the backlog and the user's own objectives.
    /// Bursts raise latency and CPU at any load, so the rules that compare those with a calm target are left out.
    pub fn for_random_arrivals(&self) -> Self {
        Self { relative_latency: None, cpu: None, throttling: None, ..self.clone() }
    }

    /// A discovery in stages of one length has long stages to go by, and judges all operations together.
    pub fn for_fixed_stages(&self) -> Self {
        let narrowed = |rule: RelativeLatency| {
            if rule.is_margin_stated { rule } else { RelativeLatency { margin: Duration::from_millis(5), ..rule } }
        };
        Self { relative_latency: self.relative_latency.map(narrowed), each_operation: false, ..self.clone() }
    }

    /// A closed loop sets its own rate and keeps the target saturated, so only its errors can be judged.
    pub fn errors_only(&self) -> Self {
        let mut rules = Self {
            objectives: Vec::new(),
            backlog: false,
            memory: None,
            host_memory: None,
            metrics: Vec::new(),
            memory_growth: false,
            ..self.for_random_arrivals()
        };
        let steps = rules.steps.values_mut().flat_map(BTreeMap::values_mut);
        rules.operations.values_mut().chain(steps).for_each(|slo| slo.objectives.clear());
        rules
    }
}

/// What gave out. Causes sort before their symptoms, and the first one present is the limiting signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Restart,
    Memory,
    Cpu,
    Throttling,
    HostMemory,
    Metric,
    Errors,
    Slo,
    Backlog,
    Latency,
    Generator,
}

impl Signal {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Restart => "restart",
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Throttling => "throttling",
            Self::HostMemory => "host_memory",
            Self::Metric => "metric",
            Self::Errors => "errors",
            Self::Slo => "slo",
            Self::Backlog => "backlog",
            Self::Latency => "latency",
            Self::Generator => "generator",
        }
    }
}

/// A broken rule.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Breach {
    pub signal: Signal,
    /// The measured figure and the limit, in words. Nothing is decided by it.
    pub detail: String,
    /// Absent for a rule on all operations together, or on a resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    /// The limit that a timing passed, whether the user stated it or it came from the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,
}

impl Breach {
    pub fn new(signal: Signal, detail: impl Into<String>) -> Self {
        Self { signal, detail: detail.into(), subject: None, objective: None }
    }
}

/// How the generator, rather than the target, limited a stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GeneratorLimit {
    /// It missed more than [`MISS_LIMIT`] of the slots, mostly for this reason.
    Missed(Miss),
    /// The stage would have passed but for its lateness.
    Lateness,
    /// Requests queued for a connection or stream while time on the wire stayed flat.
    Cap,
    /// One of several generators stopped answering.
    Lost,
    /// One of several generators got nothing through to the target, and the others did.
    CutOff,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_objective_replaces_the_relative_rule() {
        let rules = Rules::default().with_slo(&"p95=200ms, p99.9=1s,errors=0.1%".parse().unwrap());
        assert_eq!((rules.objectives.len(), rules.relative_latency, rules.errors), (2, None, Ratio::percent(0.1)));
        assert!(Rules::default().with_slo(&"errors=5%".parse().unwrap()).relative_latency.is_some());
    }

    #[test]
    fn an_objective_on_another_metric_leaves_those_on_latency() {
        let slo = |text: &str| text.parse().unwrap();
        assert!(Rules::default().with_slo(&slo("first_event.p95=1s")).relative_latency.is_some());
        assert_eq!(Rules::default().with_slo(&slo("p95=1s")).with_slo(&slo("first_event.p95=1s")).objectives.len(), 2);
    }

    #[test]
    fn relative_latency_needs_both_the_factor_and_the_margin() {
        let limit = |micros| RelativeLatency::DEFAULT.limit(Duration::from_micros(micros)).as_micros();
        assert_eq!((limit(100), limit(30_000)), (25_100, 60_000));
    }
}
