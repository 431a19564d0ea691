//! Any runs in one table, with what makes them unlike.

use std::collections::BTreeSet;

use loadline_core::{
    compare::{ComparedMetric, RunValue, is_valid, unlike_workload},
    record::{Mode, Report, Verdict},
    rules::Signal,
};
use serde::Serialize;

use super::{ComparedRun, OWN_RATE, Unlike, metric_name, shared_mode, show, unlike, why_invalid};
use crate::{
    answer::Answer,
    document::{Block, Cell, Document, Section, Table, Tone},
    html::bars::{Bar, bars},
    wording,
};

#[derive(Debug, Clone, Serialize)]
pub struct SideBySide {
    /// Discoveries by safe capacity, highest first; then other runs as given; invalid runs last.
    pub runs: Vec<Row>,
    pub unlike: Vec<Unlike>,
    #[serde(skip)]
    same_workload: bool,
    #[serde(skip)]
    mode: Mode,
}

#[derive(Debug, Clone, Serialize)]
pub struct Row {
    /// A letter, in the order that the runs were given.
    pub name: String,
    pub file: String,
    pub scenario: String,
    pub instance_label: String,
    pub profile: &'static str,
    /// With `idle`, its rates are counts of sessions.
    pub mode: Mode,
    pub comparable: bool,
    pub verdict: Verdict,
    /// Why the run is invalid, if it is.
    pub invalid: Option<String>,
    pub limiting_signal: Option<Signal>,
    pub safe_capacity: Option<RunValue>,
    pub readings: Vec<MetricOfRun>,
    #[serde(skip)]
    notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct MetricOfRun {
    pub metric: ComparedMetric,
    #[serde(flatten)]
    pub reading: RunValue,
}

impl Row {
    fn of(index: usize, ComparedRun { file, report }: ComparedRun) -> Self {
        let read = |metric: ComparedMetric| Some(MetricOfRun { metric, reading: metric.read(report)? });
        Self {
            name: ('A'..='Z').nth(index).map_or_else(|| (index + 1).to_string(), String::from),
            file: file.display().to_string(),
            scenario: report.scenario.clone(),
            instance_label: report.instance_label.clone(),
            profile: report.profile.name(),
            mode: report.mode,
            comparable: report.comparable,
            verdict: report.verdict,
            invalid: (!is_valid(report)).then(|| why_invalid(report)),
            limiting_signal: report.limiting_signal,
            safe_capacity: ComparedMetric::SafeCapacity.read(report).filter(|reading| reading.value > 0.0),
            readings: ComparedMetric::ALL
                .into_iter()
                .filter(|metric| *metric != ComparedMetric::SafeCapacity)
                .filter_map(read)
                .collect(),
            notes: report.notes.clone(),
        }
    }

    fn read(&self, metric: ComparedMetric) -> Option<RunValue> {
        let listed = self.readings.iter().find(|listed| listed.metric == metric).map(|listed| listed.reading);
        if metric == ComparedMetric::SafeCapacity { self.safe_capacity } else { listed }
    }

    fn cell(&self, metric: ComparedMetric) -> Cell {
        self.read(metric).map(|reading| show(metric, reading, self.mode)).into()
    }

    fn label(&self) -> String {
        let label = if self.instance_label.is_empty() { &self.scenario } else { &self.instance_label };
        format!("{} ({label})", self.name)
    }

    fn result(&self) -> Cell {
        match (&self.invalid, self.verdict, self.limiting_signal) {
            (Some(_), ..) => Cell::toned("invalid", Tone::Doubtful),
            (_, Verdict::Failed, _) => Cell::toned("failed", Tone::Bad),
            (_, _, Some(signal)) => format!("limited by {}", wording::signal(signal)).into(),
            _ if self.safe_capacity.is_some_and(|safe| safe.at_least) => "limit not reached".into(),
            _ => "passed".into(),
        }
    }
}

impl SideBySide {
    pub fn of(runs: &[ComparedRun]) -> Self {
        let mut rows: Vec<_> = runs.iter().enumerate().map(|(index, run)| (Row::of(index, *run), *run)).collect();
        let rank =
            |row: &Row| row.safe_capacity.map_or(if row.invalid.is_some() { -1.0 } else { 0.0 }, |safe| safe.value);
        rows.sort_by(|a, b| rank(&b.0).total_cmp(&rank(&a.0)));
        let (rows, runs): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let valid: Vec<&Report> = runs.iter().map(|run| run.report).filter(|report| is_valid(report)).collect();
        Self {
            runs: rows,
            unlike: unlike(&runs),
            same_workload: unlike_workload(&valid).is_empty(),
            mode: shared_mode(&runs),
        }
    }

    pub fn document(&self) -> Document {
        let drawn = [ComparedMetric::SafeCapacity, ComparedMetric::Throughput, ComparedMetric::P95Ms];
        let figures = drawn.into_iter().filter_map(|metric| self.figure(metric));
        let files = self.runs.iter().map(|row| (row.name.clone(), row.file.clone())).collect();
        let sections = [
            Section::of("Runs", [self.results()]),
            Section::of("Figures", figures.chain([self.figures()])),
            Section::of("What makes them unlike", [self.unlike_table()]),
            Section::of("Files", [Block::Facts(files)]),
        ];
        Document {
            title: "Comparison".to_owned(),
            context: vec![wording::counted(self.runs.len() as u64, "run")],
            tone: Tone::Plain,
            answer: self.answer(),
            sections: sections.into_iter().flatten().collect(),
        }
    }

