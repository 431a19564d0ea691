//! Applies the rules on resources to one interval or to a stage's totals, and puts a stage's breaches in order.

use std::collections::BTreeMap;

use crate::{
    resources::{Role, StageUsage},
    rules::{Breach, MetricRule, Rules, Signal},
    units::{Ratio, show_bytes, show_number, show_percent},
};

/// The resource rules that a component breaks. Only limits of its own gate a target.
pub(super) fn usage_breaches(rules: &Rules, name: &str, usage: &StageUsage) -> Vec<Breach> {
    let over = |found: Option<f64>, limit: Option<Ratio>| found.filter(|found| limit.is_some_and(|l| *found > l.get()));
    let memory = |signal, limit| {
        let share = show_percent(over(usage.memory_utilization(), limit)?);
        let limit = show_bytes(usage.memory_limit_bytes? as f64);
        Some(Breach::new(signal, format!("{name} memory reached {share} of {limit}")))
    };
    let cpu = || {
        let (share, quota) =
            (show_percent(over(usage.cpu_utilization, rules.cpu)?), show_number(usage.cpu_quota_cores?));
        Some(Breach::new(Signal::Cpu, format!("{name} CPU reached {share} of its {quota}-core quota")))
    };
    let throttling = || {
        let share = show_percent(over(usage.throttled_fraction, rules.throttling)?);
        Some(Breach::new(Signal::Throttling, format!("{name} was throttled in {share} of its CPU periods")))
    };
    match usage.role {
        Role::Target => [memory(Signal::Memory, rules.memory), cpu(), throttling()].into_iter().flatten().collect(),
        Role::Host => memory(Signal::HostMemory, rules.host_memory).into_iter().collect(),
        Role::Generator | Role::Support => Vec::new(),
    }
}

/// The highest CPU use of a target with a quota, as a multiple of what the rule allows it.
pub(super) fn cpu_over_rule(rules: &Rules, components: &BTreeMap<String, StageUsage>) -> Option<f64> {
    let limited = components.values().filter(|usage| usage.role == Role::Target && usage.cpu_quota_cores.is_some());
    Some(limited.filter_map(|usage| usage.cpu_utilization).reduce(f64::max)? / rules.cpu?.get())
}

pub(super) fn metric_breach(rule: &MetricRule, value: f64) -> Option<Breach> {
    let above = rule.max.filter(|max| value > *max).map(|max| ("above", max));
    let (side, bound) = above.or(rule.min.filter(|min| value < *min).map(|min| ("below", min)))?;
    let detail = format!("{} was {}, {side} its limit of {}", rule.name, show_number(value), show_number(bound));
    Some(Breach::new(Signal::Metric, detail))
}

/// Adds to the breaches in a stage's totals those of other signals from its intervals, then puts causes first.
pub(super) fn complete(breaches: &mut Vec<Breach>, others: &[Breach], components: &BTreeMap<String, StageUsage>) {
    for breach in others {
        if !breaches.iter().any(|known| known.signal == breach.signal) {
            breaches.push(breach.clone());
        }
    }
    if !breaches.is_empty() && !breaches.iter().any(|breach| breach.signal == Signal::Cpu) {
        breaches.extend(exhausted_cpu(components));
    }
    breaches.sort_by_key(|breach| breach.signal);
}

/// A target with no quota that ran out of cores, or of one thread. This gates nothing, but when a stage has
/// failed it is the cause that the other breaches are symptoms of.
fn exhausted_cpu(components: &BTreeMap<String, StageUsage>) -> Option<Breach> {
    const SATURATED: f64 = 0.85;
    let saturated = |share: Option<f64>| share.filter(|share| *share > SATURATED).map(show_percent);
    let mut targets = components.iter().filter(|(_, usage)| usage.role == Role::Target);
    let detail = targets.find_map(|(name, usage)| {
        match saturated(usage.cpu_utilization).zip(usage.cpu_quota_cores.or(usage.cpu_available_cores)) {
            Some((share, cores)) => {
                let unit = if cores == 1.0 { "core" } else { "cores" };
                Some(format!("{name} CPU reached {share} of the {} {unit} it may use", show_number(cores)))
            }
            None => Some(format!("one thread of {name} was {} busy", saturated(usage.busiest_thread)?)),
        }
    })?;
    Some(Breach::new(Signal::Cpu, detail))
}
