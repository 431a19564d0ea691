//! A stage to run, and what came of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    record::{Phase, PhaseKind},
    schedule::Load,
    units::Rate,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    pub kind: PhaseKind,
    pub load: Load,
    pub duration: Duration,
    /// Quiet time before it, for a target that is still sick.
    pub pause: Duration,
    pub judging: Judging,
    pub burst: Option<Burst>,
    /// From when to time the target's recovery: the end of a burst, or the last fault.
    pub upset: Option<Duration>,
    /// How long after the upset its flows still begin steps. The target has not recovered before then.
    pub echo: Duration,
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
}

impl Stage {
    pub fn new(kind: PhaseKind, load: Load, duration: Duration, judging: Judging) -> Self {
        Self { kind, load, duration, pause: Duration::ZERO, judging, burst: None, upset: None, echo: Duration::ZERO }
    }
}

/// What a generator needs to know of a stage.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Cue {
    pub load: Load,
    pub duration: Duration,
    pub burst: Option<Burst>,
    /// Counts stages, so that each has its own random arrivals.
    pub number: u64,
    /// Places in the mix are numbered on from stage to stage, so that short stages together still follow it.
    pub first_place: u64,
}

/// Numbers the stages of a run, and their places in the mix.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cues {
    stages: u64,
    reached: u64,
}

impl Cues {
    pub fn next(&mut self, &Stage { load, duration, burst, .. }: &Stage) -> Cue {
        self.stages += 1;
        Cue { load, duration, burst, number: self.stages, first_place: self.reached }
    }

    /// Places before this one may have been used.
    pub fn reach(&mut self, place: u64) {
        self.reached = self.reached.max(place);
    }
}

/// A finished stage: its record, and what a search learns from it besides.
#[derive(Debug, Clone, PartialEq)]
pub struct Judged {
    pub phase: Phase,
    /// Successes per second while the target was saturated, if it was for long enough to tell.
    pub saturated_rate: Option<f64>,
    /// The rate at which the target would just keep the CPU rule, if it broke it.
    pub cpu_bound_rate: Option<f64>,
    /// How long after the window its last operation ended.
    pub drain: Duration,
}
