//! The default policy: climb until the target is overloaded, hold the rate that it then sustained, see that no higher
//! one lasts, and prove the safe capacity under random arrivals.

use std::time::Duration;

use super::{
    SECOND, SPOILED_TRIES, Search, SearchResult, SearchStep,
    evidence::{Trial, TrialOutcome},
    stages::{StagePurpose, lengthened, shortened},
};
use crate::{
    record::{LimitRange, StageKind},
    rules::SAFETY_FACTOR,
    stage::Stage,
    units::{Rate, show_number},
};

/// The share of the estimated limit that is held.
const AIM: f64 = 0.98;
/// The search is done when the limit is known to within this factor.
const PRECISION: f64 = 1.05;
/// The same where noise, or the generator's own limit, makes more precision worthless.
const COARSE_PRECISION: f64 = 1.15;
/// The first step down from an estimate that failed. Each further one is twice as large.
const STEP_DOWN: f64 = 0.04;
/// A rate that held is tested against one at least this many times as high.
const STEP_UP: f64 = 1.1;
/// A step of the climb adds at most this many requests at once, or this share of those that there are.
const STEP_REQUESTS: f64 = 8.0;
const STEP_SHARE: f64 = 0.4;
/// How many times higher or lower than it was found a noisy limit may be.
const THROUGHPUT_NOISE: f64 = 1.08;
const LATENCY_NOISE: f64 = 1.15;
const HEAVY_TAIL_NOISE: f64 = 1.25;
/// A spread of latency, as of a heavy tail.
const VERY_VARIED: f64 = 2.5;
/// With no overload, nothing has used up an allowance. One of a minute lasts for 140 s at a rate whose safe share is
/// just over the limit, so the highest rate is held for longer than that.
const UNOPPOSED_HOLD: Duration = Duration::from_secs(150);

impl Search {
    pub(super) fn adaptive_step(&self) -> SearchStep {
        let stable = self.evidence.stable();
        // A hold that passed, and was not believed, would be no more so the next time.
        let has_passed = |rate| {
            self.evidence.tries_at(rate).any(|it| it.kind == StageKind::Confirm && it.outcome == TrialOutcome::Passed)
        };
        let wanted =
            self.wanted_stage(stable).filter(|stage| stable.is_none() || !stage.load.level().is_some_and(has_passed));
        let Some(wanted) = wanted else { return self.prove(stable, false) };
        let rate = stable.map(|stable| stable.rate).or(wanted.load.level()).unwrap_or(self.stages.start());
        let available = self.time_left().saturating_sub(self.reserve(rate));
        // With nothing believed yet, the last of the time goes to a rate that is likely to hold.
        let is_last_chance = stable.is_none() && available < 2 * self.stages.least_hold(rate);
        let likely = self.evidence.best_sustainable().filter(|_| is_last_chance);
        let stage = match likely.filter(|likely| {
            wanted.kind != StageKind::Confirm
                || self.evidence.estimate().is_none() && Some(likely.rate) < wanted.load.level()
        }) {
            Some(likely) => self.hold(likely.rate),
            None => wanted,
        };
        shortened(stage, available).map_or_else(|| self.prove(stable, true), SearchStep::Run)
    }

    /// The time that is kept for the proof, and for the recovery that a failure before it may need.
    fn reserve(&self, rate: Rate) -> Duration {
        let proof = self.stages.least_hold(rate.times(SAFETY_FACTOR)) + 2 * self.stages.settings.pauses + SECOND;
        let spare =
            if self.evidence.stable().is_some() { proof + self.evidence.longest_recovery() } else { Duration::ZERO };
        if self.stages.settings.idle { Duration::ZERO } else { proof + spare }
    }

