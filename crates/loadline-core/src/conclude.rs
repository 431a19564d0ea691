//! Derives a report's headline fields from its stages, so that a saved run can be concluded again.

use crate::{
    drift::Drift,
    failure::Class,
    judge::explain,
    record::{AtSafeCapacity, Bucket, Cost, Latency, LimitRange, Mode, Phase, Profile, Report, Verdict},
    resources::Role,
    rules::{GeneratorLimit, SAFETY_FACTOR, Signal},
    search::Finding,
    tally::{self, Tally},
    units::{Percentile, Rate, show_millis, to_millis},
};

/// A stage must last this many times as long as its slowest operation, or its load was mostly still building up.
pub const LEAST_LENGTHS: u32 = 2;

/// How far a run got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Interrupted,
    /// Saved between stages. This is what stays on disk if the process is killed.
    Unfinished,
}

/// The finding of a run whose stages were fixed in advance: it is stable only if every one of them is.
pub fn fixed_finding(phases: &[Phase]) -> Finding {
    let measured = || phases.iter().enumerate().filter(|(_, phase)| phase.kind.is_measured());
    let spoiled = measured().find(|(_, phase)| phase.generator_limit.is_some());
    let unstable = spoiled.or_else(|| measured().find(|(_, phase)| !phase.stable)).map(|(index, _)| index);
    let stable = measured().next_back().map(|(index, _)| index).filter(|_| unstable.is_none());
    Finding { stable, unstable, ..Finding::default() }
}

pub fn conclude(report: &mut Report, finding: &Finding, ending: Ending) {
    (report.stable_phase, report.unstable_phase, report.proof_phase) =
        (finding.stable, finding.unstable, finding.proof);
    summarise_traffic(report);

    let (stable, unstable) = (report.stable().cloned(), report.unstable().cloned());
    let generator_limit = unstable.as_ref().and_then(|phase| phase.generator_limit);
    // A search under a connection cap has still shown that the target carries the rate below it.
    let capped =
        generator_limit == Some(GeneratorLimit::Cap) && report.profile == Profile::Discover && stable.is_some();

    let mut invalid = Vec::new();
    match ending {
        Ending::Finished => {}
        Ending::Interrupted => invalid.push("run interrupted".to_owned()),
        Ending::Unfinished => invalid.push("run interrupted: it was still going when this report was saved".to_owned()),
    }
    invalid.extend(report.incidents.iter().map(ToString::to_string));
    // A loss is among the incidents.
    let is_said = capped || generator_limit == Some(GeneratorLimit::Lost);
    invalid.extend(unstable.as_ref().filter(|_| !is_said).and_then(explain));
    invalid.extend(finding.inconclusive.clone());
    invalid.extend(stable.as_ref().filter(|_| ending == Ending::Finished).and_then(|phase| unwatched(report, phase)));
    invalid.extend(stable.as_ref().filter(|_| ending == Ending::Finished).and_then(|phase| never_held(report, phase)));
    let missed_faults = report.faults.iter().filter(|fault| !fault.landed);
    invalid.extend(missed_faults.map(|fault| format!("the fault on {} did not take effect", fault.service)));

    let restart =
        report.phases.iter().flat_map(|phase| &phase.breaches).find(|breach| breach.signal == Signal::Restart);
    (report.limiting_signal, report.saturation_reason) = match (restart, &unstable) {
        (Some(restart), _) => (Some(Signal::Restart), Some(restart.detail.clone())),
        (None, Some(phase)) if generator_limit.is_some() => (Some(Signal::Generator), phase.reason.clone()),
        (None, Some(phase)) => (phase.breaches.first().map(|breach| breach.signal), phase.reason.clone()),
        (None, None) => (None, None),
    };
    report.saturation_reason = finding.explanation.clone().or(report.saturation_reason.take());
    let limiting =
        unstable.as_ref().filter(|_| generator_limit.is_none()).and_then(|phase| phase.limiting_operation.as_ref());
    report.limiting_operation = limiting.map(ToString::to_string);
    report.last_stable_rate = stable.as_ref().map_or(0.0, |phase| phase.achieved_rate);
    report.first_unstable_rate =
        unstable.as_ref().filter(|_| generator_limit.is_none()).and_then(|phase| phase.target_rate);
    report.lower_bound = stable.is_some() && (unstable.is_none() || capped || !invalid.is_empty());
    report.limit_range = stable.as_ref().filter(|_| report.profile == Profile::Discover).map(|_| {
        let bracket = LimitRange { low: report.last_stable_rate, high: report.first_unstable_rate.map(Rate::get) };
        let range = finding.range.unwrap_or(bracket);
        LimitRange { high: range.high.filter(|_| !report.lower_bound), ..range }
    });
    report.recovery = report.phases.iter().find_map(|phase| phase.recovery);
    let soak = report
        .phases
        .iter()
        .enumerate()
        .rfind(|(_, phase)| phase.kind.is_measured() && report.profile == Profile::Soak);
    report.drift = soak.map(|(index, phase)| {
        Drift::of(phase, &report.samples.iter().filter(|it| it.phase == index).collect::<Vec<_>>())
    });
    let filling =
        report.drift.as_ref().filter(|_| report.rules.memory_growth && unstable.is_none()).and_then(Drift::breach);
    if let Some(breach) = &filling {
        (report.limiting_signal, report.saturation_reason) = (Some(breach.signal), Some(breach.detail.clone()));
    }

    let proved = report.proof().and_then(|phase| phase.target_rate).map_or(f64::INFINITY, Rate::get);
    let sizes = report.sizing && invalid.is_empty() && filling.is_none();
    report.safe_capacity = if sizes { proved.min(SAFETY_FACTOR * report.last_stable_rate) } else { 0.0 };
    if report.mode == Mode::Idle {
        report.safe_capacity = (report.safe_capacity + 1e-6).floor();
    }
    report.resource_per_successful_operation = stable.iter().flat_map(costs).collect();
    report.at_safe_capacity = at_safe_capacity(report);
    report.verdict = match ending {
        Ending::Interrupted => Verdict::Interrupted,
        _ if !invalid.is_empty() => Verdict::Invalid,
        _ if stable.is_some() && filling.is_none() => Verdict::Passed,
        _ => Verdict::Failed,
    };
    report.invalid_reasons = invalid;
}

