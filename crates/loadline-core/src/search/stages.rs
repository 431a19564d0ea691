//! Turns a rate to try into a stage: how long it may run, and how many requests it may have at the target at once.

use std::time::Duration;

use super::{FLOOR, Policy, SECOND, SearchSettings};
use crate::{
    record::{StageKind, StageRecord},
    schedule::{Arrivals, Load},
    stage::{Judging, Stage, Until},
    tally::{self, Counter},
    units::{Percentile, Rate, Ratio},
};

/// The start rate, unless the target is too slow to serve it one request at a time.
const USUAL_START: Rate = Rate::clamped(20.0);
const USUAL_SESSIONS: Rate = Rate::clamped(100.0);
const USUAL_BUDGET: Duration = Duration::from_secs(300);
/// The default budget has room for this many holds.
const HOLDS_IN_BUDGET: u32 = 14;
/// A hold lasts at least this share of the budget, so that a longer budget sees through a longer allowance.
const HOLD_SHARE: f64 = 1.0 / 30.0;
const SHORTEST_HOLD: Duration = Duration::from_secs(5);
/// An undecided stage runs to this many times its least length.
const EXTENSION: u32 = 4;
/// A step of the climb lasts this many times as long as the slowest operation of the step before.
const SLOWEST_TURNS: u32 = 4;
const USUAL_WARMUP: Duration = Duration::from_secs(3);
/// The cap is this multiple of the mean number of requests at a healthy target, and the three allowances below.
const CAP_FACTOR: f64 = 1.25;
const CAP_DEVIATIONS: f64 = 2.0;
const CAP_HICCUP_SECONDS: f64 = 0.005;
const CAP_SPARE_REQUESTS: f64 = 4.0;
/// A stage in which more than this share waited for the cap had a queue at the target.
const HELD_BACK: Ratio = Ratio::percent(5.0);
/// Bounds on the time from the opening of one idle session to the next.
const SHORTEST_OPENING_GAP: Duration = Duration::from_micros(500);
const LONGEST_OPENING_GAP: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StagePurpose {
    /// The first stable stage, whose latency the others are compared with.
    Baseline,
    /// A quick look at a higher rate. Passing it shows nothing that lasts.
    Climb,
    /// Of the fixed-length policy.
    Midpoint,
    /// A rate that may be the answer.
    Hold,
    /// The safe capacity, under random arrivals and with no cap.
    Proof,
}

