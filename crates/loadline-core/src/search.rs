//! The capacity search: a pure state machine that names the next stage and learns from its verdict.
//!
//! It keeps every stage's [`evidence`], and works out each step from all of it. This file holds what both policies
//! share: the warm-up, the way down from a first rate that fails, and the budget. [`adaptive`] and [`doubling`] choose
//! the rates, [`stages`] their lengths, and [`recovery`] tends a target that an overload has hurt.

mod adaptive;
mod doubling;
mod error_floor;
mod evidence;
mod recovery;
mod speed;
mod stages;

use std::time::Duration;

use self::{
    evidence::{Evidence, TrialOutcome},
    recovery::RecoveryCheck,
    stages::{StageBuilder, StagePurpose},
};
use crate::{
    record::LimitRange,
    stage::{Judged, Stage},
    units::{Rate, Ratio, show_duration},
};

/// The search does not go below this.
const FLOOR: Rate = Rate::clamped(0.02);
/// A stage that the generator spoiled is tried this often.
const SPOILED_TRIES: usize = 3;
/// A limit that is renewed each minute has been renewed by then.
const LONGEST_WINDOW: Duration = Duration::from_secs(65);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Policy {
    /// Each stage is as long as its question needs.
    #[default]
    Adaptive,
    /// Double through stages of one length, then try midpoints.
    Doubling { stage: Duration, midpoints: u32 },
}

#[derive(Debug, Clone, PartialEq)]
pub struct SearchSettings {
    pub policy: Policy,
    pub start: Option<Rate>,
    pub ceiling: Option<Rate>,
    pub warmup: Option<Duration>,
    pub budget: Option<Duration>,
    /// The share of operations that may fail.
    pub errors: Ratio,
    /// The time between fresh samples from the slowest observer.
    pub observer_period: Duration,
    /// How many slots it takes for every operation to have had one.
    pub cycle: u64,
    /// The mean number of steps in an operation.
    pub requests_per_operation: f64,
    /// The longest that a flow pauses in all.
    pub pauses: Duration,
    /// Search for a count of idle sessions, not a rate.
    pub idle: bool,
    /// The target may be restarted if it jams.
    pub can_restart: bool,
}

impl Default for SearchSettings {
    fn default() -> Self {
        Self {
            policy: Policy::Adaptive,
            start: None,
            ceiling: None,
            warmup: None,
            budget: None,
            errors: Ratio::percent(1.0),
            observer_period: Duration::ZERO,
            cycle: 1,
            requests_per_operation: 1.0,
            pauses: Duration::ZERO,
            idle: false,
            can_restart: false,
        }
    }
}

impl SearchSettings {
    /// No budget below this could give an answer: a warm-up and a baseline, a rate that holds, and its proof.
    pub fn least_budget(&self) -> Duration {
        let stages = match self.policy {
            Policy::Adaptive => 20 * SECOND + 4 * self.pauses,
            Policy::Doubling { stage, .. } => 2 * stage,
        };
        stages + self.warmup.unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum SearchStep {
    Run(Stage),
    /// Restart the target, and then call [`Search::restarted`].
    Restart,
    Done(SearchResult),
}

/// Stages are named by their position among those that the search asked for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SearchResult {
    pub stable: Option<usize>,
    pub unstable: Option<usize>,
    /// The stage in which the safe capacity held under random arrivals.
    pub proof: Option<usize>,
    /// Where the limit lies, if more is known than that it is between the two stages.
    pub range: Option<LimitRange>,
    /// What several stages show together, in place of the unstable one's own reason.
    pub explanation: Option<String>,
    /// Why the search ended without a result that can be relied on.
    pub inconclusive: Option<String>,
    /// What a reader of the result should know.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// Single requests, to see whether the target answers and how slowly.
    Scouting,
    Warming,
    Searching,
    /// Nothing succeeds, however light the load.
    Hopeless,
}

#[derive(Debug, Clone)]
pub struct Search {
    stages: StageBuilder,
    evidence: Evidence,
    progress: Progress,
    recovery: Option<RecoveryCheck>,
    recorded: usize,
    restarts: u32,
    /// Since the search began.
    now: Duration,
}

impl Search {
    pub fn new(settings: SearchSettings) -> Self {
        Self {
            progress: if settings.idle { Progress::Warming } else { Progress::Scouting },
            evidence: Evidence::new(&settings),
            stages: StageBuilder::new(settings),
            recovery: None,
            recorded: 0,
            restarts: 0,
            now: Duration::ZERO,
        }
    }

