//! Applies the rules to one interval, or to a stage's totals.

use std::collections::BTreeMap;

use statrs::distribution::{Binomial, DiscreteCDF};

use super::Baseline;
use crate::{
    record::Phase,
    resources::{Role, StageUsage},
    rules::{Breach, LatencyLimit, MetricRule, Rules, Signal},
    tally::{self, Counter, OperationTally, Quantile, Tally},
    units::{Percentile, Ratio, show_bytes, show_duration, show_number, show_percent},
};

/// The error and latency rules that these operations break, overall and one by one.
pub fn traffic_breaches(rules: &Rules, baseline: Option<&Baseline>, operations: &[OperationTally]) -> Vec<Breach> {
    let total = tally::total(operations);
    let mut breaches = objective_breaches(&total, Some(rules.errors), &rules.latency);
    breaches.extend(baseline.and_then(|baseline| relative_breach(rules, baseline, &total)));
    for operation in operations {
        if let Some(slo) = rules.operations.get(&operation.name) {
            let own = objective_breaches(&operation.tally, slo.errors, &slo.latency);
            breaches.extend(
                own.into_iter()
                    .map(|breach| Breach { detail: format!("{}: {}", operation.name, breach.detail), ..breach }),
            );
        }
    }
    breaches
}

/// Latency objectives with nothing to measure. A threshold never passes on no data.
pub(super) fn untested_objectives(rules: &Rules, operations: &[OperationTally]) -> Vec<Breach> {
    let timed = |name: Option<&str>| {
        operations.iter().any(|op| name.is_none_or(|name| op.name == name) && !op.tally.latency.is_empty())
    };
    let overall = (!rules.latency.is_empty() && !timed(None)).then(|| "no data for the latency objective".to_owned());
    let each = rules
        .operations
        .iter()
        // A stage of a sweep runs only some of its scenario's operations.
        .filter(|(name, _)| operations.iter().any(|op| op.name == **name))
        .filter(|(name, slo)| !slo.latency.is_empty() && !timed(Some(name)))
        .map(|(name, _)| format!("{name}: no data for its latency objective"));
    overall.into_iter().chain(each).map(|detail| Breach { signal: Signal::Slo, detail }).collect()
}

/// Whether a target within `limit` would fail this often in one interval out of twenty. A target with a steady
/// trickle of errors has two such intervals in a row sooner or later, at any rate.
pub(super) fn errors_may_be_chance(tally: &Tally, limit: Ratio) -> bool {
    let by_chance = Binomial::new(limit.get(), tally.requests.outcomes());
    tally.error_rate() > Some(limit)
        && by_chance.is_ok_and(|by_chance| by_chance.sf(tally.unexpected_failures() - 1) > 0.05)
}

fn objective_breaches(tally: &Tally, errors: Option<Ratio>, latency: &[LatencyLimit]) -> Vec<Breach> {
    let mut breaches = Vec::new();
    if let Some((rate, limit)) = tally.error_rate().zip(errors).filter(|(rate, limit)| rate > limit) {
        let mostly = tally.commonest_error().map(|class| format!(" ({class})")).unwrap_or_default();
        let detail = format!("{rate} of requests failed{mostly}, over the limit of {limit}");
        breaches.push(Breach { signal: Signal::Errors, detail });
    }
    let dropped = Ratio::of(tally.count(Counter::Dropped), tally.requests.outcomes());
    if let Some((rate, limit)) = dropped.zip(errors).filter(|(rate, limit)| rate > limit) {
        let detail =
            format!("the server hung up on {rate} of requests, which had to be sent again; the limit is {limit}");
        breaches.push(Breach { signal: Signal::Errors, detail });
    }
    for &LatencyLimit { percentile, limit } in latency {
        if let Some(found) = tally.latency_at(percentile).filter(|found| found.value > limit || found.at_least) {
            let detail = format!("{percentile} was {}, against an objective of {}", show(found), show_duration(limit));
            breaches.push(Breach { signal: Signal::Slo, detail });
        }
    }
    breaches
}

fn relative_breach(rules: &Rules, baseline: &Baseline, total: &Tally) -> Option<Breach> {
    let limit = rules.relative_latency?.limit(baseline.p95());
    let found = total.latency_at(Percentile::P95)?;
    (found.value > limit && baseline.has_lighter_tail_than(&total.latency, limit)).then(|| Breach {
        signal: Signal::Latency,
        detail: format!("p95 rose to {} from a baseline of {}", show(found), show_duration(baseline.p95())),
    })
}

fn show(quantile: Quantile) -> String {
    format!("{}{}", if quantile.at_least { "at least " } else { "" }, show_duration(quantile.value))
}

/// The resource rules that a component breaks. Only limits of its own gate a target.
pub(super) fn usage_breaches(rules: &Rules, name: &str, usage: &StageUsage) -> Vec<Breach> {
    let over = |found: Option<f64>, limit: Option<Ratio>| found.filter(|found| limit.is_some_and(|l| *found > l.get()));
    let memory = |signal, limit| {
        let share = show_percent(over(usage.memory_utilization(), limit)?);
        let limit = show_bytes(usage.memory_limit_bytes? as f64);
        Some(Breach { signal, detail: format!("{name} memory reached {share} of {limit}") })
    };
    let cpu = || {
        let (share, quota) =
            (show_percent(over(usage.cpu_utilization, rules.cpu)?), show_number(usage.cpu_quota_cores?));
        Some(Breach { signal: Signal::Cpu, detail: format!("{name} CPU reached {share} of its {quota}-core quota") })
    };
    let throttling = || {
        let share = show_percent(over(usage.throttled_fraction, rules.throttling)?);
        Some(Breach {
            signal: Signal::Throttling,
            detail: format!("{name} was throttled in {share} of its CPU periods"),
        })
    };
    match usage.role {
        Role::Target => [memory(Signal::Memory, rules.memory), cpu(), throttling()].into_iter().flatten().collect(),
        Role::Host => memory(Signal::HostMemory, rules.host_memory).into_iter().collect(),
        Role::Generator | Role::Support => Vec::new(),
    }
}

/// Where CPU time that grows with the rate would meet the rule, if the stage broke it.
pub(super) fn cpu_bound_rate(rules: &Rules, phase: &Phase, saturated_rate: Option<f64>) -> Option<f64> {
    let limited =
        phase.components.values().filter(|usage| usage.role == Role::Target && usage.cpu_quota_cores.is_some());
    let excess = limited.filter_map(|usage| usage.cpu_utilization).reduce(f64::max)? / rules.cpu?.get();
    (excess > 1.0).then(|| saturated_rate.unwrap_or(phase.achieved_rate) / excess)
}

pub(super) fn metric_breach(rule: &MetricRule, value: f64) -> Option<Breach> {
    let above = rule.max.filter(|max| value > *max).map(|max| ("above", max));
    let (side, bound) = above.or(rule.min.filter(|min| value < *min).map(|min| ("below", min)))?;
    let detail = format!("{} was {}, {side} its limit of {}", rule.name, show_number(value), show_number(bound));
    Some(Breach { signal: Signal::Metric, detail })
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
    Some(Breach { signal: Signal::Cpu, detail })
}
