//! Tells a limit of the generator from one of the target. The generator never takes the target's place.

use std::time::Duration;

use super::Baseline;
use crate::{
    failure::Class,
    record::StageRecord,
    rules::{Breach, GeneratorLimit, MISS_LIMIT, Rules, Signal},
    tally::{Counter, Miss, Tally, Timing},
    units::{Percentile, Ratio, show_count, show_duration},
};

/// `total` covers the stage; `evidence` only the part of it in which `breaches` were found. `missed` is
/// the [`excess_miss`] of the stage, or of any one generator.
pub(super) fn generator_limit(
    rules: &Rules,
    baseline: Option<&Baseline>,
    total: &Tally,
    evidence: &Tally,
    missed: Option<Miss>,
    breaches: &[Breach],
) -> Option<GeneratorLimit> {
    if let Some(miss) = missed {
        // An overloaded target's backlog uses up sockets too. Then the misses are its symptom.
        let target_slowed =
            miss != Miss::Late && baseline.is_some() && !breaches.is_empty() && !wire_is_flat(baseline, total);
        return (!target_slowed).then_some(GeneratorLimit::Missed(miss));
    }
    if are_only(breaches, &[Signal::Latency, Signal::Slo]) && passes_but_for_lateness(rules, baseline, evidence) {
        return Some(GeneratorLimit::Lateness);
    }
    if !breaches.is_empty() && held_back_by_itself(total) {
        return Some(GeneratorLimit::Lateness);
    }
    let queued = Ratio::of(evidence.count(Counter::CapWaits), evidence.requests.outcomes()) > Some(Ratio::percent(5.0));
    let only_waiting = evidence.unexpected_failures() == evidence.count(Counter::Timeouts)
        && are_only(breaches, &[Signal::Latency, Signal::Slo, Signal::Backlog, Signal::Errors]);
    (queued && only_waiting && wire_is_flat(baseline, evidence)).then_some(GeneratorLimit::Cap)
}

/// A generator that is slow to read replies fills a stage's cap as a slow target would. It is then about as late to
/// begin its slots as the target seems to be in answering them.
fn held_back_by_itself(total: &Tally) -> bool {
    let held_back = Ratio::of(total.count(Counter::HeldBack), total.requests.outcomes()) > Some(Ratio::percent(5.0));
    let median = |timing| total.timing_at(timing, Percentile::P50);
    held_back && median(Timing::Lateness).zip(median(Timing::Wire)).is_some_and(|(late, wire)| 4 * late > wire)
}

/// The commonest cause of misses, when there are too many.
pub(super) fn excess_miss(total: &Tally) -> Option<Miss> {
    let share = Ratio::of(total.requests.missed, total.requests.scheduled)?;
    let (miss, _) = total.misses.iter().max_by_key(|(_, count)| **count)?;
    (share > MISS_LIMIT).then_some(*miss)
}

/// The mean, because a freeze delays only as many requests as there are connections, which no percentile
/// may show. With no baseline, it is flat unless some request spent about as long on the wire as others waited.
fn wire_is_flat(baseline: Option<&Baseline>, tally: &Tally) -> bool {
    let Some(wire) = tally.timings.get(&Timing::Wire) else { return false };
    match baseline.and_then(Baseline::mean_wire_time) {
        Some(usual) => wire.mean() <= Some(usual.mul_f64(1.5) + Duration::from_micros(100)),
        None => wire.percentile(Percentile::MAX).map(|longest| 2 * longest) < tally.latency.percentile(Percentile::P95),
    }
}

/// The objectives, and the relative rule once there is a baseline.
pub(super) fn latency_limits(
    rules: &Rules,
    baseline: Option<&Baseline>,
) -> impl Iterator<Item = (Percentile, Duration)> {
    let relative =
        rules.relative_latency.zip(baseline).map(|(rule, baseline)| (Percentile::P95, rule.limit(baseline.p95())));
    rules.latency_objectives().map(|objective| (objective.statistic, objective.limit)).chain(relative)
}

