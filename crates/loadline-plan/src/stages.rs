//! Turns a profile and the chosen rates and times into the stages to run.

use std::time::Duration;

use loadline_core::{
    record::{Profile, StageKind},
    schedule::Load,
    search::{self, Policy},
    stage::{Burst, Judging, Stage},
    units::Rate,
};

use crate::{Pace, Pacing, Scenario, SpecError, StageLength};

const SMOKE_RATE: Rate = Rate::clamped(10.0);
const CLOSED_LOOP_WORKERS: u32 = 64;
const COOLDOWN: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_secs(1);
const MIDPOINTS: u32 = 5;
const LONGEST_SEARCH: Duration = Duration::from_secs(6 * 3600);

#[derive(Debug, Clone, PartialEq)]
pub struct StagePlan {
    pub stages: Stages,
    pub cooldown: Duration,
    /// The time between samples.
    pub interval: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Stages {
    Fixed(Vec<Stage>),
    Search(search::SearchSettings),
}

impl StagePlan {
    /// `asked` is the command line's. A choice that does not suit the profile is refused there, and ignored in a plan.
    pub(crate) fn resolve(
        scenario: &Scenario,
        profile: Profile,
        asked: Pacing,
        connection_cap: Option<u32>,
    ) -> Result<Self, SpecError> {
        if asked.spike_rate.is_some() && profile != Profile::Spike {
            return Err(SpecError::SpikeRate);
        }
        let pacing = asked.over(fitted(*scenario.pacing_for(profile), asked, profile));
        if scenario.workload.idle {
            check_idle(pacing, profile, connection_cap)?;
        }
        let (stages, usual_cooldown) = match profile {
            Profile::Discover => search(scenario, pacing, asked)?,
            _ => fixed(scenario, profile, pacing, asked, connection_cap)?,
        };
        Ok(Self {
            stages,
            cooldown: pacing.cooldown.unwrap_or(usual_cooldown),
            interval: pacing.interval.unwrap_or(INTERVAL),
        })
    }

    /// The length of its measured stages, unless a search chooses them.
    pub fn stage_duration(&self) -> Option<Duration> {
        match &self.stages {
            Stages::Fixed(stages) => stages.last().map(|stage| stage.duration),
            Stages::Search(search::SearchSettings { policy: Policy::Doubling { stage, .. }, .. }) => Some(*stage),
            Stages::Search(_) => None,
        }
    }

    /// How long its stages may take in all.
    pub fn longest(&self) -> Duration {
        match &self.stages {
            Stages::Fixed(stages) => stages.iter().map(|stage| stage.duration).sum(),
            Stages::Search(settings) => LONGEST_SEARCH
                .max(100 * self.stage_duration().unwrap_or_default())
                .max(settings.budget.unwrap_or_default()),
        }
    }

