//! The capacity search: a pure state machine that names the next stage and learns from its verdict.
//!
//! This file holds what both stage policies share: the warm-up, the way down from a first rate that fails,
//! and proving the target healthy after an overload. [`adaptive`] and [`doubling`] choose the rates.

mod adaptive;
mod bracket;
mod doubling;
mod idle;

use std::time::Duration;

use bracket::Bracket;

use crate::{
    record::PhaseKind,
    rules::Signal,
    schedule::{Load, slot_count},
    stage::{Judged, Judging, Stage},
    units::{Rate, Ratio},
};

/// The start rate, unless the target is too slow to serve it one request at a time.
const USUAL_START: Rate = Rate::clamped(20.0);
/// The search does not go below this.
const FLOOR: Rate = Rate::clamped(0.02);
/// The longest quiet time that a sick target is given. The pauses double up to it, so about twice this in all.
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// A target whose limit keeps moving would otherwise be searched for ever.
const MOST_STAGES: usize = 120;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Policy {
    /// Each stage is as long as its question needs.
    #[default]
    Adaptive,
    /// Double through stages of one length, then try midpoints.
    Doubling { stage: Duration, midpoints: u32 },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    pub start: Option<Rate>,
    pub ceiling: Option<Rate>,
    pub warmup: Option<Duration>,
    /// The time between fresh samples from the slowest observer.
    pub observer_period: Duration,
    /// How many slots it takes for every operation to have had one.
    pub cycle: u64,
    /// Search for a count of idle sessions, not a rate.
    pub idle: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Run(Stage),
    Done(Finding),
}

/// Stages are named by their position among those that the search asked for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Finding {
    pub stable: Option<usize>,
    pub unstable: Option<usize>,
    /// Why the search ended without a result that can be relied on.
    pub inconclusive: Option<String>,
}

