//! The record of an audit, and each scenario's verdict.

use std::{collections::BTreeMap, time::Duration};

use loadline_core::{
    moment::Moment,
    units::{millis, show_count},
};
use serde::{Deserialize, Serialize};

use crate::{Counts, Distribution, Finding, History, Judgement, Promises, Severity, Summary, show_tally};

pub const SCHEMA_VERSION: &str = "1.0";
/// The scenario name of the executions that prove that a callback can arrive.
pub const PREFLIGHT: &str = "preflight";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Audit {
    pub schema_version: String,
    pub run_id: String,
    pub sender: String,
    /// What was audited in the sender's place, if anything was.
    pub stand_in: Option<String>,
    pub command: String,
    pub started_at: Moment,
    pub finished_at: Moment,
    pub interrupted: bool,
    /// Why the audit could not run, or could not clean up.
    pub errors: Vec<String>,
    /// How a level of `load` fell short of --min-load-throughput.
    pub missed_gate: Option<String>,
    pub environment: BTreeMap<String, String>,
    pub configuration: BTreeMap<String, String>,
    pub promises: Promises,
    pub watched: Option<Window>,
    pub scenarios: Vec<ScenarioRecord>,
    pub observations: Observations,
    pub limitations: Vec<String>,
    #[serde(skip)]
    pub history: History,
    #[serde(skip)]
    pub judgement: Judgement,
}

/// When the receiver listened, and for how long at the end it did nothing else.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Window {
    pub from: Moment,
    pub until: Moment,
    #[serde(rename = "quiet_ms", with = "millis")]
    pub quiet: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScenarioRecord {
    pub name: String,
    pub status: ScenarioStatus,
    pub reason: Option<String>,
    /// What passing means.
    pub expected: String,
    pub started_at: Option<Moment>,
    pub finished_at: Option<Moment>,
}

