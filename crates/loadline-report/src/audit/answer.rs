//! An audit's answer in a few lines.

use loadline_core::units::{show_count, show_duration};
use loadline_history::{Audit, Counts, ScenarioStatus, Severity};

use super::{capacity, faults, findings, timings};
use crate::{
    Answer,
    wording::{counted, name_of},
};

pub fn answer(audit: &Audit) -> Answer {
    let total = |count: fn(&Counts) -> u64| audit.measured_cases().map(|(_, it)| count(&it.counts)).sum::<u64>();
    let of_severity = |severity| audit.findings().iter().filter(|finding| finding.severity == severity).count() as u64;
    let (critical, warnings) = (of_severity(Severity::Critical), of_severity(Severity::Warning));
    let accepted = total(|counts| counts.accepted);
    let executions = counted(accepted, "execution");
    let verdict = match audit.status() {
        _ if critical > 0 => {
            // The preflight's executions are not samples, but their findings count.
            let judged = audit.cases().map(|(_, summary)| summary.counts.accepted).sum();
            format!("Failed: {} in {}", counted(critical, "critical finding"), counted(judged, "execution"))
        }
        _ if audit.interrupted => format!("Interrupted after {executions}"),
        ScenarioStatus::Failed => format!("Failed: {}", failure(audit)),
        ScenarioStatus::Skipped => "Not audited: no scenario could run".to_owned(),
        ScenarioStatus::Inconclusive => format!("Inconclusive: no critical finding in {executions} so far"),
        ScenarioStatus::Passed if audit.missed_gate.is_some() => "Too slow: delivery missed its gate".to_owned(),
        ScenarioStatus::Passed if accepted == 0 => "Passed, with no delivery tested".to_owned(),
        ScenarioStatus::Passed if warnings > 0 => format!("Passed: {} in {executions}", counted(warnings, "warning")),
        ScenarioStatus::Passed => format!("Passed: nothing lost or repeated in {executions}"),
    };
    let headline = audit.stand_in.as_ref().map_or(verdict.clone(), |stand_in| format!("{verdict} ({stand_in})"));
    let mut answer = Answer::new(&headline);
    for scenario in &audit.scenarios {
        let is_said_below = |reason: &&String| audit.errors.iter().any(|error| error.contains(*reason));
        let reason = scenario
            .reason
            .as_ref()
            .filter(|reason| !is_said_below(reason))
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        answer.row(&scenario.name, &(name_of(scenario.status) + &reason));
    }
    if accepted > 0 {
        // Such as those that the receiver refused for good, from a sender that reports no status.
        let unaccounted = accepted.saturating_sub(total(|counts| counts.delivered + counts.failed + counts.undecided));
        let parts = [
            (total(|counts| counts.retried), "retried"),
            (total(|counts| counts.failed), "given up"),
            (total(|counts| counts.duplicated), "repeated"),
            (total(|counts| counts.undecided), "undecided"),
            (if audit.findings().is_empty() { unaccounted } else { 0 }, "not owed"),
        ];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let more: String = parts.map(|(count, word)| format!(", {} {word}", show_count(*count))).collect();
        answer.row("Delivered", &format!("{} of {}{more}", show_count(total(|it| it.delivered)), show_count(accepted)));
    }
    timings::headline(audit).into_iter().for_each(|line| answer.row("End to end", &line));
    faults::summarise(audit, &mut answer);
    capacity::summarise(audit, &mut answer);
    if let Some(window) = audit.watched.filter(|_| accepted > 0) {
        let [whole, quiet] = [window.until.since(window.from), window.quiet].map(show_duration);
        answer.row("Watched", &format!("{whole}, the last {quiet} for late duplicates"));
    }
    audit.errors.iter().chain(&audit.missed_gate).for_each(|error| answer.advise(error));
    for group in findings::by_code(audit) {
        let execution = group[0].execution_id.as_ref().map(|id| format!(" in {id}")).unwrap_or_default();
        answer.advise(&format!("{}{execution}: {}.", group[0].code.name(), findings::evidence(audit, &group[0])));
    }
    answer
}

/// What failed an audit that has no critical finding.
fn failure(audit: &Audit) -> String {
    let mut unexplained = audit.findings().iter().filter(|finding| finding.explained_by.is_none());
    if let Some(first) = unexplained.next() {
        let count = 1 + unexplained.filter(|finding| finding.code == first.code).count() as u64;
        return format!("{} in {}: {}", first.code, counted(count, "execution"), first.code.meaning());
    }
    let failed = audit.scenarios.iter().filter(|scenario| scenario.status == ScenarioStatus::Failed);
    let names: Vec<_> = failed.map(|scenario| scenario.name.as_str()).collect();
    format!("{} did not end as expected, with no critical finding", names.join(", "))
}
