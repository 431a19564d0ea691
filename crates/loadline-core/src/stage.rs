//! A stage to run, and what came of it.

use std::time::Duration;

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
#[derive(Debug, Clone, Copy, PartialEq)]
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

/// A finished stage: its record, and what a search learns from it besides.
#[derive(Debug, Clone, PartialEq)]
pub struct Judged {
    pub phase: Phase,
    /// Successes per second while the target was saturated, if it was for long enough to tell.
    pub saturated_rate: Option<f64>,
    /// How long after the window its last operation ended.
    pub drain: Duration,
}