/// By Little's law, from the stage nearest to the safe capacity.
fn at_safe_capacity(report: &Report) -> Option<AtSafeCapacity> {
    let phase =
        report.proof().or(report.stable()).filter(|_| report.safe_capacity > 0.0 && report.mode != Mode::Idle)?;
    let operations = phase.requests.outcomes() as f64;
    let requests = |it: &tally::OperationTally| it.tally.requests.outcomes() as f64 * it.steps.len().max(1) as f64;
    let seconds = phase.total().latency.mean()?.as_secs_f64() + report.settings.pauses.mean_seconds;
    Some(AtSafeCapacity {
        requests_per_second: report.safe_capacity * (phase.operations.iter().map(requests).sum::<f64>() / operations),
        concurrent_users: report.safe_capacity * seconds,
    })
}

/// Until its first operations end, a run has not reached the load of its rate. A smoke test claims no load.
fn never_held(report: &Report, stable: &Phase) -> Option<String> {
    let medians = stable.operations.iter().filter_map(|it| it.tally.latency.percentile(Percentile::P50));
    let length = report.settings.pauses.longest_seconds + medians.max()?.as_secs_f64();
    let claims_load = report.mode == Mode::Open && matches!(report.profile, Profile::Fixed | Profile::Soak);
    (claims_load && stable.window_seconds < f64::from(LEAST_LENGTHS) * length).then(|| {
        let [length, ran, needed] = [length, stable.window_seconds, (f64::from(LEAST_LENGTHS) * length + 0.5).ceil()].map(|it| show_millis(it * 1e3));
        format!(
            "the full load was never held: an operation lasts up to {length} with its pauses, and load was sent for only \
             {ran}. Give a --duration of {needed} or more"
        )
    })
}

/// A discovery whose stages were too short for an observer could have run straight past a CPU limit.
fn unwatched(report: &Report, stable: &Phase) -> Option<String> {
    let near =
        || report.measured_phases().filter(|phase| phase.target_rate >= stable.target_rate.map(|rate| rate.times(0.7)));
    let readings = report.phases.iter().flat_map(|phase| &phase.components);
    let mut limited = readings.filter(|(_, usage)| usage.role == Role::Target && usage.cpu_quota_cores.is_some());
    let was_seen =
        |name: &str| near().any(|phase| phase.components.get(name).is_some_and(|usage| usage.cpu_used_cores.is_some()));
    let (name, _) = limited
        .find(|(name, _)| !was_seen(name))
        .filter(|_| report.profile == Profile::Discover && report.rules.cpu.is_some())?;
    Some(format!("no stage near the result lasted for two readings of {name}'s CPU; lengthen --stage-duration"))
}

fn summarise_traffic(report: &mut Report) {
    // A target that fails from the first request is never measured, and its warm-up is all there is to show.
    let unmeasured = report.unstable().filter(|phase| !phase.kind.is_measured());
    let totals: Vec<_> = report.measured_phases().chain(unmeasured).map(Phase::total).collect();
    let measured: Tally = totals.iter().sum();
    report.requests = measured.requests;
    report.errors = measured.errors;
    if measured.requests.failed > 0 {
        report.errors.insert(Class::named("total"), measured.requests.failed);
    }

    let headline = tally::total(&report.headline_operations());
    let phases = report.headline_phases();
    let seconds: f64 = phases.iter().map(|phase| phase.window_seconds).sum();
    report.throughput = phases.iter().fold(0.0, |sum, phase| {
        sum + completion_rate(phase, report.settings.pauses.longest_seconds) * (phase.window_seconds / seconds)
    });
    report.latency = Latency::of(&headline);
    report.latency_histogram =
        headline.latency.buckets().map(|(edge, count)| Bucket { upper_bound_ms: to_millis(edge), count }).collect();
}

/// An overloaded stage's replies go on long after its window, so its achieved rate is one that the target never had.
fn completion_rate(phase: &Phase, pauses: f64) -> f64 {
    let seconds = phase.ended_at.duration_since(phase.started_at).as_secs_f64() - pauses;
    let fell_behind = phase.breaches.iter().any(|breach| breach.signal == Signal::Backlog);
    if fell_behind {
        phase.achieved_rate.min(phase.requests.succeeded as f64 / seconds.max(phase.window_seconds))
    } else {
        phase.achieved_rate
    }
}

fn costs(phase: &Phase) -> impl Iterator<Item = (String, Cost)> {
    let targets = phase.components.iter().filter(|(_, usage)| usage.role == Role::Target && phase.achieved_rate > 0.0);
    targets.map(|(name, usage)| {
        let cpu_seconds = usage.cpu_used_cores.map(|cores| cores / phase.achieved_rate);
        let working_set_bytes = usage.peak_working_set_bytes.map(|bytes| bytes as f64 / phase.achieved_rate);
        (name.clone(), Cost { cpu_seconds, working_set_bytes })
    })
}
