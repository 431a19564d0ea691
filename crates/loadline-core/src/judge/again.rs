//! Judges a saved run under another objective, from its histograms and without new load.

use std::time::Duration;

use super::{
    blame::{generator_limit, reason},
    breaches::complete,
    traffic::{limiting_operation, traffic_breaches, untested_objectives},
};
use crate::{
    conclude::{Ending, conclude, fixed_finding},
    objective::{Metric, Objective, Slo, UnknownMetric},
    record::{Mode, Profile, Report, Sample, StageKind, StageRecord, Verdict},
    resources::Role,
    rules::{Breach, GeneratorLimit, Rules, Signal},
    search::SearchResult,
    tally::{self, Counter},
    units::{Percentile, Rate, show_duration, show_percent, to_millis},
};

/// A bracket wider than this is wider than any search would have left it.
const COARSE: f64 = 1.05;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unjudgeable {
    #[error("the run is invalid, and another objective does not change that; run it again")]
    Invalid,
    #[error("the report holds no histograms for its stages, so only its own runner could judge it")]
    NoHistograms,
    #[error("the report was itself judged again; give the original run")]
    NotOriginal,
    #[error("a closed loop is judged on errors alone; give only errors=, or run again at a fixed --rate")]
    ClosedLoop,
    #[error("its recovery was timed against its own objective; run it again with this --slo")]
    Spike,
    #[error(transparent)]
    Metric(#[from] UnknownMetric),
}

pub fn judge_again(original: &Report, slo: &Slo) -> Result<Report, Unjudgeable> {
    if original.judged_again {
        return Err(Unjudgeable::NotOriginal);
    } else if matches!(original.verdict, Verdict::Invalid | Verdict::Interrupted) {
        return Err(Unjudgeable::Invalid);
    } else if original.stages.iter().all(|stage| stage.operations.is_empty()) {
        return Err(Unjudgeable::NoHistograms);
    } else if original.recovery.is_some() {
        return Err(Unjudgeable::Spike);
    } else if original.mode == Mode::Closed && !slo.objectives.is_empty() {
        return Err(Unjudgeable::ClosedLoop);
    }
    let mut recorded: Vec<_> =
        original.stages.iter().flat_map(|stage| tally::total(&stage.operations).timings.into_keys()).collect();
    recorded.sort();
    recorded.dedup();
    let metrics: Vec<_> = [Metric::LATENCY].into_iter().chain(recorded.into_iter().map(Metric::from)).collect();
    slo.objectives.iter().try_for_each(|objective| objective.check_metric(&metrics))?;
    let mut report = Report { rules: original.rules.clone().with_slo(slo), judged_again: true, ..original.clone() };
    report.notes.push(format!("Judged again under {slo}, with no new load."));
    if report.rules == original.rules {
        return Ok(report);
    }
    // Single requests after an overload were judged by no rule.
    let is_judged = |stage: &StageRecord| stage.kind.is_measured() && stage.kind != StageKind::Recovery;
    for (index, stage) in report.stages.iter_mut().enumerate().filter(|(_, stage)| is_judged(stage)) {
        judge_phase(stage, index, original, &report.rules);
    }
    let finding = match report.profile {
        Profile::Discover => proved(original, &report.stages, bracket(original, &report.stages)),
        _ => SearchResult {
            inconclusive: report
                .measured_stages()
                .find(|stage| is_undecided(stage))
                .and_then(|stage| stage.reason.clone()),
            ..fixed_finding(&report.stages)
        },
    };
    conclude(&mut report, &finding, Ending::Finished);
    if report.profile == Profile::Discover && report.verdict != Verdict::Invalid {
        report.notes.extend(doubts(original, &report));
    }
    Ok(report)
}

/// It breaks no rule now, but did not run for long enough to pass.
fn is_undecided(stage: &StageRecord) -> bool {
    !stage.stable && stage.breaches.is_empty() && stage.generator_limit.is_none()
}

fn judge_phase(stage: &mut StageRecord, index: usize, original: &Report, rules: &Rules) {
    let old = &original.rules;
    let mut breaches = traffic_breaches(rules, None, &stage.operations);
    if original.profile != Profile::Discover || matches!(stage.kind, StageKind::Confirm | StageKind::Proof) {
        breaches.extend(untested_objectives(rules, &stage.operations));
    }
    let has_quota =
        stage.components.values().any(|usage| usage.role == Role::Target && usage.cpu_quota_cores.is_some());
    let is_implied = |objective: &Objective, by: &Rules| by.objectives.iter().any(|other| other.implies(objective));
    // A breach stands unless its rule was loosened, since the totals may not show what the intervals did.
    let stands = |breach: &&Breach| match breach.signal {
        _ if breach.subject.as_ref().is_some_and(|subject| rules.slo_of(subject).is_some()) => true,
        Signal::Errors => rules.errors <= old.errors,
        Signal::Slo => match &breach.objective {
            Some(objective) => is_implied(objective, rules),
            // Older reports do not say which objective it was.
            None => !old.operations.is_empty() || old.objectives.iter().all(|objective| is_implied(objective, rules)),
        },
        // One operation's slowing shows in no total, and the baseline that it was judged by is not saved.
        Signal::Latency => rules.relative_latency.is_some() || breach.subject.is_some(),
        Signal::Cpu => has_quota,
        _ => true,
    };
    let mut others: Vec<_> = stage.breaches.iter().filter(stands).cloned().collect();
    let was_sequential = original.settings.budget_seconds.is_some() && original.settings.stage_duration_ms.is_none();
    if !matches!(original.profile, Profile::Smoke | Profile::Fixed) && !was_sequential {
        let end = stage.started_at + Duration::try_from_secs_f64(stage.window_seconds + 0.1).unwrap_or_default();
        let samples: Vec<_> =
            original.samples.iter().filter(|sample| sample.position == index && sample.at <= end).collect();
        let untried = rules.latency_objectives().filter(|limit| !stage.stable || !is_implied(limit, old));
        others.extend(untried.filter_map(|limit| slow_intervals(&samples, limit)));
        // A sample does not tell the failures that the plan expects from the others.
        if (!stage.stable || rules.errors < old.errors) && stage.total().count(Counter::ExpectedFailures) == 0 {
            others.extend(failing_intervals(&samples, rules));
        }
    }
    complete(&mut breaches, &others, &stage.components);

    // Blame was settled against the live baseline, which is not saved, so it stands wherever it still applies.
    let total = stage.total();
    stage.generator_limit = match stage.generator_limit {
        spoiled @ Some(GeneratorLimit::Missed(_) | GeneratorLimit::Lost | GeneratorLimit::CutOff) => spoiled,
        _ if breaches.is_empty() => None,
        None if stage.stable => generator_limit(rules, None, &total, &total, None, &breaches),
        settled => settled,
    };
    let ran_whole = stage.stable || stage.window_seconds >= stage.planned_seconds;
    stage.stable = breaches.is_empty() && stage.generator_limit.is_none() && ran_whole;
    let blamed = || limiting_operation(None, &stage.operations, &breaches);
    stage.limiting_operation = stage.limiting_operation.take().filter(|_| !breaches.is_empty()).or_else(blamed);
    stage.breaches = breaches;
    stage.reason = reason(stage);
    if is_undecided(stage) {
        stage.reason = Some("the stage was left early under the original rules, so it cannot pass these".to_owned());
    }
}

/// As in a live run, an interval needs 20 outcomes to count, and it takes two bad ones in a row.
fn twice_in_a_row(samples: &[&Sample], is_bad: impl Fn(&Sample) -> bool) -> bool {
    let counts = |sample: &Sample| outcomes(sample) >= 20.0 && is_bad(sample);
    samples.windows(2).any(|pair| counts(pair[0]) && counts(pair[1]))
}

fn outcomes(sample: &Sample) -> f64 {
    (sample.achieved_rate * sample.seconds).round() + sample.errors as f64
}

fn slow_intervals(samples: &[&Sample], objective: &Objective) -> Option<Breach> {
    let (percentile, limit) = (objective.statistic, objective.limit);
    let saved = |sample: &Sample| {
        let latency = &sample.latency;
        let known = [
            (Percentile::P50, latency.p50_ms),
            (Percentile::P95, latency.p95_ms),
            (Percentile::P99, latency.p99_ms),
            (Percentile::MAX, latency.max_ms),
        ];
        // A percentile that samples do not hold is at least the one below it that they do.
        known.into_iter().rfind(|(at, _)| *at <= percentile)?.1
    };
    twice_in_a_row(samples, |sample| saved(sample) > Some(to_millis(limit))).then(|| {
        let detail =
            format!("{percentile} was over its objective of {} in two intervals in a row", show_duration(limit));
        Breach { objective: Some(objective.clone()), ..Breach::new(Signal::Slo, detail) }
    })
}

fn failing_intervals(samples: &[&Sample], rules: &Rules) -> Option<Breach> {
    twice_in_a_row(samples, |sample| sample.errors as f64 / outcomes(sample) > rules.errors.get()).then(|| {
        Breach::new(Signal::Errors, format!("over {} of requests failed in two intervals in a row", rules.errors))
    })
}

fn offered(stage: &StageRecord) -> f64 {
    stage.target_rate.map_or(0.0, Rate::get)
}

/// The result never rises above the original one: a short stage above it may have lived off a queue or a burst
/// allowance, which only a confirmation would have shown.
fn bracket(original: &Report, stages: &[StageRecord]) -> SearchResult {
    let tried = || (0..stages.len()).filter(|&at| stages[at].tries_its_rate());
    if tried().next().is_none() {
        return SearchResult { unstable: original.unstable_stage, ..SearchResult::default() };
    }
    // The search itself dismissed the failures below its edge, by passing there later.
    let edge = original.unstable().map_or(f64::INFINITY, offered);
    let fails = |&at: &usize| {
        !stages[at].stable && !is_undecided(&stages[at]) && (original.stages[at].stable || offered(&stages[at]) >= edge)
    };
    let ceiling = original.stable().map_or(f64::INFINITY, offered);
    let passes = |&at: &usize| {
        let contradicts = |other: usize| {
            offered(&stages[other]) <= offered(&stages[at])
                && stages[other].planned_seconds >= stages[at].planned_seconds
        };
        stages[at].stable && offered(&stages[at]) < ceiling && !tried().filter(fails).any(contradicts)
    };
    let by_rate = |a: &usize, b: &usize| offered(&stages[*a]).total_cmp(&offered(&stages[*b]));
    let kept = original.stable_stage.filter(|&at| stages.get(at).is_some_and(|stage| stage.stable));
    let stable = kept.or_else(|| tried().filter(passes).max_by(by_rate));
    let floor = stable.map_or(0.0, |at| offered(&stages[at]));
    let mut unstable = tried().filter(fails).filter(|&at| offered(&stages[at]) > floor).min_by(by_rate);
    // Where the generator spoiled a try that was then repeated, the last try is the one that counted.
    unstable = unstable.and_then(|first| tried().filter(fails).rfind(|at| by_rate(at, &first).is_eq()));
    let inconclusive = (stable.is_none() && unstable.is_none())
        .then(|| "no stage ran for long enough to be judged under this objective".to_owned());
    // The same two stages leave the limit where it was.
    let range = original.limit_range.filter(|_| (stable, unstable) == (original.stable_stage, original.unstable_stage));
    SearchResult { stable, unstable, inconclusive, range, ..SearchResult::default() }
}

/// A safe capacity that was proved under random arrivals needs that stage to keep the new objective too.
fn proved(original: &Report, stages: &[StageRecord], finding: SearchResult) -> SearchResult {
    match original.proof_stage.filter(|_| finding.stable.is_some()) {
        Some(proof) if stages.get(proof).is_some_and(|stage| !stage.stable) => {
            let why = "the stage with random arrivals misses this objective, so no rate is known to be safe under it. \
                       Run discover with this --slo";
            SearchResult { inconclusive: Some(why.to_owned()), ..finding }
        }
        proof => SearchResult { proof, ..finding },
    }
}

fn doubts(original: &Report, report: &Report) -> Vec<String> {
    let again = "Run discover with this --slo";
    let Some(stable) = report.stable() else {
        return vec![format!("No rate that was run meets it, though a lower one may. {again} to search for one.")];
    };
    let mut doubts = Vec::new();
    match report.first_unstable_rate.map(|edge| edge.get() / offered(stable)) {
        None if !original.lower_bound => {
            doubts.push(format!(
                "No stage is known to break it, so the result has become a lower bound. {again} to find the limit."
            ));
        }
        Some(ratio) if ratio > COARSE => doubts.push(format!(
            "The bracket is coarse: the limit may lie up to {} above the last stable rate. {again} to narrow it.",
            show_percent(ratio - 1.0)
        )),
        _ => {}
    }
    if report.settings.stage_duration_ms.is_none() && stable.kind != StageKind::Confirm {
        doubts.push("The last stable rate is unconfirmed: it rests on one short stage.".to_owned());
    }
    doubts
}

#[cfg(test)]
mod tests;
