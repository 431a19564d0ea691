//! How a run was configured, in words.

use loadline_core::{
    objective::Slo,
    record::{Profile, Report},
    resources::{Role, StageUsage},
    schedule::Arrivals,
    tally::Subject,
    units::{show_bytes, show_duration, show_millis, show_number, show_percent},
};

use crate::{document::Block, streams, wording};

/// The settings that shape a result, by name. An unknown one is empty.
pub(crate) fn conditions(report: &Report) -> Vec<(&'static str, String)> {
    let settings = &report.settings;
    let recorded = !report.loadline_version.is_empty();
    let known = |text: String| if recorded { text } else { String::new() };
    let weight: f64 = settings.mix.values().copied().map(f64::from).sum();
    let mix = settings.mix.iter().map(|(name, part)| format!("{name} {}", show_percent(f64::from(*part) / weight)));
    let observers = settings.observers.iter().map(|(name, observer)| format!("{name} ({observer})"));
    let machine = match (report.detected_cpus, report.detected_memory_bytes) {
        (0, _) => String::new(),
        (cpus, 0) => wording::counted(cpus.into(), "CPU"),
        (cpus, bytes) => format!("{}, {}", wording::counted(cpus.into(), "CPU"), show_bytes(bytes as f64)),
    };
    let stage_length = settings.stage_duration_ms.map_or_else(|| "automatic".to_owned(), show_millis);
    let mut rows = vec![
        ("Mix", mix.collect::<Vec<_>>().join(", ")),
        ("Protocols", settings.protocols.join(", ")),
        ("Rate", settings.rate.map(|offered| wording::rates_of(report)(offered.get())).unwrap_or_default()),
        ("Arrivals", known(if settings.arrivals == Arrivals::Even { "even" } else { "Poisson" }.to_owned())),
        ("Stage length", if report.profile == Profile::Discover { known(stage_length) } else { String::new() }),
        ("Connections", known(settings.connections.map_or("on demand".to_owned(), |cap| format!("at most {cap}")))),
        ("Timeout", known(show_duration(settings.timeout))),
        ("Rules", known(rules(report))),
        ("Observers", observers.collect::<Vec<_>>().join(", ")),
        ("Generator", known(if settings.co_located { "on the target's machine" } else { "remote" }.to_owned())),
        ("Generator's machine", machine),
    ];
    rows.splice(2..2, streams::servers(report));
    rows
}

/// The rules that the run had something to judge by.
pub(crate) fn rules(report: &Report) -> String {
    let rules = &report.rules;
    let mut terms = vec![Slo { objectives: rules.objectives.clone(), errors: Some(rules.errors) }.to_string()];
    let has_baseline = report.baseline_p95_ms.is_some() || report.recovery.is_some();
    terms.extend(rules.relative_latency.filter(|_| has_baseline).map(|relative| {
        format!("p95 ≤ {} × baseline or baseline + {}", show_number(relative.factor), show_duration(relative.margin))
    }));
    terms.extend(rules.operations.iter().map(|(name, slo)| format!("{name}: {slo}")));
    for (operation, steps) in &rules.steps {
        terms.extend(steps.iter().map(|(step, slo)| format!("{}: {slo}", Subject::new(operation, Some(step)))));
    }
    terms.extend(rules.backlog.then(|| "no growing backlog".to_owned()));
    let was_read = |role, value: fn(&StageUsage) -> Option<f64>| {
        report
            .stages
            .iter()
            .flat_map(|stage| stage.components.values())
            .any(|it| it.role == role && value(it).is_some())
    };
    let shares = [
        ("CPU", rules.cpu, was_read(Role::Target, |it| it.cpu_quota_cores.and(it.cpu_utilization))),
        ("memory", rules.memory, was_read(Role::Target, StageUsage::memory_utilization)),
        ("throttling", rules.throttling, was_read(Role::Target, |it| it.throttled_fraction)),
        ("host memory", rules.host_memory, was_read(Role::Host, StageUsage::memory_utilization)),
    ];
    terms.extend(
        shares
            .into_iter()
            .filter_map(|(name, limit, was_read)| Some(format!("{name} ≤ {}", limit.filter(|_| was_read)?))),
    );
    let has_drift = report.drift.as_ref().is_some_and(|drift| !drift.memory.is_empty());
    terms.extend((rules.memory_growth && has_drift).then(|| "memory that lasts a day".to_owned()));
    for metric in &rules.metrics {
        let bounds = [("≥", metric.min), ("≤", metric.max)].into_iter();
        terms.extend(bounds.filter_map(|(sign, bound)| Some(format!("{} {sign} {}", metric.name, bound?))));
    }
    terms.join(", ")
}

pub(super) fn blocks(report: &Report) -> Vec<Block> {
    let settings = &report.settings;
    let mut facts = vec![("Target", settings.origins.join(", ")), ("Addresses", settings.addresses.join(", "))];
    facts.extend(conditions(report));
    facts.extend([
        ("Baseline p95", report.baseline_p95_ms.map(show_millis).unwrap_or_default()),
        ("Declared comparable", if report.comparable { "yes" } else { "no" }.to_owned()),
        ("Revision", report.git_revision.clone().unwrap_or_default()),
    ]);
    if !report.loadline_version.is_empty() {
        facts.extend([("Seed", settings.seed.to_string()), ("Loadline", report.loadline_version.clone())]);
    }
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    let mut blocks = vec![Block::Facts(known.map(|(name, value)| (name.to_owned(), value)).collect())];
    if !settings.command.is_empty() {
        blocks.push(Block::Note("To reproduce it, fill in what is hidden and run:".to_owned()));
        blocks.push(Block::Code(settings.command.clone()));
    }
    blocks
}
