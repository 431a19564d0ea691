//! What a search has seen, and what may be believed on it. Nothing is thrown away: a verdict is only outweighed.

use std::{ops::Range, time::Duration};

use super::{
    LONGEST_WINDOW, Policy, SECOND, SPOILED_TRIES, SearchSettings,
    speed::{CpuLimit, Speed},
};
use crate::{
    judge::{Neighbours, spread},
    record::{StageKind, StageRecord},
    resources::Role,
    rules::{GeneratorLimit, SAFETY_FACTOR, Signal},
    stage::Judged,
    units::Rate,
    work::{OUTAGE_SECONDS, Overload, WorkLog},
};

/// A rate this close above the sustained one is within the error of measuring that.
const SUSTAINED_ERROR: f64 = 1.05;
/// A higher rate must do this many times the work that was seen to be borrowed.
const BORROWING_MARGIN: f64 = 1.2;
/// A stage across the end of a window has the allowances of two.
const WINDOW_MARGIN: f64 = 1.0 + BORROWING_MARGIN;
const LONG_WINDOW_SECONDS: f64 = 4.0;
/// After this many failures in slow spells of the CPU, the next one counts against its rate.
const MOST_SLOW_SPELLS: usize = 3;
/// Less of an overload than this does not give a rate.
const LEAST_OVERLOAD: Overload = Overload { seconds: 0.8, answered: 5 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TrialOutcome {
    Passed,
    Failed,
    /// By the generator, so that it says nothing about the target.
    Spoiled,
}

/// One stage at a rate.
#[derive(Debug, Clone)]
pub(super) struct Trial {
    pub position: usize,
    pub kind: StageKind,
    pub rate: Rate,
    pub achieved: f64,
    pub outcome: TrialOutcome,
    pub is_decided: bool,
    /// Its failures, and all its outcomes.
    pub errors: (u64, u64),
    pub broke_errors: bool,
    /// Its load was too light to be the cause of a failure.
    pub is_unloaded: bool,
    /// The busiest target's share of its cores, or of one core for its busiest thread.
    pub utilization: Option<f64>,
    /// How many times more CPU the target would have had, but for other programs.
    pub crowding: Option<f64>,
    /// The operations a second that the target completed while it was overloaded, in this stage and its recovery.
    /// 0 if it stopped answering before that could be measured.
    pub throughput: Option<f64>,
    /// A lower limit that the stage points to: where CPU that grows with the rate would meet its rule, or what a
    /// queue that only some requests join can serve.
    bound: Option<f64>,
    /// The operations a second that the CPU could do in its slowest second, if such a spell is why the stage failed.
    /// It is then a sample of the CPU's speed, and no verdict on its rate.
    slow_spell: Option<f64>,
    /// The target had to recover from it.
    pub did_harm: bool,
    /// The sustained rate of its time, if it ran above that for longer than any borrowing seen could explain.
    outlasted: Option<f64>,
    /// See [`spread`].
    pub spread: f64,
    /// Its part of the work log, and that of its recovery.
    work: Range<usize>,
    had_outage: bool,
    /// The window that earlier stages implied.
    refusing: Duration,
    /// The seconds of the whole windows that its throughput was measured over, if it was.
    window: Option<f64>,
    /// The seconds of its longest spell without an answer.
    silence: f64,
}

#[derive(Debug, Clone)]
pub(super) struct Evidence {
    trials: Vec<Trial>,
    work: WorkLog,
    pub speed: Speed,
    neighbours: Neighbours,
    requests_per_operation: f64,
    /// With stages of a fixed length, every stage that passes is believed.
    believes_every_pass: bool,
}

impl Evidence {
    pub fn new(settings: &SearchSettings) -> Self {
        Self {
            trials: Vec::new(),
            work: WorkLog::default(),
            speed: Speed::default(),
            neighbours: Neighbours::default(),
            requests_per_operation: settings.requests_per_operation,
            believes_every_pass: settings.policy != Policy::Adaptive,
        }
    }

    pub fn record(&mut self, judged: &Judged, position: usize, now: Duration) {
        let (stage, start) = (&judged.record, self.work.end());
        self.work.append(&judged.work, now.saturating_sub(judged.elapsed));
        self.speed.record(judged);
        self.neighbours.learn(stage);
        match stage.target_rate {
            _ if stage.kind == StageKind::Recovery => {}
            Some(rate) if stage.kind.is_measured() => self.trials.push(self.trial(judged, position, rate, start)),
            _ => return,
        }
        self.measure_overload(judged);
    }

    /// Works out what the last trial shows of the limit, if it failed. `judged` is its stage, or one of its recovery.
    fn measure_overload(&mut self, judged: &Judged) {
        let is_recovery = judged.record.kind == StageKind::Recovery;
        let has_been_harmed = self.trials.iter().any(|trial| trial.did_harm);
        // A window's last renewal counts only if it ended the trial before this one. Otherwise part of the window went
        // unused, or it was renewed unseen while a harmed target was left alone.
        let previous =
            self.trials.iter().nth_back(1).filter(|previous| !previous.did_harm).map(|previous| previous.work.start);
        let Some(trial) = self.trials.last_mut().filter(|trial| trial.outcome == TrialOutcome::Failed) else { return };
        trial.work.end = self.work.end();
        trial.had_outage |= self.work.has_used_up_window(trial.work.start);
        // Random arrivals leave a target idle between their bursts, so a proof shows only the end of a window.
        let shows_limit = trial.kind != StageKind::Proof || (trial.had_outage && !has_been_harmed);
        let has_died = judged.record.breaches.iter().any(|breach| breach.signal == Signal::Restart);
        if !shows_limit || has_died || (is_recovery && !trial.had_outage) {
            return;
        }
        let is_enough = |it: &Overload| it.seconds >= LEAST_OVERLOAD.seconds && it.answered >= LEAST_OVERLOAD.answered;
        let overload =
            self.work.overload_since(trial.work.start, previous.unwrap_or(trial.work.start)).filter(is_enough);
        let spans_window = |it: &Overload| {
            trial.had_outage || (!trial.refusing.is_zero() && it.seconds >= trial.refusing.as_secs_f64())
        };
        trial.window =
            overload.filter(|it| spans_window(it) && trial.broke_errors && !trial.did_harm).map(|it| it.seconds);
        trial.silence = self.work.longest_silence(trial.work.start);
        let throughput = overload.map(|it| it.answered as f64 / it.seconds / self.requests_per_operation);
        trial.throughput =
            throughput.filter(|rate| *rate < 0.99 * trial.rate.get()).or(trial.had_outage.then_some(0.0));
        if !is_recovery && trial.kind != StageKind::Proof {
            trial.bound = trial.lower_limit(judged);
        }
    }

    fn trial(&self, judged: &Judged, position: usize, rate: Rate, start: usize) -> Trial {
        let (stage, total) = (&judged.record, judged.record.total());
        let has = |signal| stage.breaches.iter().any(|breach| breach.signal == signal);
        let outcome = match stage.generator_limit {
            _ if stage.stable => TrialOutcome::Passed,
            // A quick look that shows nothing clearly is no reason to stop climbing.
            None if judged.is_undecided
                && stage.window_seconds >= stage.planned_seconds
                && stage.kind == StageKind::Stage
                && self.passes().next().is_some() =>
            {
                TrialOutcome::Passed
            }
            None | Some(GeneratorLimit::Cap) => TrialOutcome::Failed,
            Some(_) => TrialOutcome::Spoiled,
        };
        let at_once = rate.get() * stage.latency.p95_ms.unwrap_or(0.0) / 1e3;
        let exceeded = self.sustained().filter(|sustained| rate.get() > SUSTAINED_ERROR * sustained);
        Trial {
            position,
            kind: stage.kind,
            rate,
            achieved: stage.achieved_rate,
            outcome,
            is_decided: !judged.is_undecided,
            errors: (total.unexpected_failures(), total.requests.outcomes()),
            broke_errors: has(Signal::Errors),
            is_unloaded: at_once < 1.0 && !has(Signal::Backlog) && !has(Signal::Errors) && !judged.work.has_queued(),
            utilization: stage.target_utilization(),
            crowding: crowding(stage, self.neighbours),
            throughput: None,
            bound: None,
            slow_spell: self.slow_spell(judged, rate).filter(|_| outcome == TrialOutcome::Failed),
            refusing: if exceeded.is_some() { self.implied_window() } else { Duration::ZERO },
            window: None,
            silence: 0.0,
            did_harm: false,
            outlasted: exceeded.filter(|_| judged.elapsed + SECOND >= self.time_to_outlast(rate)),
            spread: spread(&total.latency),
            work: start..self.work.end(),
            had_outage: judged.work.silent_for() >= OUTAGE_SECONDS.max(3.0 / rate.get()),
        }
    }

    /// See [`Trial::slow_spell`].
    fn slow_spell(&self, judged: &Judged, rate: Rate) -> Option<f64> {
        let slowest = judged.busy.iter().map(|it| it.full_rate / self.requests_per_operation).reduce(f64::min)?;
        let is_within_usual_speed = rate.get() < self.cpu_limit()?.mean / self.requests_per_operation;
        let follows_from_cpu = [Signal::Backlog, Signal::Latency, Signal::Slo, Signal::Cpu, Signal::Throttling];
        let is_excused = judged.record.kind == StageKind::Confirm
            && judged.record.breaches.iter().all(|breach| follows_from_cpu.contains(&breach.signal))
            && is_within_usual_speed
            && self.slow_spells().count() < MOST_SLOW_SPELLS;
        Some(slowest).filter(|slowest| is_excused && (SAFETY_FACTOR * rate.get()..rate.get()).contains(slowest))
    }

    pub fn slow_spells(&self) -> impl Iterator<Item = f64> {
        self.trials.iter().filter_map(|trial| trial.slow_spell)
    }

    /// The target did not recover at once from the last stage.
    pub fn note_harm(&mut self) {
        self.trials.last_mut().into_iter().for_each(|trial| trial.did_harm = true);
    }

    /// The longest that a stage which failed has taken, with its recovery.
    pub fn longest_recovery(&self) -> Duration {
        let outages = self.trials.iter().filter(|trial| trial.had_outage || trial.did_harm);
        Duration::from_secs_f64(outages.map(|trial| self.work.seconds(&trial.work)).fold(0.0, f64::max))
    }

    /// The stages at the plan's own arrivals that say something of their rate, in order.
    pub fn trials(&self) -> impl DoubleEndedIterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.kind != StageKind::Proof && trial.slow_spell.is_none())
    }

    pub fn proofs(&self) -> impl DoubleEndedIterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.kind == StageKind::Proof)
    }

    fn passes(&self) -> impl Iterator<Item = &Trial> {
        self.trials().filter(|trial| trial.outcome == TrialOutcome::Passed)
    }

    /// The latest overload that shows the limit. One that harmed the target, and in which it did less than it had
    /// before, shows only the harm.
    pub fn last_overload(&self) -> Option<&Trial> {
        let is_collapse = |trial: &Trial| {
            trial.did_harm
                && self.passes().any(|pass| pass.rate < trial.rate && Some(pass.rate.get()) > trial.throughput)
        };
        let overloads =
            self.trials.iter().filter(|it| it.throughput.is_some() && it.slow_spell.is_none() && !is_collapse(it));
        overloads.reduce(|known, next| {
            // Running a long window out again, in part or after a rest, gives less than the window holds.
            let is_same_window =
                known.window.is_some_and(|window| window >= LONG_WINDOW_SECONDS && next.silence <= 1.1 * window);
            if is_same_window && next.throughput < known.throughput { known } else { next }
        })
    }

    /// The rate that the target completes with nothing to borrow from.
    pub fn sustained(&self) -> Option<f64> {
        let measured = || self.last_overload()?.throughput;
        self.cpu_limit().map(|limit| limit.lasting() / self.requests_per_operation).or_else(measured)
    }

    /// What the target's CPU can do, unless the last overload met another limit.
    fn cpu_limit(&self) -> Option<CpuLimit> {
        let throughput = self.last_overload()?.throughput? * self.requests_per_operation;
        self.speed.limit().filter(|limit| throughput > SAFETY_FACTOR * limit.mean)
    }

    /// The most that a target which is limited by its CPU does in its quicker spells.
    pub fn cpu_limit_at_best(&self) -> Option<f64> {
        Some(self.cpu_limit()?.at_best() / self.requests_per_operation)
    }

    /// How long a window that has been measured takes to forget the last overload. One that slides refuses even a
    /// rate within its limit until then.
    pub fn time_to_forget(&self) -> Duration {
        let has_just_refused = self.trials.last().is_some_and(|last| last.broke_errors && last.throughput.is_some());
        let window = self.last_overload().and_then(|overload| overload.window).filter(|_| has_just_refused);
        Duration::from_secs_f64(window.unwrap_or(0.0)).min(LONGEST_WINDOW)
    }

    /// Whether the limit is where `stable` was, by an overload that came after it or that lasted whole windows.
    pub fn is_corroborated(&self, stable: &Trial, precision: f64) -> bool {
        let is_near = |limit: f64| (1.0 / precision..=precision).contains(&(limit / stable.rate.get()));
        let is_telling = |it: &&Trial| it.position > stable.position || it.window >= Some(LONG_WINDOW_SECONDS);
        self.failures(Some(stable)).filter(is_telling).any(|it| it.throughput.into_iter().chain(it.bound).any(is_near))
    }

    /// Where the limit should be: the sustained rate, or a lower one that the latest stage with a bound points to.
    pub fn estimate(&self) -> Option<f64> {
        let bound = self.trials().rev().find_map(|trial| trial.bound);
        self.sustained().filter(|rate| *rate > 0.0).into_iter().chain(bound).reduce(f64::min)
    }

    /// A bound on the limit of a target whose allowance has run out once, and has been renewed.
    pub fn highest_mean_rate(&self) -> f64 {
        self.work.highest_mean_rate() / self.requests_per_operation
    }

    /// The rate that needs no borrowing, and the most operations beyond it that the target has done and then failed.
    fn borrowing(&self) -> (f64, f64) {
        let base = self.sustained().unwrap_or(0.0).max(self.stable().map_or(0.0, |stable| stable.rate.get()));
        let failed: Vec<_> = self.trials.iter().filter(|trial| trial.throughput.is_some()).collect();
        let margin =
            if failed.iter().any(|it| it.had_outage && !it.did_harm) { WINDOW_MARGIN } else { BORROWING_MARGIN };
        let counts = |position| failed.iter().any(|trial| trial.work.contains(&position));
        (base, margin * self.work.borrowed(base * self.requests_per_operation, counts) / self.requests_per_operation)
    }

    /// The lowest rate that outlasts all the borrowing seen within `time`.
    pub fn rate_to_outlast(&self, time: Duration) -> Rate {
        let (base, borrowed) = self.borrowing();
        Rate::clamped(base + borrowed / time.as_secs_f64())
    }

    /// The longest window that the borrowing seen could come from. Over less, the throughput of one that slides is
    /// only an echo of the load a window earlier.
    pub fn implied_window(&self) -> Duration {
        let (base, borrowed) = self.borrowing();
        Duration::try_from_secs_f64(borrowed / base).map_or(LONGEST_WINDOW, |window| window.min(LONGEST_WINDOW))
    }

    /// How long a stage at `rate` must pass for, to have outlasted all the borrowing seen.
    pub fn time_to_outlast(&self, rate: Rate) -> Duration {
        let (base, borrowed) = self.borrowing();
        if rate.get() <= base || self.sustained().is_some_and(|sustained| rate.get() <= SUSTAINED_ERROR * sustained) {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(borrowed / (rate.get() - base)).unwrap_or(Duration::MAX)
    }

    /// A later failure at its rate or below outweighs a pass.
    fn standing_passes(&self) -> impl Iterator<Item = &Trial> {
        self.passes().filter(|pass| {
            !self
                .trials()
                .any(|it| it.outcome == TrialOutcome::Failed && it.position > pass.position && it.rate <= pass.rate)
        })
    }

    fn needs_no_borrowing(&self, pass: &Trial) -> bool {
        // A few seconds of an overload that came later may have been slow ones.
        let is_noisy =
            self.last_overload().is_some_and(|it| it.position > pass.position && pass.spread > 1.0 && !it.broke_errors);
        let error = if is_noisy && self.cpu_limit().is_none() { SUSTAINED_ERROR.powi(3) } else { SUSTAINED_ERROR };
        self.sustained().is_none_or(|sustained| pass.rate.get() <= error * sustained)
    }

    /// A hold is believed if its work cannot have been borrowed. Where a hold has failed at its rate or below, it must
    /// also have passed beyond chance, since a narrow pass would come sooner or later by trying again.
    fn is_believed(&self, pass: &Trial) -> bool {
        let is_repeat = || {
            self.trials()
                .any(|it| it.outcome == TrialOutcome::Failed && it.kind == StageKind::Confirm && it.rate <= pass.rate)
        };
        // If the sustained rate has since dropped far, a second allowance has run out, which this hold did not outlast.
        let has_outlasted = pass.outlasted.is_some_and(|then| self.sustained() >= Some(SAFETY_FACTOR * then))
            && self.cpu_limit().is_none();
        self.believes_every_pass
            || pass.kind == StageKind::Confirm
                && (has_outlasted || self.needs_no_borrowing(pass))
                && (pass.is_decided || !is_repeat())
    }

    /// The highest rate that is believed to last.
    pub fn stable(&self) -> Option<&Trial> {
        let believed = || self.standing_passes().filter(|pass| self.is_believed(pass));
        // What the CPU can do is known more exactly than any one hold shows.
        let most = self.cpu_limit().and(self.sustained()).unwrap_or(f64::INFINITY);
        let is_close = |pass: &&Trial| (most / SUSTAINED_ERROR..=most).contains(&pass.rate.get());
        highest(believed().filter(is_close)).or_else(|| highest(believed()))
    }

    /// The highest rate that passed, however briefly, and that no overload has shown to be borrowed.
    pub fn best_sustainable(&self) -> Option<&Trial> {
        highest(self.standing_passes().filter(|pass| self.needs_no_borrowing(pass)))
    }

    /// The highest rate under `limit` that passed, however briefly.
    pub fn best_below(&self, limit: Rate) -> Option<&Trial> {
        highest(self.standing_passes().filter(|pass| pass.rate < limit))
    }

    /// The stages above `stable` that did not pass.
    pub fn failures(&self, stable: Option<&Trial>) -> impl Iterator<Item = &Trial> {
        let floor = stable.map(|stable| stable.rate);
        let is_outweighed = |it: &Trial| {
            it.may_be_passing() && self.passes().any(|pass| pass.position > it.position && pass.rate >= it.rate)
        };
        self.trials().filter(move |trial| {
            trial.outcome != TrialOutcome::Passed && Some(trial.rate) > floor && !is_outweighed(trial)
        })
    }

    /// The lowest rate above `stable` that did not pass. Of several tries, the last that shows the target's limit.
    pub fn edge(&self, stable: Option<&Trial>) -> Option<&Trial> {
        let rank = |trial: &Trial| (trial.outcome == TrialOutcome::Failed, trial.position);
        self.failures(stable).min_by(|a, b| a.rate.get().total_cmp(&b.rate.get()).then(rank(b).cmp(&rank(a))))
    }

    pub fn tries_at(&self, rate: Rate) -> impl Iterator<Item = &Trial> {
        self.trials().filter(move |trial| trial.rate == rate)
    }

    /// Whether a quick stage at this rate failed for what may have been a passing cause, and has tries left.
    pub fn deserves_another_try(&self, edge: &Trial) -> bool {
        let tries = if edge.outcome == TrialOutcome::Spoiled { SPOILED_TRIES } else { 2 };
        let is_repeated = edge.outcome == TrialOutcome::Spoiled || (edge.may_be_passing() && !self.believes_every_pass);
        is_repeated && self.tries_at(edge.rate).count() < tries
    }
}

