//! The answer's rows on what happened over time: a soak's drift and the recovery from a spike or a fault.

use jiff::Timestamp;
use loadline_core::{
    drift::{Drift, MemoryDrift},
    fault::FaultRecord,
    record::{Recovery, Report, StageRecord},
    units::{show_bytes, show_millis},
};

use crate::{
    Answer,
    wording::{name_of, rates_of, seconds},
};

pub(crate) fn rows(answer: &mut Answer, report: &Report) {
    if let Some(drift) = &report.drift {
        drift_rows(answer, drift);
    }
    for (stage, recovery) in report.stages.iter().filter_map(|stage| Some((stage, stage.recovery?))) {
        if report.faults.is_empty() {
            spike_rows(answer, stage, recovery, rates_of(report));
        } else {
            fault_rows(answer, &report.faults, stage, recovery);
        }
    }
}

fn drift_rows(answer: &mut Answer, drift: &Drift) {
    if drift.latency.is_none() && drift.memory.is_empty() {
        return answer.row("Drift", "unknown: the soak had too few samples to show a trend");
    }
    if let Some(latency) = drift.latency {
        let change =
            format!("p95 {} early, {} late", show_millis(latency.early_p95_ms), show_millis(latency.late_p95_ms));
        let trend = if latency.rising {
            format!("rising by {} an hour", show_millis(latency.p95_ms_per_hour))
        } else {
            "no steady rise".to_owned()
        };
        answer.row("Latency drift", &format!("{trend} ({change})"));
    }
    for (name, memory) in &drift.memory {
        answer.row("Memory drift", &format!("{name}: {}", growth(memory)));
    }
}

fn growth(memory: &MemoryDrift) -> String {
    let each =
        memory.bytes_per_operation.map(|bytes| format!(", {} an operation", show_bytes(bytes))).unwrap_or_default();
    let figures = format!("{} an hour{each}", show_bytes(memory.bytes_per_hour));
    if !memory.leak && !memory.growing {
        return format!(
            "no steady growth ({} early, {} late: {figures})",
            show_bytes(memory.early_bytes),
            show_bytes(memory.late_bytes)
        );
    }
    let end = memory.seconds_to_limit.map(|time| format!(", which reaches its limit in about {}", seconds(time)));
    match (memory.leak, end.unwrap_or_default()) {
        (true, end) => format!("a leak of {figures}{end}"),
        (false, end) => {
            format!("growth of {figures}{end}. It may be uncollected garbage; a soak of 20 min or more would tell")
        }
    }
}

fn fault_rows(answer: &mut Answer, faults: &[FaultRecord], stage: &StageRecord, recovery: Recovery) {
    let since = |at: Timestamp| seconds(at.duration_since(stage.started_at).as_secs_f64());
    for fault in faults {
        let end =
            fault.ended_at.map_or("not back by the end".to_owned(), |at| format!("back at {}", since(at.timestamp())));
        answer.row(
            "Fault",
            &format!("{} {} at {}, {end}", name_of(fault.kind), fault.service, since(fault.began_at.timestamp())),
        );
    }
    time_row(answer, recovery, "none needed: no rule was broken", "after the last fault began");
}

fn spike_rows(answer: &mut Answer, stage: &StageRecord, recovery: Recovery, rate: fn(f64) -> String) {
    let peak = stage.target_rate.map(|peak| rate(peak.get())).unwrap_or_default();
    let length = seconds(stage.window_seconds - recovery.watched_seconds);
    let worst =
        stage.latency.max_ms.map(|millis| format!(", slowest reply {}", show_millis(millis))).unwrap_or_default();
    answer.row("Spike", &format!("{peak} for {length}: {} failed{worst}", stage.requests.failed));
    let untouched = "none needed: the spike broke no rule; raise --spike-rate to overload it";
    time_row(answer, recovery, untouched, "after the spike ended, at the safe rate");
}

fn time_row(answer: &mut Answer, recovery: Recovery, untouched: &str, since: &str) {
    let time = match recovery.seconds {
        None => format!("never, in the {} that it was watched", seconds(recovery.watched_seconds)),
        Some(_) if !recovery.was_upset => untouched.to_owned(),
        Some(time) => format!("{} {since}", seconds(time)),
    };
    answer.row("Time to recover", &time);
}
