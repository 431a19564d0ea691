//! Figures in words, the same in every view.

pub(crate) use loadline_core::units::counted;
use loadline_core::{
    compare::Bound,
    failure::Class,
    record::{Latency, Mode, Report, Unit},
    resources::StageUsage,
    rules::Signal,
    tally::{Requests, Tally, Timing},
    units::{Percentile, show_bytes, show_count, show_duration, show_millis, show_number, show_percent},
};

pub(crate) fn rate(per_second: f64) -> String {
    format!("{}/s", show_number(per_second))
}

/// How rates are worded. Those of an idle run are counts.
pub fn rates_in(mode: Mode) -> fn(f64) -> String {
    if mode == Mode::Idle { |sessions| counted(sessions.round() as u64, "session") } else { rate }
}

pub(crate) fn rates_of(report: &Report) -> fn(f64) -> String {
    rates_in(report.mode)
}

/// Such as `Flows`.
pub(crate) fn unit_heading(unit: Unit) -> String {
    let (first, rest) = unit.noun().split_at(1);
    format!("{}{rest}s", first.to_uppercase())
}

/// What the achieved rate is called.
pub fn throughput_name(mode: Mode) -> &'static str {
    if mode == Mode::Idle { "Open sessions" } else { "Throughput" }
}

/// `None` if it was never measured.
pub(crate) fn timing(tally: &Tally, timing: Timing) -> Option<String> {
    let figures = [Percentile::P50, Percentile::P95, Percentile::P99, Percentile::MAX]
        .map(|at| Some(format!("{at} {}", show_duration(tally.timing_at(timing, at)?))));
    Some(figures.into_iter().collect::<Option<Vec<_>>>()?.join(", "))
}

pub(crate) fn at_least(figure: String, lower_bound: bool) -> String {
    if lower_bound { format!("≥ {figure}") } else { figure }
}

pub(crate) fn bounded(figure: String, bound: Bound) -> String {
    if bound == Bound::AtMost { format!("≤ {figure}") } else { at_least(figure, bound == Bound::AtLeast) }
}

/// A relative change, with its sign.
pub(crate) fn change(share: f64) -> String {
    // Adding zero turns a negative zero positive.
    format!("{:+.1}%", (1000.0 * share).round() / 10.0 + 0.0)
}

/// A variant's name in the record, as words.
pub(crate) fn name_of(variant: impl serde::Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().replace('_', " ")
}

pub(crate) fn seconds(seconds: f64) -> String {
    show_millis(seconds * 1e3)
}

/// p50, p95, p99 and max by name, marked where timeouts make one a lower bound.
pub(crate) fn percentiles(latency: &Latency) -> [(&'static str, Option<String>); 4] {
    [("p50", latency.p50_ms), ("p95", latency.p95_ms), ("p99", latency.p99_ms), ("max", latency.max_ms)].map(
        |(name, millis)| {
            let lower_bound = latency.at_least.iter().any(|listed| listed == name);
            (name, millis.map(|millis| at_least(show_millis(millis), lower_bound)))
        },
    )
}

pub(crate) fn latency(latency: &Latency) -> String {
    let known = percentiles(latency).into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?)));
    let mut text = known.collect::<Vec<_>>().join(", ");
    if text.is_empty() {
        return "unknown: no request was timed".to_owned();
    }
    if !latency.at_least.is_empty() {
        text += " (≥: at least, since requests timed out)";
    }
    if !latency.too_few_samples.is_empty() {
        text += &format!(
            " (only {}, too few for {})",
            counted(latency.count, "sample"),
            latency.too_few_samples.join(" and ")
        );
    }
    text
}

pub(crate) fn requests(requests: Requests) -> String {
    let Requests { scheduled, succeeded, failed, missed } = requests;
    let [scheduled, succeeded, failed, missed] = [scheduled, succeeded, failed, missed].map(show_count);
    format!("{scheduled} scheduled, {succeeded} succeeded, {failed} failed, {missed} missed")
}

pub fn cpu(usage: &StageUsage) -> Option<String> {
    let used = show_number(usage.cpu_used_cores?);
    Some(match usage.cpu_quota_cores.or(usage.cpu_available_cores).zip(usage.cpu_utilization) {
        Some((cores, share)) => {
            let noun = if cores == 1.0 { "core" } else { "cores" };
            format!("{used} of {} {noun} ({})", show_number(cores), show_percent(share))
        }
        None => format!("{used} cores"),
    })
}

pub fn memory(usage: &StageUsage) -> Option<String> {
    let peak = show_bytes(usage.peak_working_set_bytes? as f64);
    Some(match usage.memory_limit_bytes.zip(usage.memory_utilization()) {
        Some((limit, share)) => format!("{peak} of {} ({})", show_bytes(limit as f64), show_percent(share)),
        None => peak,
    })
}

pub(crate) fn signal(signal: Signal) -> &'static str {
    match signal {
        Signal::Cpu => "CPU",
        Signal::Throttling => "CPU throttling",
        Signal::HostMemory => "host memory",
        Signal::Slo => "the SLO",
        Signal::Generator => "the load generator",
        other => other.name(),
    }
}

/// Failures by class, the commonest first, without the record's own `total`.
pub(crate) fn error_classes<'a>(errors: impl IntoIterator<Item = (&'a Class, &'a u64)>) -> Vec<(&'a Class, u64)> {
    let mut classes: Vec<_> = errors.into_iter().map(|(class, count)| (class, *count)).collect();
    classes.retain(|(class, count)| class.as_str() != "total" && *count > 0);
    classes.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    classes
}

pub(crate) fn started(report: &Report) -> String {
    report.started_at.strftime("%Y-%m-%d %H:%M UTC").to_string()
}
