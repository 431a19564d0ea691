//! What was done to the sender, how it recovered, and the triggers that failed meanwhile.

use std::collections::BTreeMap;

use loadline_core::units::{show_count, show_duration, show_millis};
use loadline_history::{Audit, FaultRecovery, TriggerOutcome, show_tally};

use crate::{
    Answer,
    document::{Block, Cell, Table, Tone},
    wording::counted,
};

pub(super) fn table(audit: &Audit) -> Block {
    let rows = audit.history.faults.iter().zip(&audit.judgement.recoveries).enumerate().map(|(number, (fault, it))| {
        let explained = audit.findings().iter().filter(|finding| finding.explained_by == Some(number));
        let mut row = vec![
            fault.scenario.as_str().into(),
            format!("{}: {} of {} ({})", number + 1, fault.kind, fault.service, fault.target).into(),
            if fault.landed { "yes".into() } else { Cell::toned("no", Tone::Doubtful) },
            show_duration(fault.began_at.since(audit.started_at)).into(),
            fault.lifted_at.map(|lifted| show_duration(lifted.since(fault.began_at))).into(),
        ];
        row.extend([it.failover_ms, it.recovery_ms, it.drain_ms].map(|time| time.map(show_millis).into()));
        row.push(show_count(explained.count() as u64).into());
        row
    });
    let names = ["Scenario", "Fault", "Landed", "At", "Lasted", "Failed over", "Recovered", "Drained", "Explains"];
    Block::Table(Table::new(&names, &[0, 1, 2], rows))
}

pub(super) fn summarise(audit: &Audit, answer: &mut Answer) {
    let landed = audit.history.faults.iter().filter(|fault| fault.landed).count();
    if landed > 0 {
        let longest = |name: &str, time: fn(&FaultRecovery) -> Option<f64>| {
            let longest = audit.judgement.recoveries.iter().filter_map(time).reduce(f64::max);
            let most = if landed > 1 { "up to " } else { "" };
            longest.map(|time| format!("; {name} in {most}{}", show_millis(time))).unwrap_or_default()
        };
        let all_drained = audit.judgement.recoveries.iter().filter(|it| it.drain_ms.is_some()).count() == landed;
        let unreplaced =
            (1..).zip(&audit.judgement.recoveries).filter(|(_, it)| it.hit_leader && it.failover_ms.is_none());
        let unreplaced: Vec<_> = unreplaced.map(|(number, _): (u32, _)| number.to_string()).collect();
        let times = [
            longest("failed over", |it| it.failover_ms),
            match &unreplaced[..] {
                [] => String::new(),
                [only] => format!("; no other instance took the lead in fault {only}"),
                several => format!("; no other instance took the lead in faults {}", several.join(", ")),
            },
            longest("recovered", |it| it.recovery_ms),
            if all_drained { longest("drained", |it| it.drain_ms) } else { "; not seen to drain".to_owned() },
        ];
        answer.row("Faults", &format!("{} landed{}", counted(landed as u64, "fault"), times.concat()));
    }
    let mut refusals = BTreeMap::<_, u64>::new();
    let triggers = audit.history.executions.iter().filter_map(|execution| execution.trigger.as_ref());
    for refused in triggers.clone().filter(|trigger| trigger.outcome == TriggerOutcome::Refused) {
        *refusals.entry(refused.error.as_deref().unwrap_or_default()).or_default() += 1;
    }
    if !refusals.is_empty() {
        let [refused, sent] = [refusals.values().sum(), triggers.count() as u64].map(show_count);
        answer.row("Refused triggers", &format!("{refused} of {sent}: {}", show_tally(&refusals)));
    }
    let (unknown, settled) =
        audit.cases().fold((0, 0), |sum, (_, it)| (sum.0 + it.counts.unknown, sum.1 + it.counts.settled));
    if unknown > 0 {
        let [unknown, settled] = [unknown, settled].map(show_count);
        answer.row("Unknown triggers", &format!("{unknown}, of which {settled} turned out to be delivered"));
    }
}
