//! Finds errors that come at any load, from the stages together. One small stage can pass by luck, and all cannot.

use super::{
    SearchResult,
    evidence::{Evidence, Trial, TrialOutcome},
};
use crate::{
    chance::{self, is_clearly_commoner},
    units::{Rate, Ratio, show_count, show_number},
};

const SIGNIFICANCE: f64 = 0.005;
/// The lighter stages must have had enough operations to expect this many failures, or they could be free of them.
const LEAST_EXPECTED: f64 = 6.0;

pub(super) enum ErrorFloor {
    AtEveryLoad(SearchResult),
    /// The errors so far are over the limit, and a stage at this rate would help to tell whether that is chance.
    NeedsSamples(Rate),
}

/// `None` while the errors at low load are within `limit`.
pub(super) fn find(evidence: &Evidence, limit: Ratio) -> Option<ErrorFloor> {
    // Errors above a rate that is believed are those of an overload, unless that rate's own stage was lucky.
    let highest = evidence
        .stable()
        .filter(|stable| stable.is_decided && stable.errors.1 as f64 * limit.get() >= 3.0)
        .map_or(Rate::MAX, |stable| stable.rate);
    let mut trials: Vec<_> =
        evidence.trials().filter(|it| it.outcome != TrialOutcome::Spoiled && it.rate <= highest).collect();
    trials.sort_by(|a, b| a.rate.get().total_cmp(&b.rate.get()));
    // From the lowest rate up, stages are pooled unless they have a clearly different share of errors.
    let differs = |a, b| is_clearly_commoner(a, b, 1.0, SIGNIFICANCE) || is_clearly_commoner(b, a, 1.0, SIGNIFICANCE);
    let mut pool = Vec::new();
    for same_rate in trials.chunk_by(|a, b| a.rate == b.rate) {
        if !differs(pooled(same_rate), pooled(&pool)) {
            pool.extend(same_rate);
        }
    }

    let (failures, outcomes) = pooled(&pool);
    let share = Ratio::of(failures, outcomes).filter(|share| *share > limit)?;
    let failed = pool.iter().find(|trial| trial.broke_errors)?;
    let (lowest, highest) = (pool.first()?.rate, pool.iter().rfind(|trial| trial.errors.0 > 0)?.rate);
    let light = &pool[..pool.partition_point(|trial| trial.rate <= highest.times(0.5))];
    let lighter = light.last().map_or(highest.times(0.5), |trial| trial.rate);
    // One rate alone may be an overload, and the way down from it is the search's. But once errors have come at a much
    // lighter load too, a rate that it believes may have passed by luck.
    let unless_lucky = evidence.stable().map(|_| ErrorFloor::NeedsSamples(lighter));
    if pooled(light).0 == 0 {
        return unless_lucky.filter(|_| evidence.proofs().any(|proof| proof.broke_errors));
    } else if share.get() * (pooled(light).1 as f64) < LEAST_EXPECTED {
        return Some(ErrorFloor::NeedsSamples(lighter));
    } else if Ratio::of(pooled(light).0, pooled(light).1) <= Some(limit) {
        return unless_lucky;
    } else if chance::of_at_least((failures, outcomes), limit.get()) > SIGNIFICANCE {
        return Some(ErrorFloor::NeedsSamples(highest));
    }
    let explanation = format!(
        "about {share} fail at every load tried, over the limit of {limit}: {} of {}, from {}/s to {}/s",
        show_count(failures),
        show_count(outcomes),
        show_number(lowest.get()),
        show_number(highest.get())
    );
    Some(ErrorFloor::AtEveryLoad(SearchResult {
        unstable: Some(failed.position),
        explanation: Some(explanation),
        ..SearchResult::default()
    }))
}

fn pooled(trials: &[&Trial]) -> (u64, u64) {
    trials.iter().fold((0, 0), |sum, trial| (sum.0 + trial.errors.0, sum.1 + trial.errors.1))
}
