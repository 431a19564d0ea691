//! Finds the one generator among several that spoiled a stage. In the merged figures the others would hide it.

use std::cmp::Reverse;

use super::{
    Baseline,
    blame::{are_only, broken_limits, excess_miss, marked_lateness},
};
use crate::{
    failure::{self, Class},
    record::Culprit,
    rules::{Breach, GeneratorLimit, Rules, Signal},
    tally::{Tally, Timing},
    units::Percentile,
};

/// What one of several generators did in a stage.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GeneratorPart {
    pub name: String,
    pub tally: Tally,
    pub is_lost: bool,
}

impl GeneratorPart {
    /// Nothing of its own got through. A few timeouts could be chance.
    fn is_cut_off(&self) -> bool {
        let is_all = |class| self.tally.errors.get(&class) == Some(&self.tally.requests.outcomes());
        self.tally.never_connected()
            || (self.tally.requests.failed >= 3 && (is_all(failure::TIMEOUT) || is_all(Class::of_status(403))))
    }

    fn lateness(&self) -> std::time::Duration {
        self.tally.timing_at(Timing::Lateness, Percentile::P95).unwrap_or_default()
    }
}

/// The limit of some generators, if the others found the target within the rules that `evidence` breaks.
pub(super) fn uneven_limit(
    rules: &Rules,
    baseline: Option<&Baseline>,
    evidence: &Tally,
    breaches: &[Breach],
    parts: &[GeneratorPart],
) -> Option<GeneratorLimit> {
    let others = |is_suspect: &dyn Fn(&GeneratorPart) -> bool| {
        let rest: Tally = parts.iter().filter(|part| !is_suspect(part)).map(|part| &part.tally).sum();
        (parts.iter().any(is_suspect) && rest.requests.succeeded > 0).then_some(rest)
    };
    if !breaches.is_empty()
        && others(&GeneratorPart::is_cut_off).is_some_and(|rest| rest.error_rate() <= Some(rules.errors))
    {
        return Some(GeneratorLimit::CutOff);
    }
    let broken = broken_limits(rules, baseline, evidence);
    let is_late = |part: &GeneratorPart| {
        broken.iter().any(|&(percentile, limit, _)| marked_lateness(&part.tally, percentile, limit).is_some())
    };
    let rest = others(&is_late).filter(|_| are_only(breaches, &[Signal::Latency, Signal::Slo]))?;
    broken_limits(rules, baseline, &rest).is_empty().then_some(GeneratorLimit::Lateness)
}

/// The generators that a `limit` is about, the worst first.
pub(super) fn culprits(limit: Option<GeneratorLimit>, parts: &[GeneratorPart]) -> Vec<Culprit> {
    let latest = parts.iter().map(GeneratorPart::lateness).max().unwrap_or_default();
    let is_culprit = |part: &&GeneratorPart| match limit {
        Some(GeneratorLimit::Lost) => part.is_lost,
        Some(GeneratorLimit::CutOff) => part.is_cut_off(),
        Some(GeneratorLimit::Missed(_)) => excess_miss(&part.tally).is_some(),
        Some(GeneratorLimit::Lateness) => 2 * part.lateness() >= latest,
        Some(GeneratorLimit::Cap) | None => false,
    };
    let mut culprits: Vec<_> = parts.iter().filter(is_culprit).collect();
    culprits.sort_by_key(|part| Reverse((part.tally.requests.missed, part.lateness())));
    culprits.into_iter().map(|part| Culprit { name: part.name.clone(), requests: part.tally.requests }).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;

    use super::*;
    use crate::{
        judge::StageJudge,
        record::StageKind,
        schedule::Load,
        stage::{Judging, Stage},
        tally::{Miss, OperationTally, Tick},
        units::Rate,
    };

    fn serve(tally: &mut Tally, millis: u64, late: u64) {
        tally.succeed(Duration::from_millis(millis + late));
        tally.time(Timing::Lateness, Duration::from_millis(late));
    }

    /// Eight generators send 100 each. `usual` gives the outcomes of seven, and `odd` those of `g3`.
    fn judge(usual: fn(&mut Tally, u64), odd: fn(&mut Tally, u64)) -> (Option<GeneratorLimit>, String) {
        let part = |index| {
            let mut part = GeneratorPart { name: format!("g{index}"), ..GeneratorPart::default() };
            (0..100).for_each(|slot| if index == 3 { odd } else { usual }(&mut part.tally, slot));
            part
        };
        let parts: Vec<_> = (0..8).map(part).collect();
        let stage =
            Stage::new(StageKind::Stage, Load::Open(Rate::clamped(800.0)), Duration::from_secs(1), Judging::Totals);
        let mut watch = StageJudge::new(&stage, &Rules::default().with_slo(&"p95=33ms".parse().unwrap()), None);
        let operations =
            vec![OperationTally { tally: parts.iter().map(|part| &part.tally).sum(), ..OperationTally::default() }];
        watch.tick(&Tick { elapsed: stage.duration, operations, ..Tick::default() });
        let record = watch.finish("stage", Timestamp::UNIX_EPOCH, &parts).record;
        assert!(!record.stable);
        (record.generator_limit, record.culprits.into_iter().map(|culprit| culprit.name).collect())
    }

    #[test]
    fn one_late_generator_is_to_blame_only_if_the_others_pass() {
        let stuttering = |tally: &mut Tally, slot| serve(tally, 25, if slot < 36 { 80 } else { 0 });
        let mostly_quick = |tally: &mut Tally, slot| serve(tally, if slot < 2 { 40 } else { 25 }, 0);
        assert_eq!(judge(mostly_quick, stuttering), (Some(GeneratorLimit::Lateness), "g3".to_owned()));
        assert_eq!(judge(|tally, _| serve(tally, 40, 0), stuttering), (None, String::new()));
    }

    #[test]
    fn one_generators_misses_count_though_they_are_few_among_all() {
        let missing = |tally: &mut Tally, slot| if slot < 3 { tally.miss(Miss::Late, 1) } else { serve(tally, 25, 0) };
        assert_eq!(
            judge(|tally, _| serve(tally, 25, 0), missing),
            (Some(GeneratorLimit::Missed(Miss::Late)), "g3".to_owned())
        );
    }

    #[test]
    fn one_that_is_cut_off_is_named_but_a_target_that_refuses_is_not_excused() {
        let well = |tally: &mut Tally, _| serve(tally, 25, 0);
        assert_eq!(judge(well, |tally, _| tally.fail(failure::TLS)), (Some(GeneratorLimit::CutOff), "g3".to_owned()));
        assert_eq!(judge(well, |tally, _| tally.fail(Class::of_status(429))).0, None);
        assert_eq!(
            judge(
                |tally, _| tally.fail(failure::CONNECTION_REFUSED),
                |tally, _| tally.fail(failure::CONNECTION_REFUSED)
            )
            .0,
            None
        );
    }
}