    /// `None` when the limit is known well enough.
    fn wanted_stage(&self, stable: Option<&Trial>) -> Option<Stage> {
        let Some(edge) = self.evidence.edge(stable) else { return self.climb(stable) };
        let Some(stable) = stable else {
            let again = (edge.kind == StageKind::Stage && self.evidence.deserves_another_try(edge))
                .then(|| self.stages.stage(StagePurpose::Climb, edge.rate));
            return again.or_else(|| Some(self.hold(self.first_hold(edge)?)));
        };

        let failures_since = self.evidence.failures(Some(stable)).filter(|it| it.position > stable.position).count();
        let is_at_estimate = self
            .evidence
            .estimate()
            .is_some_and(|estimate| (1.0 / PRECISION..=PRECISION).contains(&(estimate / stable.rate.get())));
        if let Some(lasting) = self.evidence.cpu_limit_at_best().and(self.evidence.sustained())
            && self.evidence.estimate() == Some(lasting)
            && stable.rate.get() >= lasting / PRECISION
        {
            let aim = Rate::clamped(AIM * lasting).min(self.stages.ceiling());
            let is_on_aim = (stable.rate.get() / aim.get() - 1.0).abs() <= 1.0 - AIM;
            let is_settled = self.samples_wanted(aim).is_zero() && is_on_aim;
            return (!is_settled && aim.times(1.0 + STEP_DOWN / 4.0) < edge.rate).then(|| self.hold(aim));
        } else if is_at_estimate
            && edge.outcome == TrialOutcome::Failed
            && failures_since < if edge.crowding.is_some() { 2 } else { 1 }
        {
            // The target may have been cold, hurt or crowded when that was measured, so it must give out once more.
            return self.hold_above(stable);
        } else if is_at_estimate && self.evidence.is_corroborated(stable, PRECISION) {
            return None;
        }
        if let Some(aim) = self.untried_aim().filter(|aim| *aim > stable.rate) {
            return Some(self.hold(aim));
        }
        let is_noisy = edge.outcome == TrialOutcome::Spoiled || !(stable.is_decided && edge.is_decided);
        let middle = self
            .stages
            .rounded(Rate::clamped((stable.rate.get() * edge.rate.get()).sqrt()))
            .max(self.above(stable.rate));
        if edge.rate > stable.rate.times(if is_noisy { COARSE_PRECISION } else { PRECISION }) && middle < edge.rate {
            // Just above what the target sustained, outlasting its allowance could take for ever.
            let time = self.time_left().saturating_sub(self.reserve(middle)) / 2;
            let rate =
                if self.evidence.time_to_outlast(middle) > time { self.evidence.rate_to_outlast(time) } else { middle };
            return (rate < edge.rate).then(|| self.hold(rate));
        }
        // One failure may have been a bad moment.
        let tries = self
            .evidence
            .tries_at(edge.rate)
            .filter(|it| it.outcome != TrialOutcome::Passed || it.kind == StageKind::Confirm);
        let needed = match edge {
            Trial { outcome: TrialOutcome::Spoiled, .. } | Trial { crowding: Some(_), .. } => SPOILED_TRIES,
            _ if edge.position > stable.position && edge.kind == StageKind::Confirm => 1,
            _ => 2,
        };
        (tries.count() < needed).then(|| self.hold(edge.rate))
    }

    /// The next quick look above the highest rate that has passed since `stable`.
    fn climb(&self, stable: Option<&Trial>) -> Option<Stage> {
        let is_of_this_climb = |it: &&Trial| {
            it.outcome == TrialOutcome::Passed && stable.is_none_or(|stable| it.position >= stable.position)
        };
        let steps: Vec<_> = self.evidence.trials().filter(is_of_this_climb).collect();
        let top = *steps.last()?;
        if top.rate >= self.stages.ceiling() {
            let available = self.time_left().saturating_sub(self.reserve(top.rate) + self.stages.least_hold(top.rate));
            let hold = available.min(UNOPPOSED_HOLD.max(self.budget()? / 2));
            let is_held = steps.iter().any(|it| it.rate == top.rate && it.kind == StageKind::Confirm);
            return (!is_held).then(|| lengthened(self.hold(top.rate), hold));
        }
        // Long flows make each step costly, and the cap makes a large one harmless.
        let widest: f64 = if self.stages.settings.pauses > 2 * SECOND { 4.0 } else { 2.0 };
        // Half as much again as the CPU can do is overload enough.
        let by_cpu = top.utilization.map_or(widest, |used| (1.5 / used).max(1.5));
        // What the step adds to the requests at the target may all turn out to be a queue.
        let by_queue = if widest > 2.0 || self.stages.settings.idle {
            widest
        } else {
            1.0 + (STEP_REQUESTS / self.stages.at_once(top.rate)).max(STEP_SHARE)
        };
        let rate = top.rate.times(widest.min(by_cpu).min(by_queue)).max(self.above(top.rate));
        Some(self.stages.stage(StagePurpose::Climb, rate.min(self.stages.ceiling())))
    }

    /// The next rate that can be told from this one.
    fn above(&self, rate: Rate) -> Rate {
        if self.stages.settings.idle { Rate::clamped(rate.get() + 1.0) } else { rate }
    }

