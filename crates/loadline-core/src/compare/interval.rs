//! Welch's confidence interval for the difference between two means.

use serde::Serialize;
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

/// A gate asks only whether things got worse, so each end of this interval is a test at 5%.
pub const CONFIDENCE: f64 = 0.90;

/// The mean of one side's runs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mean {
    pub value: f64,
    /// Of the mean itself, not of the runs.
    variance: f64,
    runs: f64,
}

impl Mean {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values: Vec<f64> = values.collect();
        let runs = values.len() as f64;
        Self { value: values.iter().mean(), variance: values.iter().variance() / runs, runs }
    }

    /// A share of so many outcomes is no surer than counting allows, however well the runs happen to agree.
    pub fn as_share_of(self, outcomes: u64) -> Self {
        Self { variance: self.variance.max(self.value * (1.0 - self.value) / outcomes as f64), ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Of `to` less `from`. `None` unless both have at least two runs.
    pub(super) fn between(from: Mean, to: Mean) -> Option<Self> {
        if from.runs < 2.0 || to.runs < 2.0 {
            return None;
        }
        let (gap, variance) = (to.value - from.value, from.variance + to.variance);
        if variance <= 0.0 {
            return Some(Self { low: gap, high: gap });
        }
        // The Welch–Satterthwaite equation.
        let freedom = [from, to].map(|mean| (mean.variance / variance).powi(2) / (mean.runs - 1.0));
        let t = StudentsT::new(0.0, 1.0, 1.0 / (freedom[0] + freedom[1])).ok()?.inverse_cdf(0.5 + CONFIDENCE / 2.0);
        Some(Self { low: gap - t * variance.sqrt(), high: gap + t * variance.sqrt() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_matches_the_t_table() {
        // Equal spreads over three runs a side give 4 degrees of freedom, where t is 2.132.
        let [from, to] = [[1.0, 2.0, 3.0], [11.0, 12.0, 13.0]].map(|values| Mean::of(values.into_iter()));
        let Interval { low, high } = Interval::between(from, to).unwrap();
        let margin = 2.132 * (2.0f64 / 3.0).sqrt();
        assert!((low - (10.0 - margin)).abs() < 1e-3 && (high - (10.0 + margin)).abs() < 1e-3, "{low} to {high}");
    }
}
