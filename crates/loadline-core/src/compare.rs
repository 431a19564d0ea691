//! Whether a candidate's runs are worse than a baseline's, beyond noise and beyond a tolerance.

mod interval;

use serde::Serialize;

use self::interval::Mean;
pub use self::interval::{CONFIDENCE, Interval};
use crate::{
    record::{Mode, Profile, Report, Verdict},
    rules::Rules,
    tally,
    units::Ratio,
};

pub const DEFAULT_TOLERANCE: Ratio = Ratio::percent(10.0);

/// A pass needs an interval that rules out a change this much past the tolerance. Without it, runs noisy enough to
/// hide anything would always pass.
const DOUBT: f64 = 0.10;

/// Error rates start from nothing, so their tolerance has a floor and their doubt is absolute.
const ERROR_FLOOR: f64 = 0.001;
const ERROR_DOUBT: f64 = 0.01;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ComparedMetric {
    SafeCapacity,
    Throughput,
    P50Ms,
    P95Ms,
    P99Ms,
    ErrorRate,
    CpuSecondsPerOperation,
    MemoryBytesPerOperation,
}

/// A figure, which is only "at least" if a ceiling or a timeout cut it short.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct RunValue {
    pub value: f64,
    pub at_least: bool,
}

pub fn is_valid(report: &Report) -> bool {
    matches!(report.verdict, Verdict::Passed | Verdict::Failed) && report.invalid_reasons.is_empty()
}

/// Whether both record one measurement, as a copy does, or a verdict under another objective.
pub fn is_same_run(a: &Report, b: &Report) -> bool {
    !a.run_id.is_empty() && a.run_id == b.run_id
}

/// Unexpected failures and outcomes. A report with no tallies has only its totals.
fn failures(report: &Report) -> (u64, u64) {
    let total = tally::total(&report.headline_operations());
    match total.requests.outcomes() {
        0 => (report.requests.failed, report.requests.outcomes()),
        outcomes => (total.unexpected_failures(), outcomes),
    }
}

impl ComparedMetric {
    pub const ALL: [Self; 8] = [
        Self::SafeCapacity,
        Self::Throughput,
        Self::P50Ms,
        Self::P95Ms,
        Self::P99Ms,
        Self::ErrorRate,
        Self::CpuSecondsPerOperation,
        Self::MemoryBytesPerOperation,
    ];

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::SafeCapacity | Self::Throughput)
    }

    /// `None` where the run did not measure it. An invalid run measures nothing.
    pub fn read(self, report: &Report) -> Option<RunValue> {
        let exact = |value| RunValue { value, at_least: false };
        let percentile = |name: &str, value: Option<f64>| {
            Some(RunValue { value: value?, at_least: report.latency.at_least.iter().any(|listed| listed == name) })
        };
        let costs = report.resource_per_successful_operation.values();
        let is_search = report.profile == Profile::Discover;
        let reading = match self {
            Self::SafeCapacity => (is_search && report.sizing)
                .then_some(RunValue { value: report.safe_capacity, at_least: report.lower_bound }),
            Self::Throughput => (!is_search).then(|| exact(report.throughput)),
            Self::P50Ms => percentile("p50", report.latency.p50_ms),
            Self::P95Ms => percentile("p95", report.latency.p95_ms),
            Self::P99Ms => percentile("p99", report.latency.p99_ms),
            Self::ErrorRate => {
                let (failed, outcomes) = failures(report);
                Ratio::of(failed, outcomes).map(|share| exact(share.get()))
            }
            Self::CpuSecondsPerOperation => costs.filter_map(|cost| cost.cpu_seconds).reduce(|a, b| a + b).map(exact),
            Self::MemoryBytesPerOperation => {
                costs.filter_map(|cost| cost.working_set_bytes).reduce(|a, b| a + b).map(exact)
            }
        };
        reading.filter(|_| is_valid(report))
    }

    fn gates(self, report: &Report) -> bool {
        match (report.profile, report.mode) {
            (Profile::Discover, _) => self == Self::SafeCapacity,
            (_, Mode::Closed) => matches!(self, Self::Throughput | Self::ErrorRate),
            _ => matches!(self, Self::P95Ms | Self::ErrorRate),
        }
    }
}

