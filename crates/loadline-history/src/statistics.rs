//! Exact statistics of a set of timings.

use loadline_core::units::Percentile;
use serde::{Deserialize, Serialize};

/// In milliseconds. Percentiles are nearest-rank.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    pub count: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    pub median: f64,
    /// Of the sample, so one value has none.
    pub standard_deviation: Option<f64>,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub warnings: Vec<String>,
}

impl Distribution {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_unstable_by(f64::total_cmp);
        let (min, max, count) = (*values.first()?, *values.last()?, values.len());
        let mean = values.iter().sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let at = |percentile: Percentile| values[percentile.rank(count as u64) as usize - 1];
        let tails = [Percentile::P90, Percentile::P95, Percentile::P99].into_iter();
        let warning = |tail: Percentile| format!("{tail} has fewer than {} samples", tail.samples_needed());
        Some(Self {
            count: count as u64,
            min,
            max,
            mean,
            median: values[(count - 1) / 2].midpoint(values[count / 2]),
            standard_deviation: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            p50: at(Percentile::P50),
            p90: at(Percentile::P90),
            p95: at(Percentile::P95),
            p99: at(Percentile::P99),
            warnings: tails.filter(|tail| (count as u64) < tail.samples_needed()).map(warning).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(count: u32) -> Distribution {
        Distribution::of((1..=count).rev().map(f64::from).collect()).unwrap()
    }

    #[test]
    fn percentiles_are_nearest_rank_and_the_median_is_not() {
        let ten = first(10);
        assert_eq!([ten.min, ten.max, ten.mean, ten.median], [1.0, 10.0, 5.5, 5.5]);
        assert_eq!([ten.p50, ten.p90, ten.p95, ten.p99], [5.0, 9.0, 10.0, 10.0]);
        assert!((ten.standard_deviation.unwrap() - 3.027_650_354).abs() < 1e-9);
        assert_eq!((first(1).standard_deviation, Distribution::of(Vec::new())), (None, None));
    }

    #[test]
    fn each_tail_warns_below_its_own_count() {
        assert_eq!([9, 10, 19, 20, 99, 100].map(|count| first(count).warnings.len()), [3, 2, 2, 1, 1, 0]);
    }
}