    /// The load of a run that has only one.
    pub fn load(&self) -> Option<Load> {
        match &self.stages {
            Stages::Fixed(stages) => stages.last().map(|stage| stage.load),
            Stages::Search(_) => None,
        }
    }
}

/// What a plan chose for stages of its own length, fitted to the length that the user asks for instead.
fn fitted(mut planned: Pacing, asked: Pacing, profile: Profile) -> Pacing {
    let is_search = profile == Profile::Discover;
    match (asked.stage_duration, if is_search { planned.fixed_stage() } else { planned.duration }) {
        (Some(StageLength::Auto), Some(_)) if is_search => {
            (planned.start_rate, planned.warmup, planned.cooldown, planned.interval) = Default::default();
        }
        (Some(StageLength::Fixed(shorter)), Some(length)) if shorter < length => {
            for time in [&mut planned.warmup, &mut planned.cooldown].into_iter().flatten() {
                *time = time.mul_f64(shorter.div_duration_f64(length));
            }
        }
        _ => {}
    }
    if let Some(length) = asked.duration.or(asked.fixed_stage()) {
        planned.interval = planned.interval.map(|interval| interval.min(INTERVAL.max(length / 3)));
    }
    planned
}

fn check_idle(pacing: Pacing, profile: Profile, connection_cap: Option<u32>) -> Result<(), SpecError> {
    if profile == Profile::Spike {
        return Err(SpecError::Idle("they have no spike; use `discover`, or --rate N"));
    }
    let rate = match pacing.rate {
        Some(Pace::Max) => return Err(SpecError::Idle("--rate needs a number; `discover` finds the most")),
        Some(Pace::Rate(rate)) => Some(rate),
        None => None,
    };
    if [rate, pacing.start_rate, pacing.max_rate].into_iter().flatten().any(|count| count.get().fract() != 0.0) {
        return Err(SpecError::Idle("every rate must be a whole number"));
    }
    connection_cap.map_or(Ok(()), |_| Err(SpecError::Idle("a cap on connections would limit them; drop it")))
}

/// Five seconds, or less after a stage so short that they would be most of the run.
fn cooldown_after(stage: Duration) -> Duration {
    COOLDOWN.min(stage / 12)
}

fn search(scenario: &Scenario, pacing: Pacing, asked: Pacing) -> Result<(Stages, Duration), SpecError> {
    if asked.rate.is_some() {
        return Err(SpecError::RateInDiscovery);
    }
    if asked.duration.is_some() {
        return Err(SpecError::DurationInDiscovery);
    }
    if asked.start_rate.zip(pacing.max_rate).is_some_and(|(start, ceiling)| start > ceiling) {
        return Err(SpecError::StartAboveCeiling);
    }
    let (stage, weights) = (pacing.fixed_stage(), scenario.workload.mix.weights().iter().copied().map(u64::from));
    let settings = search::SearchSettings {
        policy: stage.map_or(Policy::Adaptive, |stage| Policy::Doubling { stage, midpoints: MIDPOINTS }),
        start: pacing.start_rate,
        ceiling: pacing.max_rate,
        warmup: pacing.warmup,
        budget: pacing.budget,
        errors: scenario.rules.errors,
        requests_per_operation: scenario.workload.mean_of(|operation| operation.steps.len() as f64),
        pauses: scenario.longest_think(),
        idle: scenario.workload.idle,
        cycle: weights.clone().sum::<u64>().div_ceil(weights.min().unwrap_or(1).max(1)),
        ..search::SearchSettings::default()
    };
    if let Some(budget) = settings.budget.filter(|budget| *budget < settings.least_budget()) {
        return Err(SpecError::ShortBudget(budget, settings.least_budget()));
    }
    Ok((Stages::Search(settings), stage.map_or(Duration::ZERO, cooldown_after)))
}

fn fixed(
    scenario: &Scenario,
    profile: Profile,
    pacing: Pacing,
    asked: Pacing,
    connection_cap: Option<u32>,
) -> Result<(Stages, Duration), SpecError> {
    let of_discovery = [
        ("--start-rate", asked.start_rate.is_some()),
        ("--max-rate", asked.max_rate.is_some()),
        ("--budget", asked.budget.is_some()),
    ];
    if let Some((flag, _)) = of_discovery.into_iter().find(|(_, is_given)| *is_given) {
        return Err(SpecError::OnlyInDiscovery(flag));
    }
    let (usual_rate, usual_seconds, judging) = match profile {
        Profile::Smoke => (pacing.start_rate.or(Some(SMOKE_RATE)), 5, Judging::Totals),
        Profile::Soak => (None, 30 * 60, Judging::Endurance),
        Profile::Spike => (None, 5, Judging::Totals),
        _ => (None, 10, Judging::Totals),
    };
    let load = match pacing.rate.or(usual_rate.map(Pace::Rate)).ok_or(SpecError::NoRate(profile.name()))? {
        Pace::Rate(count) if scenario.workload.idle => Load::Idle { sessions: count.get() as u64 },
        Pace::Rate(rate) => Load::Open(rate),
        Pace::Max if asked.arrivals.is_some() => {
            return Err(SpecError::ClosedLoop("drop --arrivals, or give --rate N"));
        }
        Pace::Max => Load::Closed { workers: connection_cap.unwrap_or(CLOSED_LOOP_WORKERS) },
    };
    if asked.duration.is_some() && asked.fixed_stage().is_some() {
        return Err(SpecError::TwoDurations);
    }
    let duration = asked.fixed_stage().or(pacing.duration).unwrap_or(Duration::from_secs(usual_seconds));
    let warmup = pacing.warmup.filter(|warmup| !warmup.is_zero());
    let warmup = warmup.map(|warmup| Stage::new(StageKind::Warmup, load, warmup, Judging::Totals));
    let measured = match profile {
        Profile::Spike => spike(load, pacing.spike_rate, duration, scenario.longest_think())?,
        _ => vec![Stage { ramp: scenario.longest_think(), ..Stage::new(StageKind::Stage, load, duration, judging) }],
    };
    let cooldown = if profile == Profile::Soak { cooldown_after(duration) } else { Duration::ZERO };
    Ok((Stages::Fixed(warmup.into_iter().chain(measured).collect()), cooldown))
}

/// The safe rate as a baseline, the overload and the recovery from it, and the safe rate again.
fn spike(load: Load, peak: Option<Rate>, duration: Duration, ramp: Duration) -> Result<Vec<Stage>, SpecError> {
    let safe = load.rate().ok_or(SpecError::ClosedLoop("give a spike its safe rate with --rate N"))?;
    // The safe rate is 70% of the limit, so this is about twice what the target can carry.
    let rate = Some(peak.unwrap_or(safe.times(3.0))).filter(|peak| *peak > safe).ok_or(SpecError::SpikeRate)?;
    let calm = duration.min(Duration::from_secs(30)).max(Duration::from_secs_f64(20.0 / safe.get())).max(2 * ramp);
    let watched = duration + ramp + (12 * duration).max(3 * calm).max(Duration::from_secs(10));
    Ok(vec![
        Stage::new(StageKind::Stage, load, calm, Judging::Totals),
        Stage {
            burst: Some(Burst { rate, duration }),
            disturbance_end: Some(duration),
            ramp,
            ..Stage::new(StageKind::Spike, load, watched, Judging::Totals)
        },
        Stage::new(StageKind::Recovery, load, calm, Judging::Totals),
    ])
}