/// What a change's figure says of the true change, when a side is only "at least".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Exact,
    AtLeast,
    AtMost,
}

impl Bound {
    /// `None` when both sides are lower bounds, which leaves the change unknown.
    pub fn between(baseline_at_least: bool, candidate_at_least: bool) -> Option<Self> {
        match (baseline_at_least, candidate_at_least) {
            (false, false) => Some(Self::Exact),
            (false, true) => Some(Self::AtLeast),
            (true, false) => Some(Self::AtMost),
            (true, true) => None,
        }
    }
}

/// A share of the baseline; for the error rate, a plain difference.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Change {
    pub estimate: f64,
    pub bound: Bound,
    /// Needs two runs a side.
    pub interval: Option<Interval>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricVerdict {
    /// Past the tolerance, with an interval that excludes no change.
    Worse,
    Better,
    WithinTolerance,
    /// The runs disagree too much to tell.
    Noisy,
    /// A side has a single run, so nothing is known of the noise.
    Unrepeated,
    /// A lower bound hides the answer.
    Bounded,
    Unmeasured,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    pub metric: ComparedMetric,
    /// Whether it decides the outcome.
    pub gated: bool,
    /// Means over each side's valid runs, if all of them measured it.
    pub baseline: Option<RunValue>,
    pub candidate: Option<RunValue>,
    pub change: Option<Change>,
    /// How much worse it may be, in the change's own terms.
    pub tolerance: f64,
    pub finding: MetricVerdict,
}

impl Difference {
    fn of(metric: ComparedMetric, gated: bool, sides: [&[&Report]; 2], tolerance: Ratio) -> Self {
        let readings = sides.map(|runs| {
            runs.iter().map(|run| metric.read(run)).collect::<Option<Vec<_>>>().filter(|readings| !readings.is_empty())
        });
        let values = readings.each_ref().map(|side| side.iter().flatten().map(|read| read.value).collect::<Vec<_>>());
        // Noise in a rate or a time is proportional to it, so these are compared as logarithms. 0 has none.
        let logarithmic = metric != ComparedMetric::ErrorRate && values.iter().flatten().all(|value| *value > 0.0);
        let means = [0, 1].map(|side| {
            let mean = Mean::of(values[side].iter().map(|&value| if logarithmic { value.ln() } else { value }));
            match metric {
                ComparedMetric::ErrorRate => mean.as_share_of(sides[side].iter().map(|run| failures(run).1).sum()),
                _ => mean,
            }
        });
        let [baseline, candidate] = [0, 1].map(|side| {
            let at_least = readings[side].as_ref()?.iter().any(|reading| reading.at_least);
            Some(RunValue { value: if logarithmic { means[side].value.exp() } else { means[side].value }, at_least })
        });
        let mut difference = Self {
            metric,
            gated,
            baseline,
            candidate,
            change: None,
            tolerance: tolerance.get(),
            finding: MetricVerdict::Unmeasured,
        };
        let Some((baseline, candidate)) = baseline.zip(candidate) else { return difference };
        if metric == ComparedMetric::ErrorRate {
            difference.tolerance = (tolerance.get() * baseline.value).max(ERROR_FLOOR);
        } else if baseline.value == 0.0 {
            return difference;
        }
        let scale = |gap: f64| match metric {
            ComparedMetric::ErrorRate => gap,
            _ if logarithmic => gap.exp_m1(),
            _ => gap / baseline.value,
        };
        difference.change = Bound::between(baseline.at_least, candidate.at_least).map(|bound| Change {
            estimate: scale(means[1].value - means[0].value),
            bound,
            interval: Interval::between(means[0], means[1])
                .map(|gap| Interval { low: scale(gap.low), high: scale(gap.high) }),
        });
        difference.finding = difference.change.map_or(MetricVerdict::Bounded, |change| difference.judge(change));
        difference
    }

