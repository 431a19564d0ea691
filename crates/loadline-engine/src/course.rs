//! Turns a profile, a plan's pacing and the user's options into the stages to run.

use std::time::Duration;

use loadline_core::{
    record::{PhaseKind, Profile},
    schedule::Load,
    search::{self, Policy},
    stage::{Burst, Judging, Stage},
    units::Rate,
};
use loadline_plan::{Pacing, Plan, Scenario};

use crate::{Options, OptionsError, Pace};

const SMOKE_RATE: Rate = Rate::clamped(10.0);
pub const CLOSED_LOOP_WORKERS: u32 = 64;
const COOLDOWN: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_secs(1);
const MIDPOINTS: u32 = 5;
const LONGEST_SEARCH: Duration = Duration::from_secs(6 * 3600);

#[derive(Debug, Clone, PartialEq)]
pub struct Course {
    pub route: Route,
    pub cooldown: Duration,
    /// The time between samples.
    pub interval: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    /// Stages known in advance, with their names.
    Fixed(Vec<(String, Stage)>),
    Search(search::Settings),
}

impl Course {
    pub fn plot(plan: &Plan, scenario: &Scenario, options: &Options) -> Result<Self, OptionsError> {
        let connection_cap = plan.connections.cap;
        if options.spike_rate.is_some() && options.profile != Profile::Spike {
            return Err(OptionsError::SpikeRate);
        }
        scenario.check_objectives()?;
        let pacing = &fitted(scenario.pacing_for(options.profile), options);
        if scenario.idle {
            check_idle(pacing, options, connection_cap)?;
        }
        let (mut route, usual_cooldown) = match options.profile {
            Profile::Discover => search_route(scenario, pacing, options)?,
            _ => fixed_route(pacing, options, connection_cap, scenario.longest_think())?,
        };
        if let (true, Route::Fixed(stages)) = (scenario.idle, &mut route) {
            for (_, stage) in stages {
                stage.load = Load::Idle { sessions: stage.load.level().map_or(1, |count| count.get() as u64) };
            }
        }
        if let Some(last) = scenario.faults.iter().map(|fault| fault.at).max() {
            admit_faults(plan, options, &mut route, last).map_err(OptionsError::Faults)?;
        }
        Ok(Self {
            route,
            cooldown: pacing.cooldown.unwrap_or(usual_cooldown),
            interval: pacing.interval.unwrap_or(INTERVAL),
        })
    }

    /// The length of its measured stages, unless a search chooses them.
    pub fn stage_duration(&self) -> Option<Duration> {
        match &self.route {
            Route::Fixed(stages) => stages.last().map(|(_, stage)| stage.duration),
            Route::Search(search::Settings { policy: Policy::Doubling { stage, .. }, .. }) => Some(*stage),
            Route::Search(_) => None,
        }
    }

    /// How long its stages may take in all.
    pub fn longest(&self) -> Duration {
        match &self.route {
            Route::Fixed(stages) => stages.iter().map(|(_, stage)| stage.duration).sum(),
            Route::Search(settings) => LONGEST_SEARCH
                .max(100 * self.stage_duration().unwrap_or_default())
                .max(settings.budget.unwrap_or_default()),
        }
    }

    /// The load of a course that has only one.
    pub fn load(&self) -> Option<Load> {
        match &self.route {
            Route::Fixed(stages) => stages.last().map(|(_, stage)| stage.load),
            Route::Search(_) => None,
        }
    }
}

/// What a plan chose for stages of its own length, fitted to the length that the user asks for instead.
fn fitted(pacing: &Pacing, options: &Options) -> Pacing {
    let mut pacing = pacing.clone();
    let is_search = options.profile == Profile::Discover;
    match (options.stage_duration, if is_search { pacing.stage_duration } else { pacing.duration }) {
        (Some(None), Some(_)) if is_search => {
            (pacing.start_rate, pacing.warmup, pacing.cooldown, pacing.interval) = Default::default();
        }
        (Some(Some(asked)), Some(planned)) if asked < planned => {
            for time in [&mut pacing.warmup, &mut pacing.cooldown].into_iter().flatten() {
                *time = time.mul_f64(asked.div_duration_f64(planned));
            }
        }
        _ => {}
    }
    if let Some(asked) = options.duration.or(options.stage_duration.flatten()) {
        pacing.interval = pacing.interval.map(|interval| interval.min(INTERVAL.max(asked / 3)));
    }
    pacing
}