impl StagePurpose {
    fn kind(self) -> StageKind {
        match self {
            Self::Baseline | Self::Climb => StageKind::Stage,
            Self::Midpoint => StageKind::Refine,
            Self::Hold => StageKind::Confirm,
            Self::Proof => StageKind::Proof,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct StageBuilder {
    pub settings: SearchSettings,
    /// The mean time for an operation at low load, without its pauses.
    latency: Duration,
    /// The rate of a warm-up that the target kept up with.
    warmed_at: Option<Rate>,
    has_baseline: bool,
    /// The same in the last stage that passed, less any standing queue; and the time of its quickest tenth.
    healthy: (Duration, Option<Duration>),
    /// The slowest operation of that stage.
    slowest: Duration,
    usual_budget: Duration,
}

impl StageBuilder {
    pub fn new(settings: SearchSettings) -> Self {
        let mut stages = Self {
            settings,
            latency: Duration::ZERO,
            warmed_at: None,
            has_baseline: false,
            healthy: Default::default(),
            slowest: Duration::ZERO,
            usual_budget: USUAL_BUDGET,
        };
        stages.allow_for(stages.start());
        stages
    }

    pub fn learn(&mut self, stage: &StageRecord) {
        if !stage.stable || matches!(stage.kind, StageKind::Recovery | StageKind::Proof) {
            return;
        }
        let total = stage.total();
        // Before any flow has ended, its first steps stand for the rest.
        let of_steps = || tally::requests(&stage.operations).filter_map(|(_, it)| it.latency.mean()).max();
        let mean =
            total.time_at_target().mean().or_else(|| Some(of_steps()?.mul_f64(self.settings.requests_per_operation)));
        let quick = total.time_at_target().percentile(Percentile::P10).filter(|quick| !quick.is_zero());
        self.slowest = total.latency.percentile(Percentile::MAX).unwrap_or_default();
        let had_queue = Ratio::of(total.count(Counter::HeldBack), total.requests.outcomes()) > Some(HELD_BACK);
        self.healthy = match (mean, quick.zip(self.healthy.1)) {
            // A queue comes and goes, and leaves the quickest replies alone. If those slow too, the target needs more
            // requests at once to do more, as one that batches does.
            (_, Some((quick, before))) if had_queue => {
                (self.healthy.0.mul_f64(quick.div_duration_f64(before)), Some(quick))
            }
            (Some(mean), _) => (mean, quick),
            (None, _) => self.healthy,
        };
        if !self.has_baseline {
            self.latency = self.healthy.0;
            // Only a scout has no cap, and its one request says nothing of a rate.
            self.warmed_at = stage.target_rate.filter(|_| stage.cap.is_some() && !had_queue);
        }
        self.has_baseline |= stage.kind == StageKind::Stage;
        self.allow_for(stage.target_rate.filter(|_| self.has_baseline).unwrap_or(self.start()));
    }

    /// Whether stages end when their evidence decides.
    pub fn is_sequential(&self) -> bool {
        self.settings.policy == Policy::Adaptive && !self.settings.idle
    }

    /// Stages of a fixed length take the time that they take, unless the user bounds it.
    pub fn budget(&self) -> Option<Duration> {
        self.settings.budget.or((self.settings.policy == Policy::Adaptive).then_some(self.usual_budget))
    }

    fn allow_for(&mut self, rate: Rate) {
        let needed = HOLDS_IN_BUDGET * self.least_hold(rate) + self.settings.warmup.unwrap_or_default();
        let minutes = Duration::from_secs(60 * needed.as_secs().div_ceil(60));
        self.usual_budget = self.usual_budget.max(minutes);
    }

    /// How long an operation takes at low load, without its pauses.
    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// How many requests a healthy target holds at once at `rate`, by Little's law.
    pub fn at_once(&self, rate: Rate) -> f64 {
        rate.get() * self.healthy.0.max(self.latency).as_secs_f64()
    }

    pub fn floor(&self) -> Rate {
        if self.settings.idle { Rate::clamped(1.0) } else { FLOOR }
    }

    pub fn ceiling(&self) -> Rate {
        self.settings.ceiling.unwrap_or(Rate::MAX)
    }

    pub fn start(&self) -> Rate {
        let usual = if self.settings.idle { USUAL_SESSIONS } else { self.one_at_a_time(USUAL_START) };
        self.settings.start.unwrap_or(self.rounded(usual).max(self.warmed_at.unwrap_or(FLOOR))).min(self.ceiling())
    }

    fn one_at_a_time(&self, most: Rate) -> Rate {
        most.min(Rate::clamped(0.8 / self.latency().as_secs_f64()).max(FLOOR))
    }

    /// Whole sessions, or four significant digits, so that the rates in a report are the ones that ran.
    pub fn rounded(&self, rate: Rate) -> Rate {
        Rate::clamped(match self.settings.idle {
            true => rate.get().floor().max(1.0),
            false => format!("{:.3e}", rate.get()).parse().unwrap_or(rate.get()),
        })
    }

    /// One request, and after that has failed, a few more.
    pub fn scout(&self, failures: usize) -> Stage {
        let rate = self.start().min(Rate::clamped(10.0));
        let duration = if failures == 0 { time_for(1, rate).min(Duration::from_millis(50)) } else { SECOND };
        Stage { kind: StageKind::Warmup, ..self.until_answered(rate, duration) }
    }

    /// Single requests, `count` of them or for as long as `most`, until one is answered as at low load.
    pub fn single_requests(&self, count: u64, most: Duration) -> Stage {
        let rate = self.rounded(self.one_at_a_time(Rate::clamped(5.0)).min(self.start()));
        self.until_answered(rate, time_for(count, rate).max(most))
    }

    fn until_answered(&self, rate: Rate, duration: Duration) -> Stage {
        let judging = Judging::Sequential { least: Duration::ZERO, until: Until::Recovered };
        // Stages of a fixed length count exactly what they schedule, so no flow may run on into one.
        let ramp = if self.is_sequential() { self.settings.pauses } else { Duration::ZERO };
        Stage { ramp, ..Stage::new(StageKind::Recovery, Load::Open(rate), duration, judging) }
    }

    pub fn warmup(&self) -> Option<Stage> {
        let (rate, asked) = (self.start(), self.settings.warmup);
        let stage = match self.settings.policy {
            _ if asked.is_some_and(|asked| asked.is_zero()) => return None,
            _ if self.settings.idle => self.whole(StageKind::Warmup, rate, asked?),
            Policy::Doubling { stage, .. } => {
                self.whole(StageKind::Warmup, rate, asked.unwrap_or((stage / 2).min(30 * SECOND)))
            }
            Policy::Adaptive => {
                let least = asked.unwrap_or(USUAL_WARMUP.max(4 * self.latency()));
                let most = asked.unwrap_or(least.max(self.budget()? / 4));
                self.sequential(StageKind::Warmup, rate, (least, most), Until::Warm)
            }
        };
        Some(stage)
    }

    pub fn stage(&self, purpose: StagePurpose, rate: Rate) -> Stage {
        let (kind, pauses) = (purpose.kind(), self.settings.pauses);
        // A proof is of exactly the rate that will be reported.
        let rate = if purpose == StagePurpose::Proof || !(self.is_sequential() || self.settings.idle) {
            rate
        } else {
            self.rounded(rate)
        };
        if let Policy::Doubling { stage, .. } = self.settings.policy {
            return self.whole(kind, rate, stage);
        }
        let (look, hold) = (self.least_look(rate), self.least_hold(rate));
        let longest = |least: Duration| pauses + EXTENSION * (least - pauses);
        match purpose {
            StagePurpose::Hold if self.settings.idle => self.whole(kind, rate, hold),
            _ if self.settings.idle => self.whole(kind, rate, look.max(2 * self.opening_time(rate)).max(4 * SECOND)),
            StagePurpose::Baseline => {
                let least = look.max(pauses + 2 * SECOND);
                self.sequential(kind, rate, (least, least.max(longest(hold))), Until::Sampled)
            }
            StagePurpose::Climb | StagePurpose::Midpoint => {
                // A queue that only a few requests join cannot show in less than a few of their turns.
                let look = look.max((pauses + SLOWEST_TURNS * self.slowest).min(hold));
                self.sequential(kind, rate, (look, longest(look).max(hold)), Until::Passing)
            }
            StagePurpose::Hold => {
                // The rarest operation needs enough turns for a queue of its own to show.
                let least = hold.max((pauses + time_for(10 * self.settings.cycle, rate)).min(longest(hold)));
                let most = longest(hold).max(pauses + time_for(self.settings.cycle, rate));
                self.sequential(kind, rate, (least, most), Until::Decided)
            }
            StagePurpose::Proof => {
                let most = (longest(hold) - (hold - pauses)).max(pauses + time_for(self.settings.cycle, rate));
                Stage {
                    arrivals: Some(Arrivals::Poisson),
                    cap: None,
                    ..self.sequential(kind, rate, (hold, most), Until::Decided)
                }
            }
        }
    }

    fn least_look(&self, rate: Rate) -> Duration {
        let samples = if self.settings.idle { Duration::ZERO } else { time_for(15, rate).max(5 * self.latency()) };
        let pauses = self.settings.pauses;
        pauses + samples.max(SECOND).max(2 * self.settings.observer_period).max(pauses / 5)
    }

    /// The least that a rate must be held for, before it is believed.
    pub fn least_hold(&self, rate: Rate) -> Duration {
        let SearchSettings { budget, pauses, observer_period, .. } = self.settings;
        let usual = budget.unwrap_or(USUAL_BUDGET).mul_f64(HOLD_SHARE).max(SHORTEST_HOLD).max(4 * observer_period);
        match self.settings.idle {
            true => 2 * usual.max(self.opening_time(rate)),
            false => pauses + usual.max(20 * self.latency()).max(time_for(30, rate)).max(pauses / 2),
        }
    }

    /// Sessions open about one at a time, so that a limit on the pace of opening is not taken for one on their number.
    fn opening_time(&self, sessions: Rate) -> Duration {
        (3 * self.latency()).clamp(SHORTEST_OPENING_GAP, LONGEST_OPENING_GAP).mul_f64(sessions.get())
    }

    fn sequential(&self, kind: StageKind, rate: Rate, (least, most): (Duration, Duration), until: Until) -> Stage {
        // A little more than a healthy target holds keeps it busy, and a longer queue would only bury it.
        let healthy = self.at_once(rate);
        let hiccup = CAP_HICCUP_SECONDS * rate.get() * self.settings.requests_per_operation;
        let cap = CAP_FACTOR * healthy + CAP_DEVIATIONS * healthy.sqrt() + hiccup + CAP_SPARE_REQUESTS;
        let stage = Stage::new(kind, Load::Open(rate), most, Judging::Sequential { least, until });
        Stage { ramp: self.settings.pauses, cap: Some(cap.ceil() as u64), ..stage }
    }

    /// A stage that passes only by running to its end.
    fn whole(&self, kind: StageKind, rate: Rate, duration: Duration) -> Stage {
        if !self.settings.idle {
            return Stage {
                ramp: self.settings.pauses,
                ..Stage::new(kind, Load::Open(rate), duration, Judging::Intervals)
            };
        }
        // The target gets a moment to let go of the last stage's sessions.
        let pause = if self.has_baseline { SECOND.min(duration / 2) } else { Duration::ZERO };
        Stage { pause, ..Stage::new(kind, Load::Idle { sessions: rate.get() as u64 }, duration, Judging::Intervals) }
    }
}

/// The least time in which a stage can pass.
pub(super) fn least(stage: &Stage) -> Duration {
    if let Judging::Sequential { least, .. } = stage.judging { least } else { stage.duration }
}

/// The stage, made to last at least `needed`.
pub(super) fn lengthened(stage: Stage, needed: Duration) -> Stage {
    let Judging::Sequential { least, until } = stage.judging else { return stage };
    Stage {
        judging: Judging::Sequential { least: least.max(needed), until },
        duration: stage.duration.max(needed.saturating_add(2 * SECOND)),
        ..stage
    }
}

/// The stage, made to end within `available`. `None` if it could then not pass.
pub(super) fn shortened(stage: Stage, available: Duration) -> Option<Stage> {
    let available = available.checked_sub(stage.pause).filter(|available| *available > least(&stage))?;
    Some(Stage { duration: stage.duration.min(available), ..stage })
}

fn time_for(slots: u64, rate: Rate) -> Duration {
    Duration::from_secs_f64(slots as f64 / rate.get())
}
