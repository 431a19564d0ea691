//! Derives a report's headline fields from its stages, so that a saved run can be concluded again.

use crate::{
    drift::Drift,
    failure::Class,
    judge::explain,
    record::{AtSafeCapacity, Bucket, Cost, Latency, LimitRange, Mode, Profile, Report, StageRecord, Verdict},
    resources::Role,
    rules::{GeneratorLimit, SAFETY_FACTOR, Signal},
    search::SearchResult,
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
pub fn fixed_finding(stages: &[StageRecord]) -> SearchResult {
    let measured = || stages.iter().enumerate().filter(|(_, stage)| stage.kind.is_measured());
    let spoiled = measured().find(|(_, stage)| stage.generator_limit.is_some());
    let unstable = spoiled.or_else(|| measured().find(|(_, stage)| !stage.stable)).map(|(index, _)| index);
    let stable = measured().next_back().map(|(index, _)| index).filter(|_| unstable.is_none());
    SearchResult { stable, unstable, ..SearchResult::default() }
}

pub fn conclude(report: &mut Report, finding: &SearchResult, ending: Ending) {
    (report.stable_stage, report.unstable_stage, report.proof_stage) =
        (finding.stable, finding.unstable, finding.proof);
    summarise_traffic(report);

    let (stable, unstable) = (report.stable().cloned(), report.unstable().cloned());
    let generator_limit = unstable.as_ref().and_then(|stage| stage.generator_limit);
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
    invalid.extend(stable.as_ref().filter(|_| ending == Ending::Finished).and_then(|stage| unwatched(report, stage)));
    invalid.extend(stable.as_ref().filter(|_| ending == Ending::Finished).and_then(|stage| never_held(report, stage)));
    let missed_faults = report.faults.iter().filter(|fault| !fault.landed);
    invalid.extend(missed_faults.map(|fault| format!("the fault on {} did not take effect", fault.service)));

    let restart =
        report.stages.iter().flat_map(|stage| &stage.breaches).find(|breach| breach.signal == Signal::Restart);
    (report.limiting_signal, report.saturation_reason) = match (restart, &unstable) {
        (Some(restart), _) => (Some(Signal::Restart), Some(restart.detail.clone())),
        (None, Some(stage)) if generator_limit.is_some() => (Some(Signal::Generator), stage.reason.clone()),
        (None, Some(stage)) => (stage.breaches.first().map(|breach| breach.signal), stage.reason.clone()),
        (None, None) => (None, None),
    };
    report.saturation_reason = finding.explanation.clone().or(report.saturation_reason.take());
    let limiting =
        unstable.as_ref().filter(|_| generator_limit.is_none()).and_then(|stage| stage.limiting_operation.as_ref());
    report.limiting_operation = limiting.map(ToString::to_string);
    report.last_stable_rate = stable.as_ref().map_or(0.0, |stage| stage.achieved_rate);
    report.first_unstable_rate =
        unstable.as_ref().filter(|_| generator_limit.is_none()).and_then(|stage| stage.target_rate);
    report.lower_bound = stable.is_some() && (unstable.is_none() || capped || !invalid.is_empty());
    report.limit_range = stable.as_ref().filter(|_| report.profile == Profile::Discover).map(|_| {
        let bracket = LimitRange { low: report.last_stable_rate, high: report.first_unstable_rate.map(Rate::get) };
        let range = finding.range.unwrap_or(bracket);
        LimitRange { high: range.high.filter(|_| !report.lower_bound), ..range }
    });
    report.recovery = report.stages.iter().find_map(|stage| stage.recovery);
    let soak = report
        .stages
        .iter()
        .enumerate()
        .rfind(|(_, stage)| stage.kind.is_measured() && report.profile == Profile::Soak);
    report.drift = soak.map(|(index, stage)| {
        Drift::of(stage, &report.samples.iter().filter(|it| it.position == index).collect::<Vec<_>>())
    });
    let filling =
        report.drift.as_ref().filter(|_| report.rules.memory_growth && unstable.is_none()).and_then(Drift::breach);
    if let Some(breach) = &filling {
        (report.limiting_signal, report.saturation_reason) = (Some(breach.signal), Some(breach.detail.clone()));
    }

    let proved = report.proof().and_then(|stage| stage.target_rate).map_or(f64::INFINITY, Rate::get);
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
    let stage =
        report.proof().or(report.stable()).filter(|_| report.safe_capacity > 0.0 && report.mode != Mode::Idle)?;
    let operations = stage.requests.outcomes() as f64;
    let requests = |it: &tally::OperationTally| it.tally.requests.outcomes() as f64 * it.steps.len().max(1) as f64;
    let seconds = stage.total().latency.mean()?.as_secs_f64() + report.settings.pauses.mean_seconds;
    Some(AtSafeCapacity {
        requests_per_second: report.safe_capacity * (stage.operations.iter().map(requests).sum::<f64>() / operations),
        concurrent_users: report.safe_capacity * seconds,
    })
}

/// Until its first operations end, a run has not reached the load of its rate. A smoke test claims no load.
fn never_held(report: &Report, stable: &StageRecord) -> Option<String> {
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
fn unwatched(report: &Report, stable: &StageRecord) -> Option<String> {
    let near =
        || report.measured_stages().filter(|stage| stage.target_rate >= stable.target_rate.map(|rate| rate.times(0.7)));
    let readings = report.stages.iter().flat_map(|stage| &stage.components);
    let mut limited = readings.filter(|(_, usage)| usage.role == Role::Target && usage.cpu_quota_cores.is_some());
    let was_seen =
        |name: &str| near().any(|stage| stage.components.get(name).is_some_and(|usage| usage.cpu_used_cores.is_some()));
    let (name, _) = limited
        .find(|(name, _)| !was_seen(name))
        .filter(|_| report.profile == Profile::Discover && report.rules.cpu.is_some())?;
    Some(format!("no stage near the result lasted for two readings of {name}'s CPU; lengthen --stage-duration"))
}

fn summarise_traffic(report: &mut Report) {
    // A target that fails from the first request is never measured, and its warm-up is all there is to show.
    let unmeasured = report.unstable().filter(|stage| !stage.kind.is_measured());
    let totals: Vec<_> = report.measured_stages().chain(unmeasured).map(StageRecord::total).collect();
    let measured: Tally = totals.iter().sum();
    report.requests = measured.requests;
    report.errors = measured.errors;
    if measured.requests.failed > 0 {
        report.errors.insert(Class::named("total"), measured.requests.failed);
    }

    let headline = tally::total(&report.headline_operations());
    let stages = report.headline_stages();
    let seconds: f64 = stages.iter().map(|stage| stage.window_seconds).sum();
    report.throughput = stages.iter().fold(0.0, |sum, stage| {
        sum + completion_rate(stage, report.settings.pauses.longest_seconds) * (stage.window_seconds / seconds)
    });
    report.latency = Latency::of(&headline);
    report.latency_histogram =
        headline.latency.buckets().map(|(edge, count)| Bucket { upper_bound_ms: to_millis(edge), count }).collect();
}

/// An overloaded stage's replies go on long after its window, so its achieved rate is one that the target never had.
fn completion_rate(stage: &StageRecord, pauses: f64) -> f64 {
    let seconds = stage.ended_at.duration_since(stage.started_at).as_secs_f64() - pauses;
    let fell_behind = stage.breaches.iter().any(|breach| breach.signal == Signal::Backlog);
    if fell_behind {
        stage.achieved_rate.min(stage.requests.succeeded as f64 / seconds.max(stage.window_seconds))
    } else {
        stage.achieved_rate
    }
}

fn costs(stage: &StageRecord) -> impl Iterator<Item = (String, Cost)> {
    let targets = stage.components.iter().filter(|(_, usage)| usage.role == Role::Target && stage.achieved_rate > 0.0);
    targets.map(|(name, usage)| {
        let cpu_seconds = usage.cpu_used_cores.map(|cores| cores / stage.achieved_rate);
        let working_set_bytes = usage.peak_working_set_bytes.map(|bytes| bytes as f64 / stage.achieved_rate);
        (name.clone(), Cost { cpu_seconds, working_set_bytes })
    })
}