    /// The time that the search allows itself. Unless the user set it, it grows with what the target's latency needs.
    pub fn budget(&self) -> Option<Duration> {
        self.stages.budget()
    }

    pub fn next_step(&self) -> SearchStep {
        let warmup = (self.progress == Progress::Warming).then(|| self.stages.warmup()).flatten();
        match (self.progress, warmup, &self.recovery) {
            (Progress::Hopeless, ..) => {
                SearchStep::Done(SearchResult { unstable: Some(self.recorded - 1), ..SearchResult::default() })
            }
            (Progress::Scouting, ..) => self.within_budget(self.stages.scout(self.recorded)),
            (_, Some(warmup), _) => self.within_budget(warmup),
            (_, _, Some(recovery)) => match recovery.next(&self.stages, self.restarts > 0) {
                recovery::RecoveryStep::Try(stage) => self.within_budget(stage),
                recovery::RecoveryStep::Restart => SearchStep::Restart,
                recovery::RecoveryStep::GiveUp(why) => self.give_up(why),
            },
            _ => match self.searching_step() {
                // The last stage's last request may have taken a limiter's last token.
                SearchStep::Run(stage) => {
                    let gap =
                        stage.load.rate().map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate.get()));
                    SearchStep::Run(Stage { pause: stage.pause.max(gap), ..stage })
                }
                other => other,
            },
        }
    }

    /// What is known so far, for a search that is cut short.
    pub fn finding_so_far(&self) -> SearchResult {
        let stable = self.evidence.stable().or_else(|| self.evidence.best_sustainable());
        let unstable = self.evidence.edge(stable);
        let restarts = (self.restarts > 0)
            .then(|| format!("The target jammed under overload, and was restarted {}.", times(self.restarts)));
        SearchResult {
            stable: stable.map(|trial| trial.position),
            unstable: unstable.map(|trial| trial.position),
            notes: restarts.into_iter().collect(),
            ..SearchResult::default()
        }
    }

    /// Takes the verdict on the stage that [`Search::next_step`] named, which ended `now` after the search began.
    pub fn record(&mut self, judged: &Judged, now: Duration) {
        let (stage, position) = (&judged.record, self.recorded);
        (self.recorded, self.now) = (position + 1, now);
        self.evidence.record(judged, position, now);
        self.stages.learn(stage);
        self.progress = match self.progress {
            Progress::Scouting if stage.stable || stage.generator_limit.is_some() => Progress::Warming,
            Progress::Scouting if position == 0 => Progress::Scouting,
            Progress::Scouting | Progress::Hopeless => Progress::Hopeless,
            Progress::Warming | Progress::Searching => Progress::Searching,
        };
        if self.progress != Progress::Searching || self.stages.settings.idle {
            return;
        }
        self.recovery = match self.recovery {
            Some(recovery) => recovery.after(judged),
            None => RecoveryCheck::needed_after(judged, self.stages.latency()),
        };
        if self.recovery.is_some_and(RecoveryCheck::shows_harm) {
            self.evidence.note_harm();
        }
    }

    /// Drops the evidence so far, whose failures have turned out to be none. The budget goes on.
    pub fn begin_again(&mut self) {
        (self.evidence, self.recovery) = (Evidence::new(&self.stages.settings), None);
    }

    /// The target has been restarted, and is cold again.
    pub fn restarted(&mut self, now: Duration) {
        (self.now, self.recovery, self.progress) = (now, None, Progress::Warming);
        self.restarts += 1;
    }

    fn searching_step(&self) -> SearchStep {
        match error_floor::find(&self.evidence, self.stages.settings.errors).filter(|_| self.stages.is_sequential()) {
            Some(error_floor::ErrorFloor::AtEveryLoad(finding)) => return SearchStep::Done(finding),
            Some(error_floor::ErrorFloor::NeedsSamples(rate)) => {
                return self.within_budget(self.stages.stage(StagePurpose::Hold, rate));
            }
            None => {}
        }
        if !self.evidence.trials().any(|trial| trial.outcome == TrialOutcome::Passed) {
            return self.first_stable_step();
        }
        match self.stages.settings.policy {
            Policy::Adaptive => self.adaptive_step(),
            Policy::Doubling { midpoints, .. } => {
                let stage = doubling::next(&self.evidence, &self.stages, midpoints);
                match stage {
                    Some(stage) if stage.duration <= self.time_left() => SearchStep::Run(stage),
                    Some(_) => SearchStep::Done(self.noting_budget(self.finding_so_far())),
                    None => SearchStep::Done(self.finding_so_far()),
                }
            }
        }
    }

    /// The first stable stage is the baseline, so the way down aims well under the limit, not at it.
    fn first_stable_step(&self) -> SearchStep {
        let unloaded =
            self.evidence.trials().filter(|trial| trial.outcome == TrialOutcome::Failed && trial.is_unloaded);
        let rate = match self.evidence.edge(None) {
            None => self.stages.start(),
            Some(edge) if (unloaded.count() >= 3 && !self.stages.settings.idle) || edge.rate <= self.stages.floor() => {
                return SearchStep::Done(self.finding_so_far());
            }
            Some(edge) if self.evidence.deserves_another_try(edge) => edge.rate,
            Some(edge) => {
                let lower = edge.rate.times(if self.stages.is_sequential() { 0.25 } else { 0.5 });
                let sustained = self.evidence.sustained().filter(|rate| *rate > 0.0);
                sustained.map_or(lower, |rate| lower.min(Rate::clamped(rate / 2.0))).max(self.stages.floor())
            }
        };
        self.within_budget(self.stages.stage(StagePurpose::Baseline, rate))
    }

    fn time_left(&self) -> Duration {
        self.budget().map_or(Duration::MAX, |budget| budget.saturating_sub(self.now))
    }

    fn within_budget(&self, stage: Stage) -> SearchStep {
        stages::shortened(stage, self.time_left()).map_or_else(|| self.out_of_time(), SearchStep::Run)
    }

    fn out_of_time(&self) -> SearchStep {
        let budget = show_duration(self.budget().unwrap_or_default());
        let unwell = if self.recovery.is_some() { ", while the target had not recovered from an overload" } else { "" };
        let unshown = match self.evidence.stable() {
            Some(_) => "the safe capacity holds under random arrivals",
            None => "any rate lasts",
        };
        let why =
            format!("the budget of {budget} was too short to show that {unshown}{unwell}. Give a longer --budget");
        // A quick look that passed is no lower bound, since a rate far over the limit can pass one.
        let stable = self.evidence.stable().map(|trial| trial.position);
        SearchStep::Done(SearchResult { stable, inconclusive: Some(why), ..self.finding_so_far() })
    }

    fn noting_budget(&self, mut finding: SearchResult) -> SearchResult {
        let budget = show_duration(self.budget().unwrap_or_default());
        finding
            .notes
            .push(format!("The budget of {budget} ended the search. A longer --budget would narrow the range."));
        finding
    }

    fn give_up(&self, why: String) -> SearchStep {
        SearchStep::Done(SearchResult { inconclusive: Some(why), ..self.finding_so_far() })
    }
}

fn times(count: u32) -> String {
    if count == 1 { "once".to_owned() } else { format!("{count} times") }
}