/// Each limit on latency that `tally` breaks: its percentile, the limit, and the latency found.
pub(super) fn broken_limits(
    rules: &Rules,
    baseline: Option<&Baseline>,
    tally: &Tally,
) -> Vec<(Percentile, Duration, Duration)> {
    let found = latency_limits(rules, baseline)
        .filter_map(|(percentile, limit)| Some((percentile, limit, tally.latency_at(percentile)?.value)));
    found.filter(|(_, limit, latency)| latency > limit).collect()
}

/// Lateness that is small beside the limit excuses nothing, or every stage that fails narrowly would be the generator's.
pub(super) fn marked_lateness(tally: &Tally, percentile: Percentile, limit: Duration) -> Option<Duration> {
    tally.timing_at(Timing::Lateness, percentile).filter(|late| *late >= limit / 5)
}

pub(super) fn are_only(breaches: &[Breach], signals: &[Signal]) -> bool {
    !breaches.is_empty() && breaches.iter().all(|breach| signals.contains(&breach.signal))
}

fn passes_but_for_lateness(rules: &Rules, baseline: Option<&Baseline>, evidence: &Tally) -> bool {
    let broken = broken_limits(rules, baseline, evidence);
    // A busy thread is as late to read a reply as to send a request, hence twice.
    let is_excused = |&(percentile, limit, latency): &(_, _, Duration)| {
        marked_lateness(evidence, percentile, limit).is_some_and(|late| latency <= limit + 2 * late)
    };
    !broken.is_empty() && broken.iter().all(is_excused)
}

/// Why a stage was not stable, in words.
pub(super) fn reason(stage: &StageRecord) -> Option<String> {
    let details: Vec<_> = stage.breaches.iter().map(|breach| breach.detail.as_str()).collect();
    explain(stage).or((!details.is_empty()).then(|| details.join("; ")))
}

/// Why a stage says nothing about the target, with the remedy. `None` if it does say something.
pub fn explain(stage: &StageRecord) -> Option<String> {
    let total = stage.total();
    let (who, requests) = match &stage.culprits[..] {
        [] => ("the generator".to_owned(), total.requests),
        [only] => (format!("the generator `{}`", only.name), only.requests),
        [worst, others @ ..] => {
            (format!("the generator `{}` (like {} more)", worst.name, others.len()), worst.requests)
        }
    };
    Some(match stage.generator_limit? {
        GeneratorLimit::Lost => format!("{who} was lost, so the stage did not have its whole load"),
        GeneratorLimit::CutOff => format!(
            "{who} could not reach the target ({}), though others could. Check its route, firewall, DNS and trusted certificates",
            total.commonest_error().map_or("", Class::as_str)
        ),
        GeneratorLimit::Missed(miss) => {
            let cause = match miss {
                Miss::Late => "it reached them over 100 ms late. Give it more or quieter cores (--threads), add generators (--on), or lower the rate",
                Miss::Descriptors => "it ran out of file descriptors. Raise the hard limit (ulimit -Hn) on its machine",
                Miss::Ports => "it ran out of local ports. Reuse connections, or widen net.ipv4.ip_local_port_range on its machine",
                Miss::InFlight => "it reached its in-flight cap of 65,536 unfinished operations. Lower the rate or --timeout",
                Miss::Auth => "it could get no OAuth token. Check the token endpoint and the credentials",
            };
            let (missed, scheduled) = (show_count(requests.missed), show_count(requests.scheduled));
            format!("{who} missed {missed} of {scheduled} requests: {cause}")
        }
        GeneratorLimit::Lateness => format!(
            "the stage would have passed but for {who}'s lateness (up to {}). Give it more or quieter cores",
            show_duration(total.timing_at(Timing::Lateness, Percentile::MAX).unwrap_or_default())
        ),
        GeneratorLimit::Cap => "requests queued in the generator for a connection or stream while the target's own time stayed flat. Raise or drop --connections".to_owned(),
    })
}
