//! A run with every choice made: what the engine runs, what a report records, and what a generator is sent.

use std::time::Duration;

use loadline_core::{
    record::{Mode, Profile},
    rules::Rules,
    schedule::{Arrivals, Load, cap_divides},
};
use loadline_load::Traffic;
use loadline_net::Connections;
use loadline_observe::spec::Observing;
use loadline_stack::{
    StackPlan,
    generators::{On, Placement},
};

use crate::{Labels, Overrides, Pace, Plan, Reporting, Scenario, SpecError, StagePlan, Stages};

#[derive(Debug, Clone)]
pub struct RunSpec {
    pub suite: String,
    /// With the rules that this run is judged by.
    pub scenario: Scenario,
    pub profile: Profile,
    pub mode: Mode,
    pub stages: StagePlan,
    pub connections: Connections,
    pub timeout: Duration,
    pub arrivals: Arrivals,
    pub seed: u64,
    /// For each generator. By default they share out the cores of their machine.
    pub threads: Option<u32>,
    /// Without it, the load comes from this process.
    pub placement: Option<Placement>,
    pub stack: Option<StackPlan>,
    pub observing: Observing,
    pub reporting: Reporting,
    pub labels: Labels,
}

impl RunSpec {
    /// The runs of all the plan's scenarios, in order.
    pub fn all(plan: &Plan, overrides: &Overrides) -> Result<Vec<Self>, SpecError> {
        let scenarios = plan.scenarios.iter().flat_map(|scenario| scenario.runs(overrides.profile));
        scenarios.map(|scenario| Self::resolve(plan, scenario, overrides)).collect()
    }

    /// Flags come before a scenario's settings, those before the plan's, and those before the profile's defaults.
    pub fn resolve(plan: &Plan, mut scenario: Scenario, overrides: &Overrides) -> Result<Self, SpecError> {
        let Overrides {
            profile,
            pacing: asked,
            slo,
            connections,
            seed,
            threads,
            placement,
            cluster,
            pid,
            allow_disruptive,
            labels,
        } = overrides.clone();
        if let Some(slo) = slo {
            if asked.rate == Some(Pace::Max) && !slo.objectives.is_empty() {
                return Err(SpecError::ClosedLoop("give --rate N to test the latency in --slo"));
            }
            scenario.rules = scenario.rules.with_slo(&slo);
        }
        scenario.check_objectives()?;
        let has_rate = asked.rate.or(scenario.pacing.rate).is_some();
        let profile = profile.unwrap_or(if has_rate { Profile::Fixed } else { Profile::Smoke });
        let connections = Connections { cap: connections.or(plan.connections.cap), ..plan.connections.clone() };
        let stages = StagePlan::resolve(&scenario, profile, asked, connections.cap)?;
        let arrivals = asked.arrivals.or(scenario.pacing_for(profile).arrivals).unwrap_or_default();
        let (mode, rules) = match (&stages.stages, stages.load()) {
            // The pace of opening differs from stage to stage, so their times to open cannot be compared.
            _ if scenario.workload.idle => {
                (Mode::Idle, Rules { relative_latency: None, backlog: false, ..scenario.rules })
            }
            (_, Some(Load::Closed { .. })) => (Mode::Closed, scenario.rules.errors_only()),
            (Stages::Search(_), _) if stages.stage_duration().is_some() => {
                (Mode::Open, scenario.rules.for_fixed_stages())
            }
            _ => (Mode::Open, scenario.rules),
        };
        let mut spec = Self {
            suite: plan.name.clone(),
            arrivals,
            scenario: Scenario { rules, ..scenario },
            profile,
            mode,
            stages,
            connections,
            timeout: plan.timeout,
            seed,
            threads,
            placement,
            stack: plan.stack.clone(),
            observing: Observing { pid, cluster, ..plan.observing.clone() },
            reporting: plan.reporting.clone(),
            labels,
        };
        spec.admit_faults(allow_disruptive).map_err(SpecError::Faults)?;
        spec.check_can_divide().map_err(SpecError::Undividable)?;
        Ok(spec)
    }

    /// The stack, if Loadline is to start it.
    pub fn managed_stack(&self) -> Option<&StackPlan> {
        self.stack.as_ref().filter(|stack| stack.is_managed())
    }

    pub fn traffic(&self) -> Traffic {
        let Self { timeout, arrivals, seed, .. } = *self;
        let workloads = self.scenario.workloads().cloned().collect();
        Traffic { workloads, connections: self.connections.clone(), timeout, arrivals, seed }
    }

    /// Makes the measured stage time the recovery from the last fault, or says why there can be no faults.
    fn admit_faults(&mut self, is_allowed: bool) -> Result<(), &'static str> {
        const TIME_TO_RECOVER: Duration = Duration::from_secs(4);
        let Some(last) = self.scenario.faults.iter().map(|(at, _)| *at).max() else { return Ok(()) };
        if !is_allowed {
            return Err("pass --allow-disruptive to let Loadline break the services that it starts");
        }
        if self.managed_stack().is_none() {
            return Err("Loadline only breaks services that it started, so use --stack process or --stack compose");
        }
        let stage = match (self.profile, &mut self.stages.stages) {
            (Profile::Smoke | Profile::Fixed, Stages::Fixed(stages)) => stages.last_mut(),
            _ => None,
        };
        let stage = stage.filter(|stage| matches!(stage.load, Load::Open(_))).ok_or("run it at a fixed --rate N")?;
        stage.disturbance_end = Some(last);
        (stage.duration >= last + TIME_TO_RECOVER).then_some(()).ok_or("let --duration run at least 4 s past the last")
    }

    fn check_can_divide(&self) -> Result<(), &'static str> {
        let Some(Placement { count, on, .. }) = &self.placement else { return Ok(()) };
        self.scenario.steps().try_for_each(|step| step.action.check_can_divide())?;
        match self.stages.load() {
            Some(Load::Closed { workers }) if workers < *count => {
                Err("each needs a connection; raise --connections, or lower --generators")
            }
            _ if self.mode != Mode::Closed && self.connections.cap.is_some_and(|cap| !cap_divides(cap, *count)) => Err(
                "requests would queue in one while another's connections lay idle; raise --connections to an equal share of \
                 16 or more for each, or drop it",
            ),
            _ if matches!(on, On::Kubernetes(_)) && self.managed_stack().is_some() => {
                Err("its stack would listen on this machine alone; deploy the services, and pass --stack none")
            }
            _ => Ok(()),
        }
    }
}
