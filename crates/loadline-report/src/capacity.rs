//! What a discovery's answer says of the safe capacity: its unit and range, and what it rests on.

use loadline_core::{
    record::{LimitRange, Mode, Report, StageKind, Unit},
    tally::{self, Counter},
    units::{Percentile, Ratio, show_count, show_duration, show_number},
};

use crate::{
    Answer,
    wording::{self, at_least, seconds},
};

pub(crate) fn headline(report: &Report) -> String {
    let (unit, each_second) = (report.unit().noun(), if report.mode == Mode::Idle { "" } else { "/s" });
    let safe = match report.mode {
        Mode::Idle => wording::rates_of(report)(report.safe_capacity),
        _ => format!("{} {unit}s/s", show_number(report.safe_capacity)),
    };
    let mut text = format!("Safe capacity: {}", at_least(safe, report.lower_bound));
    if let Some(at) = report.at_safe_capacity.filter(|_| report.unit() == Unit::Flows) {
        let users = wording::counted(at.concurrent_users.round().max(1.0) as u64, "concurrent user");
        text += &format!(", which is {} requests/s and {users}", show_number(at.requests_per_second));
    }
    if let Some(LimitRange { low, high: Some(high) }) = report.limit_range {
        text += &format!(" (the limit is between {} and {}{each_second})", show_number(low), show_number(high));
    }
    text
}

pub(crate) fn rows(answer: &mut Answer, report: &Report) {
    let has_several = report.unstable().is_some_and(|stage| tally::requests(&stage.operations).nth(1).is_some());
    if let Some(name) = report.limiting_operation.as_ref().filter(|_| has_several) {
        answer.row("Limiting operation", name);
    }
    if let Some(proof) = report.proof().filter(|_| report.safe_capacity > 0.0) {
        let p95 = proof.total().latency.percentile(Percentile::P95).map(|p95| format!(", p95 {}", show_duration(p95)));
        let failed = report.stages.iter().rfind(|stage| {
            stage.kind == StageKind::Proof && !stage.breaches.is_empty() && stage.generator_limit.is_none()
        });
        let failed = failed.and_then(|stage| {
            Some(format!(". At {}, {}", wording::rate(stage.target_rate?.get()), stage.reason.as_ref()?))
        });
        let held = format!(
            "{} held for {}",
            wording::rate(proof.target_rate.map_or(0.0, f64::from)),
            seconds(proof.window_seconds)
        );
        answer.row("Random arrivals", &[Some(held), p95, failed].into_iter().flatten().collect::<String>());
    }
    let Some(stable) = report.stable().filter(|_| report.proof_stage.is_some()) else {
        return;
    };
    let warmups = report.stages.iter().take_while(|stage| stage.kind == StageKind::Warmup);
    let warmup = seconds(warmups.map(|stage| stage.window_seconds).sum());
    answer.row(
        "Warm-up",
        &format!("{warmup}. If the service is slow for longer after it starts, give --warmup with that time"),
    );
    let total = stable.total();
    let held_back = Ratio::of(total.count(Counter::HeldBack), total.requests.outcomes());
    if let Some((share, cap)) = held_back.filter(|share| *share > Ratio::percent(5.0)).zip(stable.cap) {
        answer.advise(&format!(
            "At the last stable rate, {share} waited in the generator so that the target had at most {} at once. That wait is \
             in the latency. The safe capacity was held with no such cap.",
            show_count(cap)
        ));
    }
}