fn check_idle(pacing: &Pacing, options: &Options, connection_cap: Option<u32>) -> Result<(), OptionsError> {
    if options.profile == Profile::Spike {
        return Err(OptionsError::Idle("they have no spike; use `discover`, or --rate N"));
    }
    let rate = match options.pace {
        Some(Pace::Max) => return Err(OptionsError::Idle("--rate needs a number; `discover` finds the most")),
        Some(Pace::Rate(rate)) => Some(rate),
        None => pacing.rate,
    };
    let counts = [rate, options.start_rate.or(pacing.start_rate), options.max_rate.or(pacing.max_rate)];
    if counts.into_iter().flatten().any(|count| count.get().fract() != 0.0) {
        return Err(OptionsError::Idle("every rate must be a whole number"));
    }
    connection_cap.map_or(Ok(()), |_| Err(OptionsError::Idle("a cap on connections would limit them; drop it")))
}

/// Five seconds, or less after a stage so short that they would be most of the run.
fn cooldown_after(stage: Duration) -> Duration {
    COOLDOWN.min(stage / 12)
}

fn search_route(scenario: &Scenario, pacing: &Pacing, options: &Options) -> Result<(Route, Duration), OptionsError> {
    if options.pace.is_some() {
        return Err(OptionsError::RateInDiscovery);
    }
    if options.duration.is_some() {
        return Err(OptionsError::DurationInDiscovery);
    }
    let ceiling = options.max_rate.or(pacing.max_rate);
    if options.start_rate.zip(ceiling).is_some_and(|(start, ceiling)| start > ceiling) {
        return Err(OptionsError::StartAboveCeiling);
    }
    let stage = options.stage_duration.unwrap_or(pacing.stage_duration);
    let weights = scenario.mix.weights().iter().copied().map(u64::from);
    let settings = search::Settings {
        policy: stage.map_or(Policy::Adaptive, |stage| Policy::Doubling { stage, midpoints: MIDPOINTS }),
        start: options.start_rate.or(pacing.start_rate),
        ceiling,
        warmup: options.warmup.or(pacing.warmup),
        budget: options.budget.or(pacing.budget),
        errors: scenario.rules.errors,
        requests_per_operation: scenario.requests_per_operation(),
        pauses: scenario.longest_think(),
        idle: scenario.idle,
        cycle: weights.clone().sum::<u64>().div_ceil(weights.min().unwrap_or(1).max(1)),
        ..search::Settings::default()
    };
    if let Some(budget) = settings.budget.filter(|budget| *budget < settings.least_budget()) {
        return Err(OptionsError::ShortBudget(budget, settings.least_budget()));
    }
    Ok((Route::Search(settings), stage.map_or(Duration::ZERO, cooldown_after)))
}

