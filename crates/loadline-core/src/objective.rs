//! What a user asks of a target, written `[METRIC.]STATISTIC=LIMIT`.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    tally::{Quantile, Tally, Timing},
    units::{Percentile, Ratio, UnitError, millis, parse_positive_duration, show_duration},
};

/// Latency or a [`Timing`], by name. Any name parses, so that it can be refused with a list of those that a plan has.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Metric(Cow<'static, str>);

impl Metric {
    pub const LATENCY: Self = Self(Cow::Borrowed("latency"));

    pub fn is_latency(&self) -> bool {
        *self == Self::LATENCY
    }

    /// `None` if `tally` has no sample of it.
    pub fn quantile(&self, tally: &Tally, statistic: Percentile) -> Option<Quantile> {
        if self.is_latency() {
            return tally.latency_at(statistic);
        }
        Some(Quantile { value: self.histogram(tally)?.percentile(statistic)?, at_least: false })
    }

    pub fn histogram<'a>(&self, tally: &'a Tally) -> Option<&'a crate::histogram::Histogram> {
        let timing = || tally.timings.iter().find(|(timing, _)| timing.name() == self.0).map(|(_, found)| found);
        self.is_latency().then_some(&tally.latency).or_else(timing).filter(|histogram| !histogram.is_empty())
    }
}

impl Default for Metric {
    fn default() -> Self {
        Self::LATENCY
    }
}

impl From<Timing> for Metric {
    fn from(timing: Timing) -> Self {
        Self(timing.name().into())
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    #[serde(default)]
    pub metric: Metric,
    #[serde(alias = "percentile")]
    pub statistic: Percentile,
    #[serde(rename = "limit_ms", with = "millis")]
    pub limit: Duration,
}

impl Objective {
    pub fn latency(statistic: Percentile, limit: Duration) -> Self {
        Self { metric: Metric::LATENCY, statistic, limit }
    }

    /// As it is typed, such as `p95` or `first_event.p95`.
    pub fn key(&self) -> String {
        if self.metric.is_latency() {
            self.statistic.to_string()
        } else {
            format!("{}.{}", self.metric, self.statistic)
        }
    }

    /// Whether whatever keeps this keeps `other` too.
    pub fn implies(&self, other: &Self) -> bool {
        self.metric == other.metric && self.statistic >= other.statistic && self.limit <= other.limit
    }

    /// Refuses an objective that nothing could be measured for.
    pub fn check_metric(&self, produced: &[Metric]) -> Result<(), UnknownMetric> {
        let names = || produced.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        produced
            .contains(&self.metric)
            .then_some(())
            .ok_or_else(|| UnknownMetric { key: self.key(), produced: names() })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the objective `{key}` is on a metric that these operations do not produce; use one of: {produced}")]
pub struct UnknownMetric {
    key: String,
    produced: String,
}

/// Service-level objectives, typed as `p95=200ms,errors=1%,first_event.p95=1s`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Slo {
    #[serde(alias = "latency")]
    pub objectives: Vec<Objective>,
    pub errors: Option<Ratio>,
}

impl Slo {
    /// Sets `errors` or an objective, replacing an earlier limit on the same thing.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), UnitError> {
        if key == "errors" {
            self.errors = Some(value.parse()?);
            return Ok(());
        }
        let (metric, statistic) = parse_key(key)?;
        self.objectives.retain(|known| known.metric != metric || known.statistic != statistic);
        self.objectives.push(Objective { metric, statistic, limit: parse_positive_duration(value)? });
        Ok(())
    }

    pub fn is_key(key: &str) -> bool {
        key == "errors" || parse_key(key).is_ok()
    }

    pub fn limits_latency(&self) -> bool {
        self.objectives.iter().any(|objective| objective.metric.is_latency())
    }
}

fn parse_key(key: &str) -> Result<(Metric, Percentile), UnitError> {
    // A percentile may have a point of its own, as in p99.9.
    let of_latency = key.parse().ok().map(|statistic| (Metric::LATENCY, statistic));
    let of_metric = || {
        let (name, statistic) = key.split_once('.').filter(|(name, _)| !name.is_empty())?;
        Some((Metric(name.to_owned().into()), statistic.parse().ok()?))
    };
    of_latency
        .or_else(of_metric)
        .ok_or_else(|| UnitError::new(key, "`errors` or a percentile, such as p95, p99.9, max or first_event.p95"))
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
        let timed = self.objectives.iter().map(|it| format!("{} ≤ {}", it.key(), show_duration(it.limit)));
        let terms: Vec<_> = timed.chain(self.errors.map(|errors| format!("errors ≤ {errors}"))).collect();
        f.write_str(&terms.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_a_percentile_with_or_without_a_metric() {
        let slo: Slo = "p99.9=1s, first_event.p99.9=2s,latency.p99.9=3s,event_gap.max=4s".parse().unwrap();
        assert_eq!(slo.to_string(), "first_event.p99.9 ≤ 2 s, p99.9 ≤ 3 s, event_gap.max ≤ 4 s");
    }

    #[test]
    fn a_bad_objective_names_the_part_at_fault() {
        let cases =
            [("p95=200", "200"), ("p95<1s", "p95<1s"), ("mean=1s", "mean"), ("errors=1", "1"), (".p95=1s", ".p95")];
        for (text, part) in cases {
            assert!(text.parse::<Slo>().unwrap_err().to_string().starts_with(&format!("`{part}`")), "{text}");
        }
    }

    #[test]
    fn an_objective_saved_without_a_metric_is_on_latency() {
        let saved = r#"{"latency": [{"percentile": 95.0, "limit_ms": 200.0}], "errors": null}"#;
        assert_eq!(serde_json::from_str::<Slo>(saved).unwrap(), "p95=200ms".parse().unwrap());
    }
}
