//! A candidate against a baseline, worded for a pull request.

use loadline_core::{
    compare::{
        self, Change, ComparedMetric, Comparison, ComparisonOutcome, Difference, MetricVerdict, is_same_run, is_valid,
    },
    record::Mode,
    units::{Ratio, show_percent},
};
use serde::Serialize;

use super::{ComparedRun, OWN_RATE, Unlike, metric_name, shared_mode, show, unlike, why_invalid};
use crate::{
    answer::Answer,
    document::{Block, Cell, Document, Section, Table, Tone},
    html::bars::{Range, ranges},
    run, wording,
};

#[derive(Debug, Clone, Serialize)]
pub struct Gate {
    #[serde(flatten)]
    pub comparison: Comparison,
    /// Over the valid runs, the baseline's first.
    pub unlike: Vec<Unlike>,
    pub left_out: Vec<LeftOut>,
    /// Runs that are on both sides, and so pull the change toward none.
    pub shared_runs: usize,
    #[serde(skip)]
    title: String,
    /// The baseline's, then the candidate's.
    #[serde(skip)]
    modes: [Mode; 2],
}

#[derive(Debug, Clone, Serialize)]
pub struct LeftOut {
    pub file: String,
    pub reason: String,
}

impl Gate {
    pub fn of(baseline: &[ComparedRun], candidate: &[ComparedRun], tolerance: Ratio) -> Self {
        let [before, after] = [baseline, candidate].map(|runs| runs.iter().map(|run| run.report).collect::<Vec<_>>());
        let (valid, invalid): (Vec<ComparedRun>, Vec<ComparedRun>) =
            baseline.iter().chain(candidate).partition(|run| is_valid(run.report));
        let left_out =
            |run: &ComparedRun| LeftOut { file: run.file.display().to_string(), reason: why_invalid(run.report) };
        Self {
            comparison: compare::compare(&before, &after, tolerance),
            unlike: unlike(&valid),
            left_out: invalid.iter().map(left_out).collect(),
            title: after.first().map(|report| run::title(report)).unwrap_or_default(),
            shared_runs: after.iter().filter(|run| before.iter().any(|other| is_same_run(run, other))).count(),
            modes: [baseline, candidate].map(shared_mode),
        }
    }