/// A rate to try, as a policy chooses it.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Trial {
    kind: PhaseKind,
    rate: Rate,
    duration: Duration,
    /// May run straight after an overload, without a recovery stage between.
    skips_recovery: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Health {
    Proven,
    /// A stage failed, and none has passed since.
    Doubtful {
        failed_recoveries: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// One request, to see whether the target answers and how slowly.
    Scouting,
    Warming {
        scout_failed: bool,
    },
    Searching,
    /// Nothing succeeds, however light the load.
    Hopeless,
}

#[derive(Debug, Clone)]
pub struct Search {
    settings: Settings,
    progress: Progress,
    health: Health,
    bracket: Bracket,
    stages: usize,
    /// How long a healthy operation takes.
    pace: Duration,
    /// The quiet time that the target has needed after an overload.
    pause: Duration,
    /// Failures under a load too light to be their cause.
    unloaded_failures: u32,
}

impl Search {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            progress: Progress::Scouting,
            health: Health::Proven,
            bracket: Bracket::default(),
            stages: 0,
            pace: Duration::ZERO,
            pause: Duration::ZERO,
            unloaded_failures: 0,
        }
    }

    pub fn next_step(&self) -> Step {
        let run = |kind, rate, duration, judging| Step::Run(Stage::new(kind, Load::Open(rate), duration, judging));
        match self.progress {
            _ if self.settings.idle => self.idle_step(),
            Progress::Scouting => {
                let rate = self.start();
                run(PhaseKind::Warmup, rate, time_for(1, rate).min(Duration::from_millis(50)), Judging::Totals)
            }
            Progress::Warming { scout_failed: true } => {
                let rate = self.start().min(Rate::clamped(10.0));
                run(PhaseKind::Warmup, rate, SECOND, Judging::Totals)
            }
            Progress::Warming { scout_failed: false } => {
                run(PhaseKind::Warmup, self.start(), self.warmup(), Judging::Intervals)
            }
            Progress::Hopeless => Step::Done(Finding { unstable: Some(self.stages - 1), ..Finding::default() }),
            Progress::Searching => self.searching_step(),
        }
    }

    /// What is known so far, for a search that is cut short.
    pub fn finding_so_far(&self) -> Finding {
        Finding { stable: self.bracket.best_undoubted().map(|pass| pass.stage), ..self.finding() }
    }

    fn finding(&self) -> Finding {
        Finding {
            stable: self.bracket.best().map(|pass| pass.stage),
            unstable: self.bracket.edge().map(|edge| edge.stage),
            inconclusive: None,
        }
    }

    /// Takes the verdict on the stage that [`Search::next_step`] named.
    pub fn record(&mut self, judged: &Judged) {
        let (phase, position) = (&judged.phase, self.stages);
        self.stages += 1;
        let duration = |millis: Option<f64>| Duration::from_secs_f64(millis.unwrap_or(0.0) / 1e3);
        let nothing_worked = phase.requests.succeeded == 0 && !phase.stable && phase.generator_limit.is_none();
        match self.progress {
            _ if self.settings.idle && phase.kind == PhaseKind::Warmup => {}
            _ if self.settings.idle && phase.stable => {
                self.pace = duration(phase.latency.p50_ms);
                self.bracket.pass(phase, position);
            }
            _ if self.settings.idle => self.bracket.fail(judged, position),
            Progress::Warming { scout_failed: true } if nothing_worked => self.progress = Progress::Hopeless,
            Progress::Scouting | Progress::Warming { scout_failed: true } => {
                self.pace = if nothing_worked { Duration::ZERO } else { duration(phase.latency.p50_ms) };
                self.progress = Progress::Warming { scout_failed: nothing_worked };
            }
            Progress::Warming { .. } => {
                // The scout may have met a cold target.
                self.pace = self.pace.min(duration(phase.latency.p50_ms));
                self.progress = Progress::Searching;
            }
            Progress::Searching if phase.stable => {
                if phase.kind == PhaseKind::Stage {
                    // Think time and open streams show only in the drain. They need stages long enough for the load to
                    // build up, but say nothing about how slowly a queue shows.
                    self.pace = duration(phase.latency.p95_ms).max(judged.drain / 3);
                }
                self.health = Health::Proven;
                if phase.kind != PhaseKind::Recovery {
                    self.bracket.pass(phase, position);
                }
            }
            Progress::Searching => self.record_failure(judged, position),
            Progress::Hopeless => {}
        }
    }

    fn record_failure(&mut self, judged: &Judged, position: usize) {
        let phase = &judged.phase;
        if self.bracket.best().is_none() {
            let concurrency = phase.target_rate.map_or(0.0, Rate::get) * phase.latency.p95_ms.unwrap_or(0.0) / 1e3;
            let backlogged = phase.breaches.iter().any(|breach| breach.signal == Signal::Backlog);
            self.unloaded_failures += u32::from(concurrency < 1.0 && !backlogged && phase.generator_limit.is_none());
            self.bracket.fail(judged, position);
            return;
        }
        match &mut self.health {
            Health::Proven => {
                self.bracket.fail(judged, position);
                if judged.saturated_rate.is_some() && self.settings.policy == Policy::Adaptive {
                    self.bracket.doubt_passes_above_guess();
                }
                self.health = Health::Doubtful { failed_recoveries: 0 };
            }
            Health::Doubtful { .. } if phase.kind == PhaseKind::Recovery && self.bracket.repeats_refusal(judged) => {
                self.bracket.fail(judged, position);
                self.bracket.forget_passes_above_guess();
            }
            // A failure while the target may still be sick says nothing about the rate.
            Health::Doubtful { failed_recoveries } if phase.kind == PhaseKind::Recovery => {
                // The first retry is prompt: a rate just under the limit can fail by chance.
                if *failed_recoveries > 0 {
                    self.pause = SECOND.max(2 * self.pause);
                }
                *failed_recoveries += 1;
            }
            Health::Doubtful { .. } => self.bracket.distrust_refusal(),
        }
    }

    fn idle_step(&self) -> Step {
        let warmup = self.settings.warmup.filter(|warmup| self.stages == 0 && !warmup.is_zero());
        let load = Load::Idle { sessions: idle::start(&self.settings) };
        let warmup = warmup.map(|warmup| Stage::new(PhaseKind::Warmup, load, warmup, Judging::Intervals));
        let stage = warmup.or_else(|| idle::next(&self.bracket, &self.settings, self.pace));
        stage.map_or_else(|| Step::Done(self.finding()), Step::Run)
    }

    fn searching_step(&self) -> Step {
        let give_up = |why: &str| Step::Done(Finding { inconclusive: Some(why.to_owned()), ..self.finding_so_far() });
        if self.stages >= MOST_STAGES {
            return give_up("the target's limit kept moving, so no rate could be confirmed");
        }
        let Some(best) = self.bracket.best() else { return self.first_stable_step() };
        let trial = match self.settings.policy {
            Policy::Adaptive => adaptive::next(&self.bracket, best, &self.settings, self.pace),
            Policy::Doubling { stage, midpoints } => {
                doubling::next(&self.bracket, best, &self.settings, stage, midpoints)
            }
        };
        let Some(trial) = trial else { return Step::Done(self.finding()) };
        match self.health {
            Health::Doubtful { .. } if self.pause > LONGEST_PAUSE => {
                give_up("the target had not recovered a minute after an overload, so no rate could be confirmed")
            }
            Health::Doubtful { failed_recoveries } if !trial.skips_recovery => {
                // As close to the limit as is known to be good: a target that has lost only part of its
                // capacity is caught, and a rate limiter's burst allowance does not refill.
                let sustained =
                    self.bracket.guess().filter(|guess| *guess >= best.rate.times(0.5)).unwrap_or(best.rate);
                let rate = rounded(
                    best.rate.min(trial.rate).min(sustained).times(0.98 * 0.9f64.powi(failed_recoveries as i32)),
                );
                let duration = SECOND.max(4 * self.pace).max(time_for(10, rate)).max(self.settings.observer_period);
                self.measure(PhaseKind::Recovery, rate, duration, self.pause.max(time_for(1, rate)))
            }
            _ => self.measure(trial.kind, trial.rate, trial.duration, Duration::ZERO),
        }
    }

    /// The first stable stage is the baseline, so the way down aims well under the limit, not at it.
    fn first_stable_step(&self) -> Step {
        let (rate, pause, outcomes) = match self.bracket.edge() {
            None => (self.start(), Duration::ZERO, 40),
            Some(edge) if self.unloaded_failures >= 3 || edge.rate <= FLOOR => return Step::Done(self.finding()),
            Some(edge) if edge.is_generators && edge.tries < 3 => (edge.rate, Duration::ZERO, 40),
            // One stray error fails a stage this small.
            Some(edge) if edge.tries == 1 && edge.failures == 1 => (edge.rate, Duration::ZERO, 100),
            Some(edge) => {
                let lower = match self.settings.policy {
                    Policy::Adaptive => edge.rate.times(0.25),
                    Policy::Doubling { .. } => edge.rate.times(0.5),
                };
                let lower = self.bracket.guess().map_or(lower, |guess| lower.min(guess.times(0.5)));
                // Enough requests that a steady trickle of errors cannot pass by luck.
                let errors = edge.error_rate.filter(|errors| *errors > Ratio::percent(0.0));
                // A target may still be working on requests that timed out.
                let pause = if edge.timed_out { 10 * SECOND } else { SECOND };
                (rounded(lower.max(FLOOR)), pause, errors.map_or(20, |errors| (10.0 / errors.get()) as u64 + 20))
            }
        };
        let duration = match self.settings.policy {
            Policy::Doubling { stage, .. } => stage,
            Policy::Adaptive => {
                let patience = if self.bracket.edge().is_none() { 4 * SECOND } else { 30 * SECOND };
                time_for(outcomes, rate).min(patience).max(time_for(20, rate)).max(2 * SECOND).max(6 * self.pace)
            }
        };
        self.measure(PhaseKind::Stage, rate, duration, pause)
    }

    fn measure(&self, kind: PhaseKind, rate: Rate, duration: Duration, pause: Duration) -> Step {
        // A whole number of slots, or the next stage's first would follow this one's last too closely.
        let duration = match self.settings.policy {
            Policy::Adaptive => time_for(slot_count(rate, duration), rate).max(duration),
            Policy::Doubling { .. } => duration,
        };
        Step::Run(Stage { pause, ..Stage::new(kind, Load::Open(rate), duration, Judging::Intervals) })
    }

    fn start(&self) -> Rate {
        let one_at_a_time = Rate::clamped(0.8 / self.pace.as_secs_f64()).max(FLOOR);
        let start = self.settings.start.unwrap_or(rounded(USUAL_START.min(one_at_a_time)));
        start.min(self.settings.ceiling.unwrap_or(Rate::MAX))
    }

    fn warmup(&self) -> Duration {
        let usual = match self.settings.policy {
            Policy::Adaptive => SECOND.max(3 * self.pace),
            Policy::Doubling { stage, .. } => (stage / 2).min(30 * SECOND),
        };
        self.settings.warmup.unwrap_or(usual).max(Duration::from_millis(1))
    }
}

fn time_for(slots: u64, rate: Rate) -> Duration {
    Duration::from_secs_f64(slots as f64 / rate.get())
}

/// Four significant digits, so that the rates in a report are the ones that ran.
fn rounded(rate: Rate) -> Rate {
    Rate::clamped(format!("{:.3e}", rate.get()).parse().unwrap_or(rate.get()))
}