    /// A clearly higher rate, and one that a hold of the usual length could show to last.
    fn hold_above(&self, stable: &Trial) -> Option<Stage> {
        let time = self.stages.stage(StagePurpose::Hold, stable.rate).duration - self.stages.settings.pauses;
        let rate = stable.rate.times(STEP_UP).max(self.evidence.rate_to_outlast(time)).min(self.stages.ceiling());
        (rate > stable.rate).then(|| self.hold(rate))
    }

    /// Just under the estimated limit, unless a long stage has already been run about there.
    fn untried_aim(&self) -> Option<Rate> {
        let aim = self.stages.rounded(Rate::clamped(AIM * self.evidence.estimate()?)).min(self.stages.ceiling());
        let settles = |it: &Trial| match it.outcome {
            TrialOutcome::Passed => {
                (it.rate.get() / aim.get() - 1.0).abs() < STEP_DOWN / 4.0 && self.evidence.stable().is_some()
            }
            TrialOutcome::Failed | TrialOutcome::Spoiled => it.rate < aim.times(1.0 + STEP_DOWN / 4.0),
        };
        (aim >= self.stages.floor() && !self.evidence.trials().any(|it| it.kind == StageKind::Confirm && settles(it)))
            .then_some(aim)
    }

    /// The rate to hold while none is believed. `None` if even the lowest has failed.
    fn first_hold(&self, edge: &Trial) -> Option<Rate> {
        if edge.rate <= self.stages.floor() {
            return None;
        }
        let failed_holds = self.evidence.failures(None).filter(|it| it.kind == StageKind::Confirm).count() as i32;
        let lower = edge.rate.times((1.0 - STEP_DOWN * 2f64.powi(failed_holds - 1)).max(0.5));
        let passed = self.evidence.best_below(edge.rate).map_or(edge.rate.times(0.5), |pass| pass.rate);
        let rate = if self.evidence.sustained() == Some(0.0) {
            // The target used up a window of unknown length. A rate that is surely over its limit uses up the next one
            // too, and the time from one renewal to the next is then the window.
            let above_any = passed.min(Rate::clamped(2.0 * self.evidence.highest_mean_rate()));
            above_any.max(self.evidence.rate_to_outlast(self.time_left() / 2))
        } else if self.evidence.estimate().is_some() {
            self.untried_aim().unwrap_or(lower)
        } else {
            passed
        };
        Some(rate.max(self.stages.floor()))
    }

    /// How much longer the speed of a target that runs out of CPU must be measured for.
    fn samples_wanted(&self, rate: Rate) -> Duration {
        let pauses = self.stages.settings.pauses;
        let wanted = self.evidence.speed.seconds_wanted((self.stages.least_hold(rate) - pauses).as_secs_f64());
        // An interval or two at each end of a stage give no sample.
        if wanted < 3.0 { Duration::ZERO } else { pauses + Duration::from_secs_f64(wanted) }
    }

    fn hold(&self, rate: Rate) -> Stage {
        let affordable = self.time_left().saturating_sub(self.reserve(rate)) / 3;
        let stage = lengthened(self.stages.stage(StagePurpose::Hold, rate), self.samples_wanted(rate).min(affordable));
        let needed = self.evidence.time_to_outlast(stage.load.level().unwrap_or(rate));
        if needed.is_zero() {
            // This rate needs nothing that a rest could save up.
            return Stage { pause: stage.pause.max(self.evidence.time_to_forget()), ..stage };
        }
        let (stage, refusing) =
            (lengthened(stage, needed.saturating_add(self.stages.settings.pauses)), self.evidence.implied_window());
        Stage { refusing, duration: stage.duration.max(refusing + self.stages.least_hold(rate)), ..stage }
    }

    fn prove(&self, stable: Option<&Trial>, is_cut_short: bool) -> SearchStep {
        let Some(stable) = stable else {
            let has_no_rate = SearchStep::Done(SearchResult { stable: None, ..self.finding_so_far() });
            return if is_cut_short { self.out_of_time() } else { has_no_rate };
        };
        let proofs: Vec<_> = self.evidence.proofs().filter(|proof| proof.position > stable.position).collect();
        let rate = match proofs.last() {
            _ if self.stages.settings.idle => return self.done(stable, None, is_cut_short),
            None => Rate::clamped(SAFETY_FACTOR * stable.achieved),
            Some(proof) if proof.outcome == TrialOutcome::Passed => {
                return self.done(stable, Some(proof), is_cut_short);
            }
            Some(proof) if proof.rate <= self.stages.floor() => {
                return self.give_up("no rate kept the rules under random arrivals".to_owned());
            }
            Some(proof) if proof.outcome == TrialOutcome::Spoiled && proofs.len() < SPOILED_TRIES => proof.rate,
            Some(proof) => self.stages.rounded(self.retreat(proof, &proofs).max(self.stages.floor())),
        };
        self.within_budget(self.stages.stage(StagePurpose::Proof, rate))
    }