    fn judge(&self, change: Change) -> MetricVerdict {
        let Some(Interval { low, high }) = change.interval else { return MetricVerdict::Unrepeated };
        let (loss, least_loss, most_loss, may_be_worse) = match self.metric.higher_is_better() {
            true => (-change.estimate, -high, -low, change.bound == Bound::AtMost),
            false => (change.estimate, low, high, change.bound == Bound::AtLeast),
        };
        let may_be_better = change.bound != Bound::Exact && !may_be_worse;
        let doubt = if self.metric == ComparedMetric::ErrorRate { ERROR_DOUBT } else { DOUBT };
        if loss > self.tolerance && least_loss > 0.0 {
            if may_be_better { MetricVerdict::Bounded } else { MetricVerdict::Worse }
        } else if may_be_worse {
            MetricVerdict::Bounded
        } else if loss < -self.tolerance && most_loss < 0.0 {
            MetricVerdict::Better
        } else if loss <= self.tolerance && most_loss <= self.tolerance + doubt {
            MetricVerdict::WithinTolerance
        } else {
            MetricVerdict::Noisy
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ComparisonOutcome {
    NoRegression,
    Regression,
    Inconclusive,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Comparison {
    pub outcome: ComparisonOutcome,
    pub tolerance: Ratio,
    pub confidence: f64,
    /// Valid runs on each side.
    pub baseline_runs: usize,
    pub candidate_runs: usize,
    /// They are left out, and forbid a pass: a candidate that crashes in some runs must not pass on the others.
    pub invalid_runs: usize,
    /// Parts of the workload that differ between runs. Any makes the comparison inconclusive.
    pub unlike_workload: Vec<&'static str>,
    pub differences: Vec<Difference>,
}

pub fn compare(baseline: &[&Report], candidate: &[&Report], tolerance: Ratio) -> Comparison {
    let valid = [baseline, candidate].map(|runs| runs.iter().copied().filter(|run| is_valid(run)).collect::<Vec<_>>());
    let all = valid.concat();
    let mut differences = Vec::from(ComparedMetric::ALL.map(|metric| {
        let gated = all.first().is_some_and(|run| metric.gates(run));
        Difference::of(metric, gated, [&valid[0], &valid[1]], tolerance)
    }));
    differences.retain(|difference| difference.gated || difference.baseline.or(difference.candidate).is_some());

    let findings: Vec<_> = differences.iter().filter(|found| found.gated).map(|found| found.finding).collect();
    let clear = |finding: &MetricVerdict| matches!(finding, MetricVerdict::Better | MetricVerdict::WithinTolerance);
    let unlike_workload = unlike_workload(&all);
    let invalid_runs = baseline.len() + candidate.len() - all.len();
    let outcome = if !unlike_workload.is_empty() {
        ComparisonOutcome::Inconclusive
    } else if findings.contains(&MetricVerdict::Worse) {
        ComparisonOutcome::Regression
    } else if invalid_runs == 0 && !findings.is_empty() && findings.iter().all(clear) {
        ComparisonOutcome::NoRegression
    } else {
        ComparisonOutcome::Inconclusive
    };
    let [baseline_runs, candidate_runs] = valid.map(|runs| runs.len());
    Comparison {
        outcome,
        tolerance,
        confidence: CONFIDENCE,
        baseline_runs,
        candidate_runs,
        invalid_runs,
        unlike_workload,
        differences,
    }
}

/// The ways in which runs were asked different questions, so that a change says nothing of the target.
pub fn unlike_workload(runs: &[&Report]) -> Vec<&'static str> {
    type Same = fn(&Report, &Report) -> bool;
    let aspects: [(&str, Same); 7] = [
        ("scenario", |a, b| a.scenario == b.scenario),
        ("profile", |a, b| a.profile == b.profile),
        ("mode", |a, b| a.mode == b.mode),
        ("rate", |a, b| a.settings.rate == b.settings.rate),
        ("mix", |a, b| a.settings.mix.is_empty() || b.settings.mix.is_empty() || a.settings.mix == b.settings.mix),
        ("arrivals", |a, b| a.settings.arrivals == b.settings.arrivals),
        // Rules define a capacity, but do not change what a fixed run measures. A run turns the host's rule off
        // by itself when the host starts out full.
        ("rules", |a, b| {
            let [first, second] = [a, b].map(|run| Rules { host_memory: None, ..run.rules.clone() });
            a.profile != Profile::Discover || b.profile != Profile::Discover || first == second
        }),
    ];
    let differs = |same: Same| runs.iter().any(|a| runs.iter().any(|b| !same(a, b)));
    aspects.into_iter().filter(|(_, same)| differs(*same)).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests;
