//! `benchmark-results.json`, written as it is built, since a million executions take over a gigabyte.

use std::io::{self, Write};

use loadline_core::delivery::{
    Aftermath, Audit, Callback, Case, Delivery, Execution, Fault, Finding, Index, Measure, Measurement, Roll, Strays,
    Summary,
};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
struct Document<'a, C, E> {
    #[serde(flatten)]
    audit: &'a Audit,
    duration_ms: f64,
    findings: &'a [Finding],
    faults: Vec<FaultEntry<'a>>,
    rolls: &'a [Roll],
    strays: &'a Strays,
    cases: C,
    unknown_callbacks: Vec<&'a Callback>,
    executions: E,
}

#[derive(Serialize)]
struct FaultEntry<'a> {
    #[serde(flatten)]
    fault: &'a Fault,
    #[serde(flatten)]
    aftermath: &'a Aftermath,
}

#[derive(Serialize)]
struct CaseEntry<'a> {
    #[serde(flatten)]
    case: &'a Case,
    #[serde(flatten)]
    summary: &'a Summary,
}

#[derive(Serialize)]
struct ExecutionEntry<'a> {
    scenario: &'a str,
    job_id: Option<&'a str>,
    target_url: &'a str,
    trigger_type: &'static str,
    #[serde(flatten)]
    execution: &'a Execution,
    #[serde(serialize_with = "as_map")]
    measurements: [(Measure, Measurement); 6],
    attempts: Vec<AttemptEntry<'a>>,
}

#[derive(Serialize)]
struct AttemptEntry<'a> {
    attempt: usize,
    duplicate: bool,
    callback: Option<&'a Callback>,
    #[serde(serialize_with = "as_map")]
    measurements: [(Measure, Measurement); 4],
}

fn as_map<S: Serializer>(measurements: &[(Measure, Measurement)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(measurements.iter().copied())
}

/// Serializes the items that its function yields, without holding them.
struct Each<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Each<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

fn entry<'a>(audit: &Audit, delivery: Delivery<'a>) -> ExecutionEntry<'a> {
    let attempts = delivery.attempts();
    let entries = attempts.iter().map(|attempt| AttemptEntry {
        attempt: attempt.number,
        duplicate: attempt.duplicate,
        callback: attempt.callback,
        measurements: attempt.measurements(&attempts, &audit.history, &audit.promises),
    });
    ExecutionEntry {
        scenario: &delivery.case.scenario,
        job_id: delivery.case.job_id.as_deref(),
        target_url: &delivery.case.target_url,
        trigger_type: delivery.execution.trigger_type(),
        execution: delivery.execution,
        measurements: delivery.measurements(),
        attempts: entries.collect(),
    }
}

pub(super) fn write(audit: &Audit, index: &Index, out: &mut impl Write) -> io::Result<()> {
    /// Beyond this, indentation would double a file that no one reads by eye.
    const MOST_INDENTED: usize = 1000;
    let document = Document {
        audit,
        duration_ms: audit.finished_at.millis_since(audit.started_at),
        findings: audit.findings(),
        faults: audit
            .history
            .faults
            .iter()
            .zip(&audit.judgement.aftermaths)
            .map(|(fault, aftermath)| FaultEntry { fault, aftermath })
            .collect(),
        rolls: &audit.history.rolls,
        strays: &audit.judgement.strays,
        cases: Each(|| audit.cases().map(|(case, summary)| CaseEntry { case, summary })),
        unknown_callbacks: index.unknown().flatten().copied().collect(),
        executions: Each(|| index.samples().map(|delivery| entry(audit, delivery))),
    };
    match audit.history.executions.len() {
        ..=MOST_INDENTED => serde_json::to_writer_pretty(&mut *out, &document)?,
        _ => serde_json::to_writer(&mut *out, &document)?,
    }
    writeln!(out)
}
