//! The stage policy with a fixed stage length: double the rate until it fails, then try midpoints.

use super::{
    evidence::{Evidence, TrialOutcome},
    stages::{StageBuilder, StagePurpose},
};
use crate::{record::StageKind, stage::Stage, units::Rate};

/// Midpoints are tried while the edge is more than this many times the best rate.
const PRECISION: f64 = 1.05;

pub(super) fn next(evidence: &Evidence, stages: &StageBuilder, midpoints: u32) -> Option<Stage> {
    let best = evidence.stable()?;
    let tried =
        evidence.trials().filter(|trial| trial.kind == StageKind::Refine && trial.outcome != TrialOutcome::Spoiled);
    let has_midpoints_left = tried.count() < midpoints as usize && !stages.settings.idle;
    let (purpose, rate) = match evidence.edge(Some(best)) {
        None if best.rate < stages.ceiling() => (StagePurpose::Climb, best.rate.times(2.0).min(stages.ceiling())),
        Some(edge) if evidence.deserves_another_try(edge) => (StagePurpose::Climb, edge.rate),
        Some(edge) if has_midpoints_left && edge.rate > best.rate.times(PRECISION) => {
            (StagePurpose::Midpoint, Rate::clamped(best.rate.get().midpoint(edge.rate.get())))
        }
        _ => return None,
    };
    Some(stages.stage(purpose, rate))
}