    fn name(&self, metric: ComparedMetric) -> &'static str {
        metric_name(metric, self.modes[1])
    }

    pub fn document(&self) -> Document {
        let comparison = &self.comparison;
        let note = format!(
            "Sides are means over their runs. A regression is a gated change past the tolerance whose {} interval \
             excludes no change. Errors change in percentage points (pt).",
            show_percent(comparison.confidence)
        );
        let is_search = comparison.differences.iter().any(|found| found.metric == ComparedMetric::SafeCapacity);
        let note = if is_search { format!("{note} {OWN_RATE}") } else { note };
        let blocks = [self.figure(), Some(self.table()), Some(Block::Note(note))];
        Document {
            title: self.title.clone(),
            context: vec!["candidate against baseline".to_owned()],
            tone: match comparison.outcome {
                ComparisonOutcome::NoRegression => Tone::Good,
                ComparisonOutcome::Regression => Tone::Bad,
                ComparisonOutcome::Inconclusive => Tone::Doubtful,
            },
            answer: self.answer(),
            sections: Section::of("Changes", blocks.into_iter().flatten()).into_iter().collect(),
        }
    }

    fn gated(&self, finding: MetricVerdict) -> impl Iterator<Item = &Difference> {
        self.comparison.differences.iter().filter(move |found| found.gated && found.finding == finding)
    }

    /// Why there is no verdict, and what would give one.
    fn obstacle(&self) -> (String, &'static str) {
        let comparison = &self.comparison;
        let first = |finding| self.gated(finding).next().map(|found| self.name(found.metric).to_lowercase());
        if !comparison.unlike_workload.is_empty() {
            let aspects = comparison.unlike_workload.join(", ");
            (format!("the runs differ in {aspects}"), "Run both sides with the same command.")
        } else if comparison.invalid_runs > 0 {
            let runs = wording::counted(comparison.invalid_runs as u64, "invalid run");
            (runs, "Mend what made them invalid, and run them again.")
        } else if comparison.baseline_runs.min(comparison.candidate_runs) < 2 {
            let advice = "Give three or more runs a side to tell a change from noise.";
            ("a single run shows a difference, but no significance".to_owned(), advice)
        } else if let Some(metric) = first(MetricVerdict::Bounded) {
            (format!("{metric} is only a lower bound"), "Raise --max-rate or --timeout so that it can be measured.")
        } else if let Some(metric) = first(MetricVerdict::Noisy) {
            (format!("{metric} varies too much between runs"), "Add runs, lengthen them, or use a quieter machine.")
        } else {
            let metric = first(MetricVerdict::Unmeasured).unwrap_or_default();
            (format!("{metric} was not measured in every run"), "Read those runs' reports to see why.")
        }
    }

    fn answer(&self) -> Answer {
        let comparison = &self.comparison;
        let mut answer = match comparison.outcome {
            ComparisonOutcome::NoRegression => Answer::new("No regression"),
            ComparisonOutcome::Regression => {
                let worse = self.gated(MetricVerdict::Worse).filter_map(|found| {
                    Some(format!(
                        "{} {}",
                        self.name(found.metric).to_lowercase(),
                        estimate(found.metric, found.change?)
                    ))
                });
                Answer::new(&format!("Regression: {}", worse.collect::<Vec<_>>().join(", ")))
            }
            ComparisonOutcome::Inconclusive => {
                let (reason, remedy) = self.obstacle();
                let mut answer = Answer::new(&format!("Inconclusive: {reason}"));
                answer.advise(remedy);
                answer
            }
        };
        answer.row(
            "Valid runs",
            &format!("{} baseline, {} candidate", comparison.baseline_runs, comparison.candidate_runs),
        );
        answer.row("Tolerance", &comparison.tolerance.to_string());
        for run in &self.left_out {
            answer.row("Invalid, left out", &format!("{}: {}", run.file, run.reason));
        }
        if self.shared_runs > 0 {
            let runs = wording::counted(self.shared_runs as u64, "run");
            answer.row("On both sides", &format!("{runs}, which can hide a change"));
        }
        for unlike in &self.unlike {
            let known: Vec<_> = unlike.distinct().filter(|value| !value.is_empty()).collect();
            answer.row(&format!("Unlike in {}", unlike.condition.to_lowercase()), &known.join(" against "));
        }
        answer
    }

    fn table(&self) -> Block {
        let rows = self.comparison.differences.iter().map(|found| {
            let side = |reading: Option<_>, mode| reading.map(|reading| show(found.metric, reading, mode)).into();
            let interval = found.change.and_then(|change| change.interval).map(|interval| {
                format!("{} to {}", amount(found.metric, interval.low), amount(found.metric, interval.high))
            });
            vec![
                self.name(found.metric).into(),
                side(found.baseline, self.modes[0]),
                side(found.candidate, self.modes[1]),
                found.change.map(|change| estimate(found.metric, change)).into(),
                interval.into(),
                if found.gated { "yes" } else { "no" }.into(),
                self.finding(found),
            ]
        });
        let interval = format!("{} interval", show_percent(self.comparison.confidence));
        Block::Table(Table::new(
            &["Metric", "Baseline", "Candidate", "Change", &interval, "Gate", "Finding"],
            &[0, 5, 6],
            rows,
        ))
    }

    fn finding(&self, found: &Difference) -> Cell {
        let (text, tone) = match found.finding {
            _ if !self.comparison.unlike_workload.is_empty() => ("not comparable", Tone::Doubtful),
            MetricVerdict::Worse => ("worse", Tone::Bad),
            MetricVerdict::Better => ("better", Tone::Good),
            MetricVerdict::WithinTolerance => ("within tolerance", Tone::Good),
            MetricVerdict::Noisy => ("too noisy to tell", Tone::Doubtful),
            MetricVerdict::Unrepeated => ("not repeated", Tone::Doubtful),
            MetricVerdict::Bounded => ("only a bound", Tone::Doubtful),
            MetricVerdict::Unmeasured => ("not measured", Tone::Doubtful),
        };
        Cell::toned(text, if found.gated { tone } else { Tone::Plain })
    }

    fn figure(&self) -> Option<Block> {
        let relative = self.comparison.differences.iter().filter(|found| found.metric != ComparedMetric::ErrorRate);
        let drawn = relative.filter_map(|found| {
            let change = found.change?;
            let (low, high) = change.interval.map_or((change.estimate, change.estimate), |at| (at.low, at.high));
            let (name, label) = (self.name(found.metric).to_owned(), estimate(found.metric, change));
            Some(Range { name, estimate: change.estimate, low, high, label, tone: self.finding(found).tone })
        });
        let drawn: Vec<_> = drawn.collect();
        let title = format!("Change from the baseline, with ±{} shaded", self.comparison.tolerance);
        (!drawn.is_empty()).then(|| ranges(&title, self.comparison.tolerance.get(), &drawn))
    }
}

fn amount(metric: ComparedMetric, change: f64) -> String {
    if metric == ComparedMetric::ErrorRate { format!("{:+.2} pt", 100.0 * change) } else { wording::change(change) }
}

fn estimate(metric: ComparedMetric, change: Change) -> String {
    wording::bounded(amount(metric, change.estimate), change.bound)
}