/// In rising order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScenarioStatus {
    Passed,
    Skipped,
    Inconclusive,
    Failed,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Observations {
    /// Every request but triggers and status look-ups, which the executions hold.
    pub api: Vec<ApiCall>,
    pub status_requests: u64,
    pub metrics: Vec<Scrape>,
    pub database: Vec<Gauge>,
    /// What was done to the managed stack.
    pub process_control: Vec<super::Happening>,
    /// The record of the `capacity` search.
    pub capacity: Option<loadline_core::record::Report>,
    /// CPU time that the receiver's thread used.
    pub receiver_cpu_seconds: Option<f64>,
    /// How long the checker took.
    pub judging_seconds: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ApiCall {
    pub scenario: String,
    pub operation: String,
    pub started_at: Moment,
    pub latency_ms: f64,
    pub status_code: Option<u16>,
    pub error: Option<String>,
}

/// One instance's metrics, before the first scenario or after the named one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scrape {
    pub after: Option<String>,
    pub instance: String,
    pub at: Moment,
    pub values: BTreeMap<String, f64>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gauge {
    pub scenario: String,
    pub name: String,
    pub at: Moment,
    pub value: Option<f64>,
    pub error: Option<String>,
}

pub const INTERRUPTED: &str = "the audit was interrupted before its quiet period ended";

impl ScenarioRecord {
    /// Lowers the status to `status` if that is worse, and adds the reason.
    pub fn mark(&mut self, status: ScenarioStatus, reason: impl Into<String>) {
        let reason = reason.into();
        self.reason = Some(match self.reason.take() {
            Some(earlier) if earlier.contains(&reason) => earlier,
            Some(earlier) if status > self.status => format!("{reason}; {earlier}"),
            Some(earlier) => format!("{earlier}; {reason}"),
            None => reason,
        });
        self.status = self.status.max(status);
    }
}

impl Observations {
    /// The successful calls of each operation, in order of first use.
    pub fn api_latency(&self, wanted: impl Fn(&ApiCall) -> bool) -> Vec<(&str, Distribution)> {
        let mut groups: Vec<(&str, Vec<f64>)> = Vec::new();
        for call in self.api.iter().filter(|call| call.error.is_none() && wanted(call)) {
            match groups.iter_mut().find(|(name, _)| *name == call.operation) {
                Some((_, values)) => values.push(call.latency_ms),
                None => groups.push((&call.operation, vec![call.latency_ms])),
            }
        }
        groups.into_iter().filter_map(|(name, values)| Some((name, Distribution::of(values)?))).collect()
    }
}

impl Audit {
    /// Takes in the judgement of the history, and holds each scenario to it.
    pub fn conclude(&mut self, judgement: Judgement) {
        self.judgement = judgement;
        if self.findings().iter().any(|finding| finding.scenario == PREFLIGHT) {
            self.scenarios.push(ScenarioRecord {
                name: PREFLIGHT.to_owned(),
                status: ScenarioStatus::Passed,
                reason: None,
                expected: "the executions that test the receiver's address are delivered like any other".to_owned(),
                started_at: None,
                finished_at: None,
            });
        }
        let mut scenarios = std::mem::take(&mut self.scenarios);
        scenarios.iter_mut().for_each(|scenario| self.hold(scenario));
        self.scenarios = scenarios;
    }

    fn hold(&self, scenario: &mut ScenarioRecord) {
        let mut codes = BTreeMap::<_, u64>::new();
        for finding in self.findings().iter().filter(|it| it.scenario == scenario.name && it.explained_by.is_none()) {
            *codes.entry(finding.code).or_default() += 1;
        }
        if !codes.is_empty() {
            scenario.mark(ScenarioStatus::Failed, show_tally(&codes));
        }
        let name = scenario.name.clone();
        for (case, summary) in self.cases().filter(|(case, _)| case.scenario == name) {
            let Counts { accepted, delivered, undecided, overdue, .. } = summary.counts;
            let until = case.ended_at.unwrap_or(self.history.watched_until);
            let is_undisturbed = self.history.fault_during(case.began_at, until).is_none();
            if undecided > 0 && self.interrupted {
                scenario.mark(ScenarioStatus::Inconclusive, INTERRUPTED);
            } else if undecided > 0 {
                let why = match self.judgement.draining {
                    true => "a backlog was still draining; raise --timeout",
                    false if self.history.unreadable(case).is_some() => {
                        "callbacks came that were over 64 KiB or named no execution; check the sender file's `callback`"
                    }
                    false => "the watch ended before they were settled or overdue",
                };
                let reason = format!("{} of `{}` undecided: {why}", show_count(undecided), case.label);
                scenario.mark(ScenarioStatus::Inconclusive, reason);
            } else if delivered < accepted && codes.is_empty() && is_undisturbed && case.only_accepts() {
                let (count, label) = (show_count(accepted - delivered), &case.label);
                let reason =
                    format!("the sender hung up on {count} of `{label}` before the 2xx; check `reply_timeout`");
                scenario.mark(ScenarioStatus::Failed, reason);
            } else if overdue > 0 && !case.is_crowded {
                let reason = format!("{} of `{}` arrived, but later than --timeout", show_count(overdue), case.label);
                scenario.mark(ScenarioStatus::Failed, reason);
            }
        }
    }

    pub fn findings(&self) -> &[Finding] {
        &self.judgement.findings
    }

    pub fn has_critical_finding(&self) -> bool {
        self.findings().iter().any(|finding| finding.severity == Severity::Critical)
    }

    pub fn cases(&self) -> impl Iterator<Item = (&super::Case, &Summary)> {
        self.history.cases.iter().zip(&self.judgement.summaries)
    }

    /// All but the preflight's.
    pub fn measured_cases(&self) -> impl Iterator<Item = (&super::Case, &Summary)> {
        self.cases().filter(|(case, _)| case.scenario != PREFLIGHT)
    }

    /// The worst status, except that a skipped scenario counts only when all were.
    pub fn status(&self) -> ScenarioStatus {
        let statuses = self.scenarios.iter().map(|scenario| scenario.status);
        statuses.filter(|status| *status != ScenarioStatus::Skipped).max().unwrap_or(ScenarioStatus::Skipped)
    }
}
