//! The stage policy with a fixed stage length: double the rate until it fails, then try midpoints.

use std::time::Duration;

use super::{
    Settings, Trial,
    bracket::{Bracket, Pass},
};
use crate::{record::PhaseKind, units::Rate};

/// Midpoints are tried while the edge is more than this many times the best rate.
const PRECISION: f64 = 1.05;

pub(super) fn next(
    bracket: &Bracket,
    best: Pass,
    settings: &Settings,
    duration: Duration,
    midpoints: u32,
) -> Option<Trial> {
    let ceiling = settings.ceiling.unwrap_or(Rate::MAX);
    let (kind, rate) = match bracket.edge() {
        None if best.rate < ceiling => (PhaseKind::Stage, best.rate.times(2.0).min(ceiling)),
        Some(edge) if edge.is_generators && edge.tries < 3 => (PhaseKind::Stage, edge.rate),
        Some(edge) if bracket.midpoints < midpoints && edge.rate > best.rate.times(PRECISION) => {
            (PhaseKind::Refine, Rate::clamped(best.rate.get().midpoint(edge.rate.get())))
        }
        _ => return None,
    };
    Some(Trial { kind, rate, duration, skips_recovery: false })
}
