//! Findings as tables, and the timelines of the first few of each kind.

use loadline_core::{
    moment::Moment,
    units::{show_count, show_millis},
};
use loadline_history::{Audit, Code, Finding, Severity};

use crate::{
    document::{Block, Cell, Table, Tone, one_line},
    wording::name_of,
};

/// For each code. The JSON has them all.
const MOST_LISTED: usize = 10;
const MOST_TIMELINES: usize = 2;

pub(super) fn by_code(audit: &Audit) -> impl Iterator<Item = &[Finding]> {
    audit.findings().chunk_by(|a, b| (a.severity, a.code) == (b.severity, b.code))
}

fn severity(finding: &Finding) -> Cell {
    let tone = if finding.severity == Severity::Critical { Tone::Bad } else { Tone::Doubtful };
    Cell::toned(name_of(finding.severity), tone)
}

pub(super) fn correctness(audit: &Audit) -> Vec<Block> {
    let kinds = by_code(audit).map(|group| {
        let (code, count) = (group[0].code, show_count(group.len() as u64));
        vec![code.name().into(), severity(&group[0]), count.into(), code.meaning().into()]
    });
    let mut blocks = vec![Block::Table(Table::new(&["Code", "Severity", "Executions", "Meaning"], &[0, 1, 3], kinds))];
    blocks.extend(listed(audit, |code| !code.is_duplicate()));
    blocks.extend(by_code(audit).flat_map(|group| group.iter().take(MOST_TIMELINES)).map(timeline));
    blocks
}

pub(super) fn evidence(audit: &Audit, finding: &Finding) -> String {
    let excuse = match finding.explained_by.map(|number| (number + 1, &audit.history.faults[number])) {
        Some((number, fault)) => format!(", explained by fault {number}, the {} of {}", fault.kind, fault.service),
        None if finding.code.is_duplicate() && !audit.history.faults.is_empty() => ", which no fault explains".into(),
        None => String::new(),
    };
    finding.evidence.clone() + &excuse
}

pub(super) fn listed(audit: &Audit, wanted: fn(Code) -> bool) -> Vec<Block> {
    let groups = || by_code(audit).filter(|group| wanted(group[0].code));
    let rows = groups().flat_map(|group| group.iter().take(MOST_LISTED)).map(|finding| {
        let execution = finding.execution_id.as_deref().map(str::to_owned);
        let evidence = evidence(audit, finding);
        vec![finding.code.name().into(), finding.scenario.as_str().into(), execution.into(), evidence.into()]
    });
    let mut blocks =
        vec![Block::Table(Table::new(&["Code", "Scenario", "Execution", "Evidence"], &[0, 1, 2, 3], rows))];
    if groups().any(|group| group.len() > MOST_LISTED) {
        blocks.push(Block::Note(format!("These are the first {MOST_LISTED} of each code. The JSON has them all.")));
    }
    blocks
}

fn timeline(finding: &Finding) -> Block {
    let execution = finding.execution_id.as_deref().unwrap_or("no execution");
    let mut lines = vec![format!("{}: {execution}", finding.code.name())];
    if let Some(first) = finding.timeline.first() {
        lines.push(format!("from {}", first.at));
        let after = |at: Moment| format!("+{}", show_millis(at.millis_since(first.at)));
        lines.extend(
            finding.timeline.iter().map(|happening| format!("{:>11}  {}", after(happening.at), happening.what)),
        );
    }
    Block::Code(lines.iter().map(|line| one_line(line)).collect::<Vec<_>>().join("\n"))
}
