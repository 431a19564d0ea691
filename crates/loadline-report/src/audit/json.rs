//! `benchmark-results.json`, written as it is built, since a million executions take over a gigabyte.

use std::io::{self, Write};

use loadline_core::fault::FaultRecord;
use loadline_history::{
    Audit, Callback, Case, Delivery, Execution, FaultRecovery, Finding, History, Index, Judgement, LeaderPoll, Measure,
    Measurement, Strays, Summary,
};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

#[derive(Serialize)]
struct Document<'a, C, E> {
    #[serde(flatten)]
    audit: &'a Audit,
    duration_ms: f64,
    findings: &'a [Finding],
    faults: Vec<FaultEntry<'a>>,
    #[serde(rename = "rolls")]
    polls: &'a [LeaderPoll],
    strays: &'a Strays,
    cases: C,
    unknown_callbacks: Vec<&'a Callback>,
    executions: E,
}

#[derive(Serialize)]
struct FaultEntry<'a> {
    #[serde(flatten)]
    fault: &'a FaultRecord,
    #[serde(flatten)]
    recovery: &'a FaultRecovery,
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
            .zip(&audit.judgement.recoveries)
            .map(|(fault, recovery)| FaultEntry { fault, recovery })
            .collect(),
        polls: &audit.history.polls,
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

/// The audit with the judgement that was saved. The preflight's executions are not in the file.
pub(crate) fn read(text: &str) -> serde_json::Result<Audit> {
    #[derive(Deserialize)]
    struct Rest {
        findings: Vec<Finding>,
        faults: Vec<Value>,
        #[serde(rename = "rolls")]
        polls: Vec<LeaderPoll>,
        strays: Strays,
        cases: Vec<Value>,
        unknown_callbacks: Vec<Callback>,
        executions: Vec<SavedExecution>,
    }
    #[derive(Deserialize)]
    struct SavedExecution {
        #[serde(flatten)]
        execution: Execution,
        attempts: Vec<SavedAttempt>,
    }
    #[derive(Deserialize)]
    struct SavedAttempt {
        callback: Option<Callback>,
    }
    /// Each entry holds the fields of two types.
    fn each<'a, T: Deserialize<'a>>(entries: &'a [Value]) -> serde_json::Result<Vec<T>> {
        entries.iter().map(T::deserialize).collect()
    }

    let (audit, rest): (Audit, Rest) = (serde_json::from_str(text)?, serde_json::from_str(text)?);
    let mut history = History {
        cases: each(&rest.cases)?,
        callbacks: rest.unknown_callbacks,
        strays: rest.strays.clone(),
        faults: each(&rest.faults)?,
        polls: rest.polls,
        watched_until: audit.watched.map_or(audit.finished_at, |window| window.until),
        executions: Vec::new(),
    };
    for SavedExecution { execution, attempts } in rest.executions {
        history.callbacks.extend(attempts.into_iter().filter_map(|attempt| attempt.callback));
        history.executions.push(execution);
    }
    history.callbacks.sort_by_key(|callback| callback.arrived_at);
    let cases = history.executions.iter().map(|it| it.case).chain(rest.findings.iter().map(|it| it.case));
    let faults = rest.findings.iter().filter_map(|finding| finding.explained_by);
    if cases.max().is_some_and(|case| case as usize >= history.cases.len())
        || faults.max() >= Some(history.faults.len())
    {
        return Err(serde::de::Error::custom("it names a case or a fault that it does not list"));
    }
    let (summaries, recoveries) = (each(&rest.cases)?, each(&rest.faults)?);
    let judgement = Judgement { findings: rest.findings, summaries, recoveries, strays: rest.strays, draining: false };
    Ok(Audit { history, judgement, ..audit })
}
