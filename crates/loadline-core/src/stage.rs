//! A stage to run, and what came of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    record::{StageKind, StageRecord},
    schedule::{Arrivals, Load},
    units::Rate,
    work::WorkLog,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    pub kind: StageKind,
    pub load: Load,
    pub duration: Duration,
    /// Quiet time before it, for a target that is still sick.
    pub pause: Duration,
    pub judging: Judging,
    pub burst: Option<Burst>,
    /// From when to time the target's recovery: the end of a burst, or the last fault.
    pub disturbance_end: Option<Duration>,
    /// The longest that a flow pauses in all. The load takes this long to build up, and to die away after a spike or a fault.
    pub ramp: Duration,
    /// In place of the run's.
    pub arrivals: Option<Arrivals>,
    /// The most requests at the target at once. The rest wait in the generator, which counts in their latency.
    pub cap: Option<u64>,
    /// If it fails by refusals, it goes on for this long, so that the overload spans a whole window.
    pub refusing: Duration,
}

/// A higher rate that a stage opens with. Its own rate follows with no gap, so the target must recover under load.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    pub rate: Rate,
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Judging {
    /// Runs to its end, so that the count sent is exact, and is judged on totals.
    Totals,
    /// Also fails on two bad intervals in a row, and is left as soon as it has failed.
    Intervals,
    /// Like `Intervals`, with its own first seconds as the latency baseline.
    Endurance,
    /// Judged on its totals, and left as soon as they decide. The stage's duration is the most that this may take.
    Sequential { least: Duration, until: Until },
}

/// What a sequential stage is to find out. Each is also left once it has clearly failed, except the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// A request is answered about as quickly as at low load.
    Recovered,
    /// Latency and CPU per operation have stopped falling.
    Warm,
    /// It breaks no rule, and its p95 is known well enough to be the baseline.
    Sampled,
    /// It breaks no rule so far, which shows only that a higher rate is worth trying.
    Passing,
    /// It keeps every rule by more than chance.
    Decided,
}

/// How a stage is left before its planned end. In each, no more slots are scheduled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leaving {
    /// Operations in flight go on to their ends.
    Drain,
    /// The same, but those that the stage's cap has held back are dropped, as if they had never been scheduled.
    Withdraw,
    /// It ends at once. Flows in flight go on, and count in the stage in which they end.
    Overlap,
}

impl Stage {
    pub fn new(kind: StageKind, load: Load, duration: Duration, judging: Judging) -> Self {
        let [pause, ramp, refusing] = [Duration::ZERO; 3];
        Self {
            kind,
            load,
            duration,
            pause,
            judging,
            burst: None,
            disturbance_end: None,
            ramp,
            arrivals: None,
            cap: None,
            refusing,
        }
    }
}

/// What a generator needs to know of a stage.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StageCommand {
    pub load: Load,
    pub duration: Duration,
    pub burst: Option<Burst>,
    pub arrivals: Option<Arrivals>,
    pub cap: Option<u64>,
    /// Counts stages, so that each has its own random arrivals.
    pub number: u64,
    /// Places in the mix are numbered on from stage to stage, so that short stages together still follow it.
    pub first_place: u64,
}

/// Numbers the stages of a run, and their places in the mix.
#[derive(Debug, Clone, Copy, Default)]
pub struct StageSequencer {
    stages: u64,
    reached: u64,
}

impl StageSequencer {
    pub fn next(&mut self, &Stage { load, duration, burst, arrivals, cap, .. }: &Stage) -> StageCommand {
        self.stages += 1;
        StageCommand { load, duration, burst, arrivals, cap, number: self.stages, first_place: self.reached }
    }

    /// Places before this one may have been used.
    pub fn reach(&mut self, place: u64) {
        self.reached = self.reached.max(place);
    }
}

/// An interval in which a target used most of its CPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Busy {
    pub seconds: f64,
    /// The requests a second that it would have answered with all of it.
    pub full_rate: f64,
}

/// A finished stage: its record, and what a search learns from it besides.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Judged {
    pub record: StageRecord,
    pub work: WorkLog,
    pub busy: Vec<Busy>,
    /// A sequential stage ran out of time before its verdict was beyond chance, and went by its totals as they stood.
    pub is_undecided: bool,
    /// The highest CPU use of a target, as a multiple of what the CPU rule allows it.
    pub cpu_over_rule: Option<f64>,
    /// The share of its arrivals that the slowest queue failed to serve, if that queue kept growing.
    pub shortfall: Option<f64>,
    /// For a baseline: its p95 in a typical stretch.
    pub typical_p95: Option<Duration>,
    /// From its start until its last operation ended.
    pub elapsed: Duration,
}
