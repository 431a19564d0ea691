//! The rules that a stage must keep to be stable, as data, and the ways it can break them.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    tally::Miss,
    units::{Percentile, Ratio, UnitError, millis, parse_positive_duration, show_duration},
};

/// Safe capacity is this share of the last stable achieved rate.
pub const SAFETY_FACTOR: f64 = 0.7;

/// A stage in which the generator misses more than this share of its slots says nothing about the target.
pub const MISS_LIMIT: Ratio = Ratio::percent(1.0);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LatencyLimit {
    pub percentile: Percentile,
    #[serde(rename = "limit_ms", with = "millis")]
    pub limit: Duration,
}

/// A service-level objective, typed as `p95=200ms,errors=1%`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Slo {
    pub latency: Vec<LatencyLimit>,
    pub errors: Option<Ratio>,
}

impl Slo {
    /// Sets `errors` or a percentile, replacing an earlier limit on the same thing.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), UnitError> {
        if key == "errors" {
            self.errors = Some(value.parse()?);
            return Ok(());
        }
        let percentile =
            key.parse().map_err(|_| UnitError::new(key, "`errors` or a percentile, such as p95, p99.9 or max"))?;
        self.latency.retain(|limit| limit.percentile != percentile);
        self.latency.push(LatencyLimit { percentile, limit: parse_positive_duration(value)? });
        Ok(())
    }
}

impl FromStr for Slo {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let mut slo = Self::default();
        for term in text.split(',') {
            let (key, value) = term
                .split_once('=')
                .ok_or_else(|| UnitError::new(term, "a NAME=LIMIT pair, as in p95=200ms,errors=1%"))?;
            slo.set(key.trim(), value)?;
        }
        Ok(slo)
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let latency = self.latency.iter().map(|limit| format!("{} ≤ {}", limit.percentile, show_duration(limit.limit)));
        let terms: Vec<_> = latency.chain(self.errors.map(|errors| format!("errors ≤ {errors}"))).collect();
        f.write_str(&terms.join(", "))
    }
}

/// p95 may not exceed both `factor` × the baseline and the baseline plus `margin`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RelativeLatency {
    pub factor: f64,
    #[serde(rename = "margin_ms", with = "millis")]
    pub margin: Duration,
}

impl RelativeLatency {
    pub const DEFAULT: Self = Self { factor: 2.0, margin: Duration::from_millis(5) };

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
    pub latency: Vec<LatencyLimit>,
    pub relative_latency: Option<RelativeLatency>,
    /// Objectives for single operations, by name.
    pub operations: BTreeMap<String, Slo>,
    pub backlog: bool,
    pub cpu: Option<Ratio>,
    pub memory: Option<Ratio>,
    pub throttling: Option<Ratio>,
    pub host_memory: Option<Ratio>,
    pub metrics: Vec<MetricRule>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            errors: Ratio::percent(1.0),
            latency: Vec::new(),
            relative_latency: Some(RelativeLatency::DEFAULT),
            operations: BTreeMap::new(),
            backlog: true,
            cpu: Some(Ratio::percent(85.0)),
            memory: Some(Ratio::percent(85.0)),
            throttling: Some(Ratio::percent(5.0)),
            host_memory: Some(Ratio::percent(85.0)),
            metrics: Vec::new(),
        }
    }
}

impl Rules {
    /// A latency objective replaces earlier ones and the relative rule: the user has said what slow means.
    pub fn with_slo(mut self, slo: &Slo) -> Self {
        self.errors = slo.errors.unwrap_or(self.errors);
        if !slo.latency.is_empty() {
            self.latency.clone_from(&slo.latency);
            self.relative_latency = None;
        }
        self
    }

    /// A closed loop sets its own rate and keeps the target saturated, so only its errors can be judged.
    pub fn errors_only(&self) -> Self {
        let errors_of = |slo: &Slo| Slo { latency: Vec::new(), errors: slo.errors };
        Self {
            errors: self.errors,
            latency: Vec::new(),
            relative_latency: None,
            operations: self.operations.iter().map(|(name, slo)| (name.clone(), errors_of(slo))).collect(),
            backlog: false,
            cpu: None,
            memory: None,
            throttling: None,
            host_memory: None,
            metrics: Vec::new(),
        }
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

/// A broken rule, with the measured figure and the limit in words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Breach {
    pub signal: Signal,
    pub detail: String,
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
        assert_eq!((rules.latency.len(), rules.relative_latency, rules.errors), (2, None, Ratio::percent(0.1)));
        assert!(Rules::default().with_slo(&"errors=5%".parse().unwrap()).relative_latency.is_some());
    }

    #[test]
    fn a_bad_objective_names_the_part_at_fault() {
        for (text, part) in [("p95=200", "`200`"), ("p95<1s", "`p95<1s`"), ("mean=1s", "`mean`"), ("errors=1", "`1`")] {
            assert!(text.parse::<Slo>().unwrap_err().to_string().starts_with(part), "{text}");
        }
    }

    #[test]
    fn relative_latency_needs_both_the_factor_and_the_margin() {
        let limit = |micros| RelativeLatency::DEFAULT.limit(Duration::from_micros(micros)).as_micros();
        assert_eq!((limit(100), limit(20_000)), (5_100, 40_000));
    }
}