    /// The rate to try after the `last` of `proofs` has failed. It is lower the further the errors were over their limit.
    fn retreat(&self, last: &Trial, proofs: &[&Trial]) -> Rate {
        let (limit, errors) = (self.stages.settings.errors.get(), last.errors.0 as f64 / last.errors.1.max(1) as f64);
        let lower = last.rate.times(if errors > limit { (limit / errors).cbrt().clamp(0.4, 0.8) } else { 0.8 });
        let samples = lower.get() * self.stages.stage(StagePurpose::Proof, lower).duration.as_secs_f64();
        if !last.broke_errors || samples * limit >= 3.0 {
            return lower;
        }
        // A stage that small would pass by luck. Errors fall at least in proportion to the rate, so the failed stages
        // together give a rate at which they would be half of the limit.
        let (failures, load) = proofs.iter().fold((0.0, 0.0), |(failures, load), proof| {
            (failures + proof.errors.0 as f64, load + proof.errors.1 as f64 * proof.rate.get())
        });
        let own = last.rate.times(limit / errors / 2.0);
        lower.min(Rate::clamped(limit / 2.0 * load / failures).max(own))
    }

    fn done(&self, stable: &Trial, proof: Option<&Trial>, is_cut_short: bool) -> SearchStep {
        let mut finding = SearchResult {
            proof: proof.map(|it| it.position),
            range: Some(self.range(stable)),
            ..self.finding_so_far()
        };
        let borrowed = self.evidence.best_below(Rate::MAX).filter(|pass| pass.rate > stable.rate.times(2.0));
        finding.notes.extend(borrowed.map(|pass| {
            let rate = show_number(pass.rate.get());
            format!("The target took {rate}/s for a moment, on a burst allowance or a buffer. That is not counted as capacity.")
        }));
        if self.evidence.proofs().any(|it| it.position > stable.position && it.outcome == TrialOutcome::Failed) {
            finding.notes.push("The target takes bursts badly, so with independent users it is safe only further below its limit than usual.".to_owned());
        }
        if self.evidence.edge(Some(stable)).is_none() && !self.stages.settings.idle {
            finding.notes.push(
                "The target was never overloaded, so a burst allowance that outlasts this run is not ruled out."
                    .to_owned(),
            );
        }
        SearchStep::Done(if is_cut_short { self.noting_budget(finding) } else { finding })
    }

    /// From the highest rate that clearly held to the lowest that clearly did not.
    fn range(&self, stable: &Trial) -> LimitRange {
        let edge = self.evidence.edge(Some(stable));
        let is_in_doubt = self.evidence.trials().any(|it| {
            let contradicts = it.outcome == TrialOutcome::Failed && it.rate <= stable.rate;
            it.kind == StageKind::Confirm && (contradicts || !it.is_decided)
        });
        let estimate = self
            .evidence
            .estimate()
            .filter(|it| *it >= stable.rate.get() / PRECISION && self.evidence.is_corroborated(stable, PRECISION));
        // The more latency varies, the less a baseline and a hold of this length pin down where it breaks its rule.
        let noise = match stable.spread {
            ..=1.0 if !is_in_doubt => 1.0,
            ..VERY_VARIED if estimate.is_some() => THROUGHPUT_NOISE,
            ..VERY_VARIED => LATENCY_NOISE,
            _ => HEAVY_TAIL_NOISE,
        };
        let high = edge.map(|edge| {
            let estimate = estimate.map_or(f64::INFINITY, |estimate| estimate.max(stable.rate.get()) / AIM);
            let at_best = self.evidence.cpu_limit_at_best().map(|best| best.max(stable.rate.get()));
            let high = at_best.map_or(edge.rate.get().min(estimate) * noise, |best| best.min(edge.rate.get() * noise));
            high * edge.crowding.unwrap_or(1.0)
        });
        LimitRange { low: self.evidence.slow_spells().fold(stable.achieved / noise, f64::min), high }
    }
}
