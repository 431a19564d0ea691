//! Runs compared with each other: side by side, or as a candidate against a baseline.

mod gate;
mod side_by_side;

use std::path::Path;

use loadline_core::{
    compare::{ComparedMetric, RunValue},
    record::{Mode, Report},
    units::{show_bytes, show_millis, show_percent},
};
use serde::Serialize;

pub use self::{gate::Gate, side_by_side::SideBySide};
use crate::{
    run,
    wording::{self, at_least},
};

const OWN_RATE: &str = "A discovery's latency and errors are those at its own last stable rate.";

/// A saved run, and the file that it came from.
#[derive(Debug, Clone, Copy)]
pub struct ComparedRun<'a> {
    pub file: &'a Path,
    pub report: &'a Report,
}

/// A condition that was not the same for every run.
#[derive(Debug, Clone, Serialize)]
pub struct Unlike {
    pub condition: &'static str,
    /// Each run's value, in order; empty where it was not recorded.
    pub values: Vec<String>,
}

impl Unlike {
    /// Each value once, in order.
    fn distinct(&self) -> impl Iterator<Item = &str> {
        let firsts = self.values.iter().enumerate().filter(|(at, value)| !self.values[..*at].contains(value));
        firsts.map(|(_, value)| value.as_str())
    }
}

fn unlike(runs: &[ComparedRun]) -> Vec<Unlike> {
    let conditions = |run: &ComparedRun| {
        let report = run.report;
        let runner = if report.loadline_version.is_empty() { "another runner" } else { "Loadline" };
        let mut conditions = vec![
            ("Plan", report.suite.clone()),
            ("Scenario", report.scenario.clone()),
            ("Profile", report.profile.name().to_owned()),
            ("Mode", wording::name_of(report.mode)),
            ("Measured by", format!("{runner} {}", report.loadline_version).trim_end().to_owned()),
        ];
        conditions.extend(run::conditions(report));
        conditions
    };
    let table: Vec<_> = runs.iter().map(conditions).collect();
    let names = table.first().into_iter().flatten().map(|(name, _)| *name).enumerate();
    let differing = names.filter_map(|(index, condition)| {
        let values: Vec<_> = table.iter().map(|conditions| conditions[index].1.clone()).collect();
        let mut known = values.iter().filter(|value| !value.is_empty());
        let first = known.next()?;
        known.any(|value| value != first).then(|| Unlike { condition, values: values.clone() })
    });
    differing.collect()
}

/// The mode whose words fit all the runs: sessions only if every one held sessions.
fn shared_mode(runs: &[ComparedRun]) -> Mode {
    if runs.iter().all(|run| run.report.mode == Mode::Idle) { Mode::Idle } else { Mode::Open }
}

fn metric_name(metric: ComparedMetric, mode: Mode) -> &'static str {
    match metric {
        ComparedMetric::SafeCapacity => "Safe capacity",
        ComparedMetric::Throughput => wording::throughput_name(mode),
        ComparedMetric::P50Ms => "p50",
        ComparedMetric::P95Ms => "p95",
        ComparedMetric::P99Ms => "p99",
        ComparedMetric::ErrorRate => "Errors",
        ComparedMetric::CpuSecondsPerOperation if mode == Mode::Idle => "CPU per session, each second",
        ComparedMetric::MemoryBytesPerOperation if mode == Mode::Idle => "Memory per session",
        ComparedMetric::CpuSecondsPerOperation => "CPU per operation",
        ComparedMetric::MemoryBytesPerOperation => "Memory per operation/s",
    }
}

fn show(metric: ComparedMetric, reading: RunValue, mode: Mode) -> String {
    let show = match metric {
        ComparedMetric::SafeCapacity | ComparedMetric::Throughput => wording::rates_in(mode),
        ComparedMetric::P50Ms | ComparedMetric::P95Ms | ComparedMetric::P99Ms => show_millis,
        ComparedMetric::ErrorRate => show_percent,
        ComparedMetric::CpuSecondsPerOperation => wording::seconds,
        ComparedMetric::MemoryBytesPerOperation => show_bytes,
    };
    at_least(show(reading.value), reading.at_least)
}

fn why_invalid(report: &Report) -> String {
    if report.invalid_reasons.is_empty() { "it did not finish".to_owned() } else { report.invalid_reasons.join("; ") }
}
