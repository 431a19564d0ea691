//! The answer's rows on what happened over time: a soak's drift and the recovery from a spike.

use loadline_core::{
    drift::{Drift, MemoryDrift},
    record::{Phase, Recovery, Report},
    units::{show_bytes, show_millis},
};

use crate::{
    Answer,
    wording::{rate, seconds},
};

pub(crate) fn rows(answer: &mut Answer, report: &Report) {
    if let Some(drift) = &report.drift {
        drift_rows(answer, drift, report.measured_phases().last());
    }
    for (phase, recovery) in report.phases.iter().filter_map(|phase| Some((phase, phase.recovery?))) {
        recovery_rows(answer, phase, recovery);
    }
}

fn drift_rows(answer: &mut Answer, drift: &Drift, phase: Option<&Phase>) {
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
        let limit = phase.and_then(|phase| phase.components.get(name)?.memory_limit_bytes);
        answer.row("Memory drift", &format!("{name}: {}", growth(memory, limit)));
    }
}

fn growth(memory: &MemoryDrift, limit: Option<u64>) -> String {
    let each =
        memory.bytes_per_operation.map(|bytes| format!(", {} an operation", show_bytes(bytes))).unwrap_or_default();
    let figures = format!("{} an hour{each}", show_bytes(memory.bytes_per_hour));
    if !memory.leak {
        return format!(
            "no steady growth ({} early, {} late: {figures})",
            show_bytes(memory.early_bytes),
            show_bytes(memory.late_bytes)
        );
    }
    let hours = limit.map(|limit| (limit as f64 - memory.late_bytes).max(0.0) / memory.bytes_per_hour);
    let end = hours
        .map(|hours| format!(", which reaches its limit in about {}", seconds(hours * 3600.0)))
        .unwrap_or_default();
    format!("a leak of {figures}{end}")
}

fn recovery_rows(answer: &mut Answer, phase: &Phase, recovery: Recovery) {
    let peak = phase.target_rate.map(|peak| rate(peak.get())).unwrap_or_default();
    let length = seconds(phase.window_seconds - recovery.watched_seconds);
    let worst =
        phase.latency.max_ms.map(|millis| format!(", slowest reply {}", show_millis(millis))).unwrap_or_default();
    answer.row("Spike", &format!("{peak} for {length}: {} failed{worst}", phase.requests.failed));
    let time = match recovery.seconds {
        None => format!("never, in the {} that it was watched", seconds(recovery.watched_seconds)),
        Some(_) if !recovery.was_upset => {
            "none needed: the spike broke no rule; raise --spike-rate to overload it".to_owned()
        }
        Some(time) => format!("{} after the spike ended, at the safe rate", seconds(time)),
    };
    answer.row("Time to recover", &time);
}