impl Trial {
    /// See [`Trial::bound`].
    fn lower_limit(&self, judged: &Judged) -> Option<f64> {
        let served = self.throughput.unwrap_or(self.rate.get());
        let by_cpu = judged.cpu_over_rule.filter(|over| *over > 1.0).map(|over| served / over);
        // Where all requests share one queue, its throughput says the same more exactly. And a slow spell of a CPU that
        // is nearly full only looks like such a queue.
        let is_its_own_queue =
            |rate: &f64| self.throughput.is_none_or(|all| *rate < 0.8 * all) && self.utilization < Some(0.8);
        let by_queue = judged.shortfall.map(|share| (1.0 - share) * self.rate.get()).filter(is_its_own_queue);
        by_cpu.into_iter().chain(by_queue).reduce(f64::min)
    }

    /// The generator spoiled it, or it was a quick look that failed with no overload to explain it.
    fn may_be_passing(&self) -> bool {
        self.outcome == TrialOutcome::Spoiled
            || (self.kind == StageKind::Stage && self.throughput.or(self.bound).is_none())
    }
}

fn highest<'a>(trials: impl Iterator<Item = &'a Trial>) -> Option<&'a Trial> {
    trials.max_by(|a, b| a.rate.get().total_cmp(&b.rate.get()))
}

fn crowding(stage: &StageRecord, neighbours: Neighbours) -> Option<f64> {
    let targets = stage.components.values().filter(|usage| usage.role == Role::Target);
    let used = targets.filter_map(|usage| usage.cpu_used_cores).reduce(f64::max).filter(|used| *used > 0.0)?;
    Some(1.0 + neighbours.cores_lost(stage)? / used)
}