    fn answer(&self) -> Answer {
        let ranked: Vec<_> = self.runs.iter().filter_map(|row| Some((row, row.safe_capacity?))).collect();
        let mut answer = Answer::new(&match ranked.as_slice() {
            // A lower bound further down the list could be the highest of all.
            [(top, safe), rest @ ..]
                if self.same_workload
                    && !rest.is_empty()
                    && rest.iter().all(|(_, other)| !other.at_least && other.value < safe.value) =>
            {
                format!(
                    "{} has the highest safe capacity: {}",
                    top.label(),
                    show(ComparedMetric::SafeCapacity, *safe, top.mode)
                )
            }
            _ => format!("{} side by side", wording::counted(self.runs.len() as u64, "run")),
        });
        for row in &self.runs {
            if let Some(reason) = &row.invalid {
                answer.row("Invalid, not ranked", &format!("{}: {reason}", row.label()));
            }
        }
        if !self.unlike.is_empty() {
            let conditions: Vec<_> = self.unlike.iter().map(|unlike| unlike.condition.to_lowercase()).collect();
            answer.row("Unlike in", &conditions.join(", "));
        }
        if !self.same_workload {
            answer.advise("The runs had different workloads, so their figures do not rank the targets.");
        }
        if ranked.iter().any(|(_, safe)| safe.at_least) {
            answer.advise("≥ is a lower bound: the limit was not reached, and may lie above any other run's.");
        }
        if ranked.len() > 1 {
            answer.advise(OWN_RATE);
        }
        for note in self.runs.iter().flat_map(|row| &row.notes).collect::<BTreeSet<_>>() {
            let having: Vec<_> =
                self.runs.iter().filter(|row| row.notes.contains(note)).map(|row| &*row.name).collect();
            answer.advise(&format!("{}: {note}", having.join(", ")));
        }
        answer.advise("No significance is claimed. For a verdict, repeat the runs and use --baseline and --candidate.");
        answer
    }

    fn results(&self) -> Block {
        let rows = self.runs.iter().map(|row| {
            let mut cells = Vec::from([&*row.name, &row.scenario, &row.instance_label, row.profile].map(Cell::from));
            cells.extend([
                row.cell(ComparedMetric::SafeCapacity),
                if row.comparable { "yes" } else { "no" }.into(),
                row.result(),
            ]);
            cells
        });
        let names = ["Run", "Scenario", "Instance", "Profile", "Safe capacity", "Comparable", "Result"];
        Block::Table(Table::new(&names, &[0, 1, 2, 3, 5, 6], rows))
    }

    fn figures(&self) -> Block {
        let is_known =
            |metric: &ComparedMetric| self.runs.iter().flat_map(|row| &row.readings).any(|at| at.metric == *metric);
        let metrics: Vec<_> = ComparedMetric::ALL.into_iter().filter(is_known).collect();
        let names: Vec<_> =
            std::iter::once("Run").chain(metrics.iter().map(|metric| metric_name(*metric, self.mode))).collect();
        let rows = self.runs.iter().filter(|row| !row.readings.is_empty()).map(|row| {
            std::iter::once(row.name.as_str().into()).chain(metrics.iter().map(|metric| row.cell(*metric))).collect()
        });
        Block::Table(Table::new(&names, &[0], rows))
    }

    fn figure(&self, metric: ComparedMetric) -> Option<Block> {
        let bar = |row: &Row| {
            let reading = row.read(metric)?;
            let (value, label) = (Some(reading.value), show(metric, reading, row.mode));
            let colour = usize::from(!metric.higher_is_better());
            Some(Bar { name: row.label(), value, label, colour, open_ended: reading.at_least })
        };
        let drawn: Vec<_> = self.runs.iter().filter_map(bar).collect();
        // Sessions and rates have no common scale.
        let is_mixed = self.mode != Mode::Idle && self.runs.iter().any(|row| row.mode == Mode::Idle);
        let has_scale = !is_mixed || metric == ComparedMetric::P95Ms;
        (drawn.len() > 1 && has_scale).then(|| bars(metric_name(metric, self.mode), &drawn))
    }

    /// A row for each distinct value, so that the table stays narrow however many runs there are.
    fn unlike_table(&self) -> Block {
        let mut rows = Vec::new();
        for unlike @ Unlike { condition, values } in &self.unlike {
            for (index, value) in unlike.distinct().enumerate() {
                let having = self.runs.iter().zip(values).filter(|(_, other)| *other == value);
                let having: Vec<_> = having.map(|(row, _)| row.name.as_str()).collect();
                let value = if value.is_empty() { "not recorded" } else { value };
                rows.push(vec![
                    if index == 0 { *condition } else { "" }.into(),
                    having.join(", ").into(),
                    value.into(),
                ]);
            }
        }
        Block::Table(Table::new(&["Condition", "Runs", "Value"], &[0, 1, 2], rows))
    }
}
