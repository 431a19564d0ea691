//! Objectives and stability rules, as a plan file writes them.

use loadline_config::yaml::{At, Map, Node, Short, Text, YamlError};
use loadline_core::{
    objective::Slo,
    rules::{MetricRule, RelativeLatency, Rules},
    units::parse_duration,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// Limits by name: a percentile such as `p95`, `p99.9` or `max` with a duration, and `errors` with a percentage.
/// A percentile is of latency, unless a metric stands before it, as in `first_event.p95`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SloSpec(Map<Text>);

impl SloSpec {
    /// Sets its limits in `slo`, leaving the others there as they are.
    pub fn apply(&self, slo: &mut Slo) -> Result<(), YamlError> {
        self.0.iter().try_for_each(|(key, limit)| {
            let is_known = Slo::is_key(&key.value);
            slo.set(&key.value, limit.value.as_ref()).map_err(|e| if is_known { limit.error(e) } else { key.error(e) })
        })
    }
}

/// When a stage is unstable, beside `slo`. A percentage rule is turned off by `off`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RulesSpec {
    /// How far p95 may rise above its low-load baseline, or `off`. By default a latency objective turns it off.
    relative_latency: Option<At<Short<RelativeSpec>>>,
    /// Whether the rules on errors and latency also hold each operation and step. By default they do.
    each_operation: Option<bool>,
    /// Whether a soak fails when memory would reach its limit within a day. By default it does.
    memory_growth: Option<bool>,
    /// Whether a backlog that keeps growing fails a stage. By default it does.
    backlog: Option<bool>,
    /// The share of its CPU limit that a component may use. By default 85%.
    cpu: Option<Text>,
    /// The share of its memory limit that a component may use. By default 85%.
    memory: Option<Text>,
    /// The share of CPU periods in which a component may be throttled. By default 5%.
    throttling: Option<Text>,
    /// The share of the host's memory that may be in use. By default 85%.
    host_memory: Option<Text>,
    /// Bounds on observed metrics, by name.
    metrics: Map<BoundsSpec>,
}

/// p95 may not exceed both `factor` times the baseline and the baseline plus `margin`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RelativeSpec {
    /// By default 2.
    factor: Option<At<f64>>,
    /// By default 25ms, and 5ms in a discovery whose stages have one length.
    margin: Option<Text>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BoundsSpec {
    /// The lowest value that is stable.
    min: Option<f64>,
    /// The highest value that is stable.
    max: Option<f64>,
}

impl RulesSpec {
    pub fn metric_names(&self) -> impl Iterator<Item = &At<String>> {
        self.metrics.iter().map(|(name, _)| name)
    }

    pub fn apply(&self, rules: &mut Rules) -> Result<(), YamlError> {
        if let Some(spec) = &self.relative_latency {
            rules.relative_latency = match &spec.value {
                Short::Full(relative) => Some(relative.compile()?),
                Short::Value(Node::Bool(false)) => None,
                Short::Value(Node::Text(word)) if word == "off" => None,
                Short::Value(_) => return Err(spec.error("write `off`, or a map such as {factor: 2, margin: 25ms}")),
            };
        }
        rules.each_operation = self.each_operation.unwrap_or(rules.each_operation);
        rules.memory_growth = self.memory_growth.unwrap_or(rules.memory_growth);
        rules.backlog = self.backlog.unwrap_or(rules.backlog);
        let shares = [
            (&self.cpu, &mut rules.cpu),
            (&self.memory, &mut rules.memory),
            (&self.throttling, &mut rules.throttling),
            (&self.host_memory, &mut rules.host_memory),
        ];
        for (text, rule) in shares {
            if let Some(text) = text {
                *rule = (!matches!(text.value.as_ref(), "off" | "false")).then(|| text.parse()).transpose()?;
            }
        }
        for (name, &BoundsSpec { min, max }) in self.metrics.iter() {
            if min.or(max).is_none() || min.zip(max).is_some_and(|(min, max)| min > max) {
                return Err(name.error("give a `min`, a `max`, or both in that order of size"));
            }
            rules.metrics.retain(|rule| rule.name != name.value);
            rules.metrics.push(MetricRule { name: name.value.clone(), min, max });
        }
        Ok(())
    }
}

impl RelativeSpec {
    fn compile(&self) -> Result<RelativeLatency, YamlError> {
        let mut relative = RelativeLatency::DEFAULT;
        if let Some(factor) = self.factor {
            if !(1.0..=1000.0).contains(&factor.value) {
                return Err(factor.error("the factor is a number from 1 to 1000"));
            }
            relative.factor = factor.value;
        }
        if let Some(margin) = &self.margin {
            (relative.margin, relative.is_margin_stated) = (margin.parse_with(parse_duration)?, true);
        }
        Ok(relative)
    }
}
