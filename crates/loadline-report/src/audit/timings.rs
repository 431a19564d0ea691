//! Distributions as tables, and deliveries drawn against time.

use loadline_core::{
    moment::Moment,
    units::{show_count, show_millis, show_number},
};
use loadline_history::{Audit, Case, Distribution, Index, Measure, Scripted};

use crate::{
    document::{Block, Cell, Table, Tone},
    html::{
        axis::Axis,
        chart::{Band, Chart, Dot, Mark, Stroke},
    },
};

pub(super) fn name(case: &Case) -> String {
    if case.label == case.scenario { case.label.clone() } else { format!("{} / {}", case.scenario, case.label) }
}

/// The first case whose receiver simply accepts, from a trigger.
pub(super) fn headline(audit: &Audit) -> Option<String> {
    let mut plain =
        audit.measured_cases().filter(|(case, _)| case.script == [Scripted::ACCEPT] && case.recurrence.is_none());
    let (case, timing) = plain.find_map(|(case, it)| Some((case, it.timings.get(&Measure::EndToEndDelivery)?)))?;
    let [p50, max] = [timing.p50, timing.max].map(show_millis);
    Some(format!("p50 {p50}, max {max} in {}", name(case)))
}

/// A table for each measure, with a row for each case that has it.
pub(super) fn of_cases(audit: &Audit, measures: &[Measure], recurring: bool) -> Vec<Block> {
    let cases = || audit.measured_cases().filter(|(case, _)| case.recurrence.is_some() == recurring);
    let rows = |measure| cases().filter_map(move |(case, summary)| Some((name(case), summary.timings.get(measure)?)));
    measures.iter().map(|measure| table(measure.name(), rows(measure))).collect()
}

/// The title says that the numbers are milliseconds.
pub(super) fn table<'a>(title: &str, rows: impl IntoIterator<Item = (String, &'a Distribution)>) -> Block {
    let rows = rows.into_iter().map(|(name, timing)| {
        let tail = |name: &str, value| {
            let is_doubtful = timing.warnings.iter().any(|warning| warning.starts_with(name));
            Cell::from(show_number(value) + if is_doubtful { " †" } else { "" })
        };
        let mut row = vec![name.into(), show_count(timing.count).into()];
        row.extend([timing.min, timing.mean, timing.median].map(|value| show_number(value).into()));
        row.push(timing.standard_deviation.map(show_number).into());
        row.extend([
            tail("p50", timing.p50),
            tail("p90", timing.p90),
            tail("p95", timing.p95),
            tail("p99", timing.p99),
        ]);
        row.push(show_number(timing.max).into());
        row
    });
    let names = [title, "Samples", "min", "mean", "median", "std dev", "p50", "p90", "p95", "p99", "max"];
    Block::Table(Table::new(&names, &[0], rows))
}

/// A dot for each triggered execution, or the slowest of each slice of time where there are too many.
pub(super) fn chart(audit: &Audit, index: &Index) -> Option<Block> {
    const SLICES: usize = 600;
    let seconds = |at: Moment| at.since(audit.started_at).as_secs_f64();
    let end = audit.measured_cases().filter_map(|(case, _)| case.ended_at).max().unwrap_or(audit.finished_at);
    let length = seconds(end).max(1e-3);
    let mut slowest: Vec<Option<Dot>> = vec![None; SLICES + 1];
    for delivery in index.samples().filter(|delivery| !delivery.execution.warmup) {
        let (Some(trigger), Some(first)) = (&delivery.execution.trigger, delivery.callbacks.first()) else { continue };
        let (x, y) = (seconds(trigger.started_at), first.arrived_at.millis_since(trigger.started_at));
        let slot = &mut slowest[((x / length * SLICES as f64) as usize).min(SLICES)];
        if slot.is_none_or(|dot| y > dot.y) {
            *slot = Some(Dot { x, y, stroke: Stroke::Colour(0), hollow: false });
        }
    }
    let dots: Vec<_> = slowest.into_iter().flatten().collect();
    let y = Axis::fitting(dots.iter().map(|dot| dot.y), show_millis);
    let mut chart =
        Chart::new("From trigger to first callback (the slowest, where they crowd)", Axis::elapsed(length), y);
    for (case, _) in audit.measured_cases().filter(|(case, _)| case.recurrence.is_none()) {
        let (from, to) = (seconds(case.began_at), seconds(case.ended_at.unwrap_or(end)));
        chart.tips.push((from.midpoint(to), name(case)));
    }
    chart.bands.extend(audit.history.faults.iter().filter(|fault| fault.landed).map(|fault| Band {
        from: seconds(fault.began_at),
        to: seconds(fault.ended_at.unwrap_or(end)),
        tone: Tone::Bad,
    }));
    for (number, fault) in (1..).zip(&audit.history.faults).filter(|(_, fault)| fault.landed) {
        let at = seconds(fault.began_at);
        chart.marks.push(Mark { at, label: format!("{number}: {}", fault.kind), tone: Tone::Bad });
        chart.tips.push((at, format!("{} of {} ({})", fault.kind, fault.service, fault.target)));
    }
    chart.tips.sort_by(|a, b| a.0.total_cmp(&b.0));
    chart.dots = dots;
    (chart.dots.len() > 1).then(|| chart.into())
}
