//! The search for how many idle sessions a target holds: double, and unless stages have a fixed length, narrow
//! and confirm. Every rate here is a whole count of sessions.

use std::time::Duration;

use super::{Policy, SECOND, Settings, bracket::Bracket};
use crate::{
    record::PhaseKind,
    schedule::Load,
    stage::{Judging, Stage},
    units::Rate,
};

const USUAL_START: u64 = 100;
const PRECISION: f64 = 1.05;
/// Bounds on the time from one opening to the next.
const SPACING: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(20));

/// `opening` is how long one session takes to open.
pub(super) fn next(bracket: &Bracket, settings: &Settings, opening: Duration) -> Option<Stage> {
    let count = |rate: Rate| (rate.get() as u64).max(1);
    let ceiling = settings.ceiling.map_or(u64::MAX, count);
    let is_adaptive = settings.policy == Policy::Adaptive;
    // Once a long stage has failed where a short one passed, only long ones can be believed.
    let kind = |usual| if bracket.failed_confirmations > 0 { PhaseKind::Confirm } else { usual };
    let (kind, sessions) = match (bracket.best(), bracket.edge()) {
        (None, None) => (PhaseKind::Stage, start(settings)),
        (_, Some(edge)) if edge.is_generators && edge.tries < 3 => (kind(PhaseKind::Stage), count(edge.rate)),
        // A failure on the climb may be a passing fault, and everything after it would be wasted on it.
        (best, Some(edge))
            if is_adaptive && edge.tries == 1 && best.is_none_or(|best| edge.rate > best.rate.times(1.9)) =>
        {
            (kind(PhaseKind::Refine), count(edge.rate))
        }
        (None, Some(edge)) if count(edge.rate) > 1 => (kind(PhaseKind::Stage), count(edge.rate) / 2),
        (Some(best), None) if count(best.rate) < ceiling => (PhaseKind::Stage, ceiling.min(2 * count(best.rate))),
        (Some(best), edge) if is_adaptive => {
            let (low, high) = (count(best.rate), edge.filter(|edge| !edge.is_generators).map(|edge| count(edge.rate)));
            let open = high.filter(|high| *high > low + 1 && *high as f64 > PRECISION * low as f64);
            match open.filter(|_| best.confirmed || bracket.failed_confirmations == 0) {
                Some(high) => (kind(PhaseKind::Refine), low.midpoint(high)),
                None if best.confirmed => return None,
                None if edge
                    .is_some_and(|edge| !edge.failed_confirmation && (edge.tries == 1 || edge.stage < best.stage)) =>
                {
                    (PhaseKind::Refine, count(edge?.rate))
                }
                None => (PhaseKind::Confirm, low),
            }
        }
        _ => return None,
    };
    // Sessions open about one at a time, so that a limit on the pace of opening is not taken for one on their number.
    let ramp = (3 * opening).clamp(SPACING.0, SPACING.1).mul_f64(sessions as f64);
    let duration = match settings.policy {
        Policy::Doubling { stage, .. } => stage,
        Policy::Adaptive if kind == PhaseKind::Confirm => 2 * ramp.max(15 * SECOND).max(4 * settings.observer_period),
        Policy::Adaptive => 2 * ramp.max(2 * SECOND).max(2 * settings.observer_period),
    };
    // The target gets a moment to let go of the last stage's sessions.
    let pause =
        if bracket.best().is_some() || bracket.edge().is_some() { SECOND.min(duration / 2) } else { Duration::ZERO };
    Some(Stage { pause, ..Stage::new(kind, Load::Idle { sessions }, duration, Judging::Intervals) })
}

pub(super) fn start(settings: &Settings) -> u64 {
    let asked = settings.start.map_or(USUAL_START, |rate| rate.get() as u64);
    asked.min(settings.ceiling.map_or(u64::MAX, |rate| rate.get() as u64)).max(1)
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Search, Step},
        *,
    };
    use crate::{record::Phase, stage::Judged};

    /// The counts tried, and the one that the result rests on.
    fn search(policy: Policy, ceiling: Option<f64>, holds: impl Fn(u64, Duration) -> bool) -> (Vec<u64>, Option<u64>) {
        let settings = Settings { idle: true, policy, ceiling: ceiling.map(Rate::clamped), ..Settings::default() };
        let (mut search, mut tried) = (Search::new(settings), Vec::new());
        loop {
            match search.next_step() {
                Step::Run(Stage { kind, load: load @ Load::Idle { sessions }, duration, .. }) => {
                    let phase = Phase {
                        kind,
                        target_rate: load.level(),
                        stable: holds(sessions, duration),
                        ..Phase::default()
                    };
                    search.record(&Judged { phase, saturated_rate: None, cpu_bound_rate: None, drain: Duration::ZERO });
                    tried.push(sessions);
                }
                Step::Run(stage) => panic!("not an idle stage: {stage:?}"),
                Step::Done(finding) => return (tried.clone(), finding.stable.map(|stage| tried[stage])),
            }
        }
    }

    #[test]
    fn a_fixed_stage_length_doubles_and_tries_no_midpoints() {
        let fixed = Policy::Doubling { stage: SECOND, midpoints: 5 };
        assert_eq!(search(fixed, None, |count, _| count <= 700), (vec![100, 200, 400, 800], Some(400)));
        assert_eq!(search(fixed, Some(300.0), |_, _| true), (vec![100, 200, 300], Some(300)));
        assert_eq!(search(fixed, None, |_, _| false), (vec![100, 50, 25, 12, 6, 3, 1], None));
    }

    #[test]
    fn the_adaptive_search_narrows_to_whole_sessions() {
        for limit in [1, 7, 99, 700, 10_000] {
            let found = search(Policy::Adaptive, None, |count, _| count <= limit).1.unwrap();
            assert!(found <= limit && found as f64 >= limit as f64 / PRECISION, "{found} for {limit}");
        }
    }

    #[test]
    fn a_passing_fault_is_not_the_limit() {
        for unlucky in 0..6 {
            let stage = std::cell::Cell::new(0);
            let found =
                search(Policy::Adaptive, None, |count, _| stage.replace(stage.get() + 1) != unlucky && count <= 700).1;
            assert!(found > Some(660), "{found:?} when stage {unlucky} fails");
        }
    }

    #[test]
    fn only_a_long_stage_is_believed() {
        let holds = |count, duration| count <= if duration < 20 * SECOND { 900 } else { 300 };
        assert_eq!(search(Policy::Adaptive, None, holds).1, Some(300));
    }
}
