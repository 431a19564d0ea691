//! What a search knows: the rates that passed, the rates that failed, and a guess between them.

use std::time::Duration;

use crate::{
    record::{Phase, PhaseKind},
    rules::{GeneratorLimit, Signal},
    stage::Judged,
    tally::Counter,
    units::{Rate, Ratio},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Pass {
    pub rate: Rate,
    pub stage: usize,
    pub confirmed: bool,
    pub p95: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Edge {
    pub rate: Rate,
    pub stage: usize,
    /// How many stages have failed at this rate.
    pub tries: u32,
    /// The generator was overloaded in every one of them.
    pub is_generators: bool,
    /// The target fell behind the rate, as opposed to merely breaking a rule.
    pub saturated: bool,
    pub failed_confirmation: bool,
    pub failures: u64,
    pub timed_out: bool,
    pub error_rate: Option<Ratio>,
}

/// Every pass is below every edge: a verdict removes those that it contradicts.
#[derive(Debug, Clone, Default)]
pub(super) struct Bracket {
    passes: Vec<Pass>,
    edges: Vec<Edge>,
    /// The throughput last seen under overload.
    throughput: Option<f64>,
    /// The latest estimate of where the CPU rule begins to fail.
    cpu_bound: Option<f64>,
    /// In that overload the target refused quickly and let no work pile up.
    refused: bool,
    doubts: u32,
    /// The throughput under the last overload that was too great to be chance.
    plain_limit: Option<f64>,
    /// A rate that failed with no overload in sight has since passed, so short stages are not to be trusted.
    pub is_noisy: bool,
    pub failed_confirmations: u32,
    pub midpoints: u32,
}

impl Bracket {
    pub fn best(&self) -> Option<Pass> {
        self.passes.last().copied()
    }

    pub fn edge(&self) -> Option<Edge> {
        self.edges.last().copied()
    }

    /// Just under the throughput seen under overload.
    pub fn guess(&self) -> Option<Rate> {
        self.throughput.map(|throughput| super::rounded(Rate::clamped(0.99 * throughput)))
    }

    /// Just under where the target's CPU would break its rule, which is short of any overload.
    pub fn cpu_guess(&self) -> Option<Rate> {
        self.cpu_bound.map(|rate| super::rounded(Rate::clamped(0.99 * rate)))
    }

    /// The lower of the two guesses.
    pub fn aim(&self) -> Option<Rate> {
        self.guess().into_iter().chain(self.cpu_guess()).reduce(Rate::min)
    }

    /// Whether a plain overload has shown the target's throughput to end about here, or below.
    pub fn explains(&self, edge: Edge) -> bool {
        self.plain_limit.is_some_and(|limit| limit < 1.15 * edge.rate.get())
    }

    /// The best pass that no overload has since cast doubt on.
    pub fn best_undoubted(&self) -> Option<Pass> {
        let is_undoubted =
            |pass: &&Pass| pass.confirmed || self.plain_limit.is_none_or(|limit| pass.rate.get() <= 1.02 * limit);
        self.passes.iter().rfind(is_undoubted).or(self.passes.first()).copied()
    }

    /// Whether this stage was refused down to the same throughput as the overload before it. That is a rate
    /// limiter whose burst allowance is spent, and not a sick target.
    pub fn repeats_refusal(&self, judged: &Judged) -> bool {
        let agrees =
            judged.saturated_rate.zip(self.plain_limit).is_some_and(|(now, before)| (now / before - 1.0).abs() < 0.15);
        agrees && only_refused(&judged.phase) && self.doubts < 2
    }

    pub fn forget_passes_above_guess(&mut self) {
        if let Some(guess) = self.guess() {
            self.doubts += 1;
            self.passes.retain(|pass| pass.rate <= guess);
        }
    }

    pub fn refused(&self) -> bool {
        self.refused
    }

    /// The guess failed straight after a refusal, so the target may have been harmed after all.
    pub fn distrust_refusal(&mut self) {
        self.refused = false;
    }

    pub fn pass(&mut self, phase: &Phase, stage: usize) {
        let Some(rate) = phase.target_rate else { return };
        self.midpoints += u32::from(phase.kind == PhaseKind::Refine);
        self.is_noisy |=
            self.edge().is_some_and(|edge| edge.rate <= rate && !edge.is_generators && !self.explains(edge));
        self.edges.retain(|edge| edge.rate > rate);
        self.passes.retain(|pass| pass.rate < rate);
        let p95 = Duration::from_secs_f64(phase.latency.p95_ms.unwrap_or(0.0) / 1e3);
        self.passes.push(Pass { rate, stage, p95, confirmed: phase.kind == PhaseKind::Confirm });
    }

    pub fn fail(&mut self, judged: &Judged, stage: usize) {
        let phase = &judged.phase;
        let Some(rate) = phase.target_rate else { return };
        let is_generators = phase.generator_limit.is_some_and(|limit| limit != GeneratorLimit::Cap);
        let earlier = self.edge().filter(|edge| edge.rate == rate);
        // A stage that the generator spoiled does not replace one that showed the target's limit.
        let telling = earlier.filter(|earlier| is_generators && !earlier.is_generators);
        let total = phase.total();
        let edge = Edge {
            rate,
            stage: telling.map_or(stage, |earlier| earlier.stage),
            tries: earlier.map_or(1, |earlier| earlier.tries + 1),
            is_generators: is_generators && telling.is_none(),
            saturated: judged.saturated_rate.is_some(),
            failed_confirmation: phase.kind == PhaseKind::Confirm,
            failures: total.unexpected_failures(),
            timed_out: total.count(Counter::Timeouts) > 0,
            error_rate: total.error_rate(),
        };
        self.midpoints += u32::from(phase.kind == PhaseKind::Refine && !is_generators);
        self.failed_confirmations += u32::from(edge.failed_confirmation && (!is_generators || edge.tries >= 3));
        self.edges.retain(|edge| edge.rate > rate);
        self.edges.push(edge);
        self.passes.retain(|pass| pass.rate < rate);

        self.refused = false;
        self.cpu_bound = judged.cpu_bound_rate.filter(|_| !is_generators).or(self.cpu_bound);
        if let Some(throughput) = judged.saturated_rate.filter(|_| !is_generators) {
            self.throughput = Some(throughput);
            self.plain_limit =
                Some(throughput).filter(|throughput| *throughput < 0.9 * rate.get()).or(self.plain_limit);
            self.refused = only_refused(phase);
        }
    }

    /// Forgets short stages that passed above the guess: they may have lived off a burst allowance or a
    /// queue. A guess far below them is more likely a collapse, and changes nothing. Nor does a third
    /// doubt, or a target that really slows down under overload would keep the search going round.
    pub fn doubt_passes_above_guess(&mut self) {
        if let Some((guess, best)) = self.guess().zip(self.best())
            && (best.rate.times(0.25)..best.rate.times(if self.refused { 0.975 } else { 0.94 })).contains(&guess)
            && self.passes[0].rate <= guess
            && !best.confirmed
            && self.doubts < 2
        {
            self.forget_passes_above_guess();
        }
    }
}

fn only_refused(phase: &Phase) -> bool {
    phase.breaches.iter().all(|breach| breach.signal == Signal::Errors)
}
