//! The default stage policy: climb fast, jump to the throughput seen under overload, narrow, confirm.

use std::time::Duration;

use super::{
    SECOND, Settings, Trial,
    bracket::{Bracket, Edge, Pass},
    rounded, time_for,
};
use crate::{
    record::PhaseKind,
    units::{Rate, Ratio},
};

/// The bracket is narrowed until its edges are this close.
const PRECISION: f64 = 1.02;
/// After a confirmation has failed, every further stage is a long one, so a wider bracket will do.
const COARSE_PRECISION: f64 = 1.05;
/// The generator's own limit is no result, and is not worth narrowing far.
const GENERATOR_PRECISION: f64 = 1.15;
/// Allows for the rounding of rates.
const SLACK: f64 = 1.001;

/// `None` when the best rate is confirmed and the edge above it is believed.
pub(super) fn next(bracket: &Bracket, best: Pass, settings: &Settings, pace: Duration) -> Option<Trial> {
    // Fewer than a hundred outcomes cannot show that errors are under 1%.
    let saw_errors = bracket.edge().is_some_and(|edge| edge.error_rate > Some(Ratio::percent(0.0)));
    let outcomes = settings.cycle.max(if saw_errors { 100 } else { 20 });
    let confirm_time = |rate| {
        (15 * SECOND).max(20 * pace.max(best.p95)).max(4 * settings.observer_period).max(time_for(outcomes, rate))
    };
    let trial = |kind, rate| {
        let short = time_for(20, rate).max(settings.observer_period * 2);
        let duration = match kind {
            PhaseKind::Stage => short.max(SECOND).max(6 * pace),
            // Long enough for an overload of 1 or 2% to show as a growing backlog.
            PhaseKind::Refine => short.max((40 * pace).clamp(2 * SECOND, 3 * SECOND)).max(12 * pace),
            _ => confirm_time(rate),
        };
        let duration = if bracket.is_noisy { duration.max((3 * duration).min(confirm_time(rate))) } else { duration };
        Some(Trial { kind, rate, duration, skips_recovery: false })
    };
    let confirm_best = || if best.confirmed { None } else { trial(PhaseKind::Confirm, best.rate) };

    let Some(edge) = bracket.edge() else {
        let ceiling = settings.ceiling.unwrap_or(Rate::MAX);
        // Overshooting a fast target fourfold would bury it in connections.
        let higher = best.rate.times(if best.rate.get() < 500.0 { 4.0 } else { 2.0 });
        return if best.rate < ceiling {
            trial(PhaseKind::Stage, rounded(higher).min(ceiling))
        } else {
            confirm_best()
        };
    };
    let gap = edge.rate.get() / best.rate.get();
    let precision = match edge {
        Edge { is_generators: true, .. } => GENERATOR_PRECISION,
        Edge { failed_confirmation: true, .. } => COARSE_PRECISION,
        // Rates less than two requests a stage apart cannot be told apart.
        _ => {
            let slots = trial(PhaseKind::Refine, best.rate)?.duration.as_secs_f64() * best.rate.get();
            (1.0 + 2.0 / slots).clamp(PRECISION, COARSE_PRECISION)
        }
    };

    if edge.failed_confirmation {
        if edge.is_generators && edge.tries < 3 {
            return trial(PhaseKind::Confirm, edge.rate);
        }
        if !best.confirmed {
            return trial(PhaseKind::Confirm, step_down(bracket, edge));
        }
        // A rate above what the target completed under a long overload could only pass on borrowed time.
        let at_throughput = edge.saturated && bracket.guess() == Some(best.rate);
        return trial(PhaseKind::Confirm, midpoint(best.rate, edge.rate))
            .filter(|_| gap > precision * SLACK && !at_throughput);
    }
    // A narrow failure on the climb may be chance, and narrowing under it would waste many stages.
    let may_be_chance = edge.tries == 1 && !edge.is_generators && !bracket.explains(edge) && gap > 1.5;
    // One bad spell can cover two stages, so the last try must follow the narrowing.
    let believed = edge.tries >= if edge.is_generators { 3 } else { 2 } && (edge.stage > best.stage || best.confirmed);
    if may_be_chance || (gap <= precision * SLACK && !believed) {
        // A pause or a few stray errors can fail a short stage at any rate. Unless an overload has shown the limit to
        // be here, only a long stage is believed. The repeat of a true failure is left early anyway.
        let short = trial(PhaseKind::Refine, edge.rate)?;
        let is_plain = bracket.explains(edge) || edge.is_generators;
        return Some(Trial {
            duration: if is_plain { short.duration.mul_f64(1.5) } else { confirm_time(edge.rate) },
            ..short
        });
    }
    if gap <= precision * SLACK {
        return confirm_best();
    }
    let rate = between(best.rate, edge.rate, bracket.aim());
    // Going straight to the guess keeps a rate limiter's burst allowance empty, so it cannot flatter the stage.
    let skips_recovery = bracket.refused() && Some(rate) == bracket.guess();
    trial(PhaseKind::Refine, rate).map(|trial| Trial { skips_recovery, ..trial })
}

/// The guess if it is still open. Otherwise small steps away from it, since it is usually nearly right,
/// and then midpoints.
fn between(low: Rate, high: Rate, guess: Option<Rate>) -> Rate {
    let middle = midpoint(low, high);
    let Some(guess) = guess else { return middle };
    let step = |distance: f64| match distance {
        ..1.01 => Some(PRECISION),
        ..1.05 => Some(PRECISION * PRECISION),
        _ => None,
    };
    if guess <= low.times(1.005) {
        step(low.get() / guess.get()).map_or(middle, |step| rounded(low.times(step)).min(middle))
    } else if guess >= high.times(0.995) {
        step(guess.get() / high.get()).map_or(middle, |step| rounded(high.times(1.0 / step)).max(middle))
    } else {
        guess
    }
}

/// Steps grow with each failed confirmation, for a target whose trouble only shows in long stages.
fn step_down(bracket: &Bracket, edge: Edge) -> Rate {
    let step = if edge.is_generators { GENERATOR_PRECISION } else { PRECISION };
    let doublings = bracket.failed_confirmations.saturating_sub(if edge.is_generators { 1 } else { 2 }).min(5);
    let lower = rounded(edge.rate.times(step.powi(-(1 << doublings)).max(0.5)));
    let guesses = bracket.guess().filter(|_| edge.saturated).into_iter().chain(bracket.cpu_guess());
    guesses.filter(|guess| *guess >= edge.rate.times(0.5)).fold(lower, Rate::min)
}

fn midpoint(low: Rate, high: Rate) -> Rate {
    rounded(Rate::clamped((low.get() * high.get()).sqrt()))
}
