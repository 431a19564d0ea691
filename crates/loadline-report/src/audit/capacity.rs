//! The rate of deliveries that the sender sustained, and the stages of the search for it.

use loadline_core::units::show_millis;
use loadline_history::Audit;

use crate::{
    Answer,
    document::{Block, Table},
    wording::rate,
};

pub(super) fn stages(audit: &Audit) -> Block {
    let rows = audit.observations.capacity.iter().flat_map(|report| &report.stages).map(|stage| {
        // An overloaded sender delivers all in the end, so the time that it took to catch up counts.
        let took = stage.ended_at.duration_since(stage.started_at).as_secs_f64();
        let delivered = if stage.stable { stage.achieved_rate } else { stage.requests.succeeded as f64 / took };
        vec![
            stage.name.as_str().into(),
            stage.target_rate.map(|offered| rate(offered.get())).into(),
            rate(delivered).into(),
            stage.latency.p95_ms.map(show_millis).into(),
            if stage.kind.is_measured() { stage.reason.as_deref().unwrap_or("stable") } else { "not judged" }.into(),
        ]
    });
    Block::Table(Table::new(&["Stage of capacity", "Offered", "Delivered", "p95", "Verdict"], &[0, 4], rows))
}

pub(super) fn summarise(audit: &Audit, answer: &mut Answer) {
    if let Some(report) = audit.observations.capacity.as_ref().filter(|report| report.stable().is_some()) {
        let bound = if report.lower_bound { "≥ " } else { "" };
        let edge = report.first_unstable_rate.zip(report.saturation_reason.as_ref());
        let edge = edge.map(|(at, why)| format!("; at {}, {why}", rate(at.get()))).unwrap_or_default();
        answer.row("Sustained", &format!("{bound}{} delivered{edge}", rate(report.last_stable_rate)));
        if report.safe_capacity > 0.0 {
            answer.row("Safe capacity", &format!("{bound}{}", rate(report.safe_capacity)));
        }
    }
}