fn fixed_route(
    pacing: &Pacing,
    options: &Options,
    connection_cap: Option<u32>,
    think: Duration,
) -> Result<(Route, Duration), OptionsError> {
    let of_discovery = [
        ("--start-rate", options.start_rate.is_some()),
        ("--max-rate", options.max_rate.is_some()),
        ("--budget", options.budget.is_some()),
    ];
    if let Some((flag, _)) = of_discovery.into_iter().find(|(_, is_given)| *is_given) {
        return Err(OptionsError::OnlyInDiscovery(flag));
    }
    let (usual_rate, usual_seconds, judging) = match options.profile {
        Profile::Smoke => (pacing.rate.or(pacing.start_rate).or(Some(SMOKE_RATE)), 5, Judging::Totals),
        Profile::Soak => (pacing.rate, 30 * 60, Judging::Endurance),
        Profile::Spike => (pacing.rate, 5, Judging::Totals),
        _ => (pacing.rate, 10, Judging::Totals),
    };
    let load = match options.pace.or(usual_rate.map(Pace::Rate)).ok_or(OptionsError::NoRate(options.profile.name()))? {
        Pace::Rate(rate) => Load::Open(rate),
        Pace::Max if options.arrivals.is_some() => {
            return Err(OptionsError::ClosedLoop("drop --arrivals, or give --rate N"));
        }
        Pace::Max => Load::Closed { workers: connection_cap.unwrap_or(CLOSED_LOOP_WORKERS) },
    };
    let asked = match (options.duration, options.stage_duration.flatten()) {
        (Some(_), Some(_)) => return Err(OptionsError::TwoDurations),
        (duration, stage) => duration.or(stage),
    };
    let duration = asked.or(pacing.duration).unwrap_or(Duration::from_secs(usual_seconds));

    let warmup = options.warmup.or(pacing.warmup).filter(|warmup| !warmup.is_zero());
    let warmup = warmup.map(|warmup| Stage::new(PhaseKind::Warmup, load, warmup, Judging::Totals));
    let measured = match options.profile {
        Profile::Spike => spike(load, options.spike_rate.or(pacing.spike_rate), duration, think)?,
        _ => vec![Stage { ramp: think, ..Stage::new(PhaseKind::Stage, load, duration, judging) }],
    };
    let stages = warmup.into_iter().chain(measured);
    let cooldown = if options.profile == Profile::Soak { cooldown_after(duration) } else { Duration::ZERO };
    Ok((Route::Fixed(stages.map(|stage| (stage.kind.name().to_owned(), stage)).collect()), cooldown))
}

/// The safe rate as a baseline, the overload and the recovery from it, and the safe rate again.
fn spike(load: Load, peak: Option<Rate>, duration: Duration, ramp: Duration) -> Result<Vec<Stage>, OptionsError> {
    let safe = load.rate().ok_or(OptionsError::ClosedLoop("give a spike its safe rate with --rate N"))?;
    // The safe rate is 70% of the limit, so this is about twice what the target can carry.
    let rate = Some(peak.unwrap_or(safe.times(3.0))).filter(|peak| *peak > safe).ok_or(OptionsError::SpikeRate)?;
    let calm = duration.min(Duration::from_secs(30)).max(Duration::from_secs_f64(20.0 / safe.get())).max(2 * ramp);
    let watched = duration + ramp + (12 * duration).max(3 * calm).max(Duration::from_secs(10));
    Ok(vec![
        Stage::new(PhaseKind::Stage, load, calm, Judging::Totals),
        Stage {
            burst: Some(Burst { rate, duration }),
            upset: Some(duration),
            ramp,
            ..Stage::new(PhaseKind::Spike, load, watched, Judging::Totals)
        },
        Stage::new(PhaseKind::Recovery, load, calm, Judging::Totals),
    ])
}

/// Has the measured stage time the recovery from the `last` fault, or says what stands in the way.
fn admit_faults(plan: &Plan, options: &Options, route: &mut Route, last: Duration) -> Result<(), &'static str> {
    if !options.allow_disruptive {
        return Err("pass --allow-disruptive to let Loadline break the services that it starts");
    }
    if !plan.stack.as_ref().is_some_and(|stack| stack.is_managed()) {
        return Err("Loadline only breaks services that it started, so use --stack process or --stack compose");
    }
    let stage = match (options.profile, route) {
        (Profile::Smoke | Profile::Fixed, Route::Fixed(stages)) => stages.last_mut().map(|(_, stage)| stage),
        _ => None,
    };
    let stage = stage.filter(|stage| matches!(stage.load, Load::Open(_))).ok_or("run it at a fixed --rate N")?;
    stage.upset = Some(last);
    (stage.duration >= last + Duration::from_secs(4))
        .then_some(())
        .ok_or("let --duration run at least 4 s past the last")
}
