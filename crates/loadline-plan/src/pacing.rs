//! Rates and times, as a plan or a command line chooses them.

use std::{str::FromStr, time::Duration};

use loadline_core::{
    schedule::Arrivals,
    units::{Rate, UnitError, parse_positive_duration},
};

/// The profile fills in what is left unset.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Pacing {
    pub rate: Option<Pace>,
    pub start_rate: Option<Rate>,
    pub max_rate: Option<Rate>,
    pub duration: Option<Duration>,
    pub stage_duration: Option<StageLength>,
    /// The rate of a spike's overload.
    pub spike_rate: Option<Rate>,
    pub warmup: Option<Duration>,
    pub budget: Option<Duration>,
    pub cooldown: Option<Duration>,
    pub interval: Option<Duration>,
    pub arrivals: Option<Arrivals>,
}

impl Pacing {
    /// These choices, and where there is none, those of `under`.
    pub fn over(self, under: Self) -> Self {
        Self {
            rate: self.rate.or(under.rate),
            start_rate: self.start_rate.or(under.start_rate),
            max_rate: self.max_rate.or(under.max_rate),
            duration: self.duration.or(under.duration),
            stage_duration: self.stage_duration.or(under.stage_duration),
            spike_rate: self.spike_rate.or(under.spike_rate),
            warmup: self.warmup.or(under.warmup),
            budget: self.budget.or(under.budget),
            cooldown: self.cooldown.or(under.cooldown),
            interval: self.interval.or(under.interval),
            arrivals: self.arrivals.or(under.arrivals),
        }
    }

    /// The length of every stage, unless a search is to choose.
    pub fn fixed_stage(&self) -> Option<Duration> {
        if let Some(StageLength::Fixed(length)) = self.stage_duration { Some(length) } else { None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pace {
    Rate(Rate),
    /// A closed loop.
    Max,
}

impl FromStr for Pace {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text == "max" { Ok(Self::Max) } else { text.parse().map(Self::Rate) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StageLength {
    Auto,
    Fixed(Duration),
}

impl FromStr for StageLength {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text == "auto" { Ok(Self::Auto) } else { parse_positive_duration(text).map(Self::Fixed) }
    }
}
