//! Everything that happens before a run's load: its checks, and starting the stack, the generators and the observers.

use std::{sync::Arc, time::Duration};

use loadline_core::{conclude::LEAST_LENGTHS, record::Profile, resources::Role, schedule::Shard, wire::Workload};
use loadline_load::{GeneratorSettings, McpError, Network, NetworkError, Reach, StartError, detect_mcp};
use loadline_observe::{KubectlError, ObserveError, this_host};
use loadline_plan::{Plan, Scenario};
use loadline_stack::{Stack, StackError};
use tokio_util::sync::CancellationToken;

use super::{Observed, Run, blank::blank_report};
use crate::{
    Options, OptionsError,
    course::{Course, Route},
    driver::Driver,
    fleet::{Fleet, FleetError},
    generators::{Generators, Own, vet},
    skipping::{self, Runnable},
    watching::{self, Watching},
};

/// No load has been sent when any of these is raised.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Options(#[from] OptionsError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Observer(#[from] ObserveError),
    #[error(transparent)]
    Generator(#[from] StartError),
    #[error(transparent)]
    Stack(#[from] StackError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error("the plan does not compile there as it does here: {0}")]
    Plan(String),
    #[error("the scenario was skipped: {0}")]
    Skipped(String),
    #[error(transparent)]
    Mcp(#[from] McpError),
    #[error("interrupted before any load was sent")]
    Interrupted,
}

impl SetupError {
    /// Whether the user's words are at fault, rather than the machine.
    pub fn is_configuration(&self) -> bool {
        match self {
            Self::Options(_) | Self::Network(_) => true,
            Self::Observer(error) => !matches!(
                error,
                ObserveError::Failed { .. }
                    | ObserveError::Io(_)
                    | ObserveError::Kubectl(KubectlError::Missing(_) | KubectlError::Failed { .. })
            ),
            Self::Fleet(error) => error.is_configuration(),
            Self::Stack(error) => error.is_configuration(),
            Self::Mcp(error) => matches!(error, McpError::Unsuited(_)),
            Self::Generator(_) | Self::Plan(_) | Self::Skipped(_) | Self::Interrupted => false,
        }
    }
}

impl Run {
    /// Refuses what it can with nothing started, so that of several scenarios none begins unless all can.
    pub async fn check(plan: &Plan, scenario: &Scenario, options: &Options) -> Result<(), SetupError> {
        Course::plot(plan, scenario, options)?;
        let network = Network::new(plan.connections.clone(), Reach::Private);
        let Some(remote) = &options.remote else { return Ok(vet(scenario, &network).await.map(drop)?) };
        remote.check(plan, scenario, options.pace)?;
        // A name may mean something else where the generators are, or be known only there.
        for url in scenario.urls().iter().filter(|url| url.domain().is_none()) {
            network.vet(url).await?;
        }
        Ok(())
    }

    /// Starts the stack, the observers and the generators of a run that has been checked.
    /// Cancelling it, or dropping the run, stops them.
    pub async fn prepare(
        plan: &Plan,
        scenario: &Scenario,
        options: &Options,
        interrupt: CancellationToken,
    ) -> Result<Self, SetupError> {
        let mut course = Course::plot(plan, scenario, options)?;
        let network = Arc::new(Network::new(plan.connections.clone(), Reach::Private));
        let mut stack = None;
        if let Some(declared) = plan.stack.as_ref().filter(|stack| stack.is_managed()) {
            stack = Some(Stack::up(declared, options.claim.clone()).await?);
        }
        let Runnable { scenario, reasons, mut notes } =
            skipping::runnable(plan, scenario, &network).await.map_err(SetupError::Skipped)?;
        notes.extend(stack.iter().flat_map(Stack::notes).cloned());
        let scenario = &scenario;
        let arrivals = options.arrivals.or(scenario.pacing_for(options.profile).arrivals).unwrap_or_default();
        let (seed, part, here) = (options.seed, Shard::WHOLE, this_host());
        let (mut generator, origins) = match &options.remote {
            None => {
                let origins = vet(scenario, &network).await?;
                detect(scenario, &network, plan.timeout, &interrupt).await?;
                let threads = options.threads.unwrap_or(here.cores);
                let settings = GeneratorSettings { threads, timeout: plan.timeout, arrivals, seed, part };
                (Generators::Own(Own::start(scenario.clone(), network.clone(), settings).await?), origins)
            }
            Some(remote) => {
                let workload = Workload { scenario: scenario.name.clone(), skipped: reasons, arrivals, seed };
                let longest = course.longest() * (1 + scenario.variants.len() as u32);
                let mut fleet = Fleet::start(remote, plan, longest, options.threads, workload).await?;
                let origins = fleet.prepare(None).await?;
                (Generators::Fleet(fleet.into()), origins)
            }
        };
        let started: Vec<_> = network.mcp_servers().iter().filter_map(|server| server.pid()).collect();
        let Watching { mut observers, notes: unobserved, machines } =
            watching::start(plan, stack.as_ref(), &origins, &started, options).await?;
        if let Route::Search(settings) = &mut course.route {
            settings.observer_period = observers.slowest_period();
            settings.can_restart = stack.is_some();
        }
        let co_located = match &mut generator {
            Generators::Own(_) => Some(machines.contains(&here.machine)),
            Generators::Fleet(fleet) => fleet.locate(&machines, &origins).await,
        };
        if co_located.is_none() {
            let note =
                "Whether a generator shared a node with the target is not known. Observe the target's `pods` to tell.";
            notes.push(note.to_owned());
        }
        let mut report = blank_report(plan, scenario, options, &course, co_located == Some(true));
        report.notes = [notes, unobserved].concat();
        if let Some(stack) = stack.as_ref().map(Stack::plan) {
            report.stand_ins =
                stack.started().filter(|service| service.stand_in).map(|service| service.name.clone()).collect();
            report.settings.stack = Some(stack.backend.name().to_owned());
        }
        // A fixed run or a soak that is too short is invalid instead, once its latency is known too.
        let is_short = course.stage_duration().is_some_and(|stage| stage < LEAST_LENGTHS * scenario.longest_think());
        if report.sizing && is_short && !matches!(options.profile, Profile::Fixed | Profile::Soak) {
            report.sizing = false;
            let note = "Stages were shorter than twice the think time or stream duration, so the full load was never \
                        held. Lengthen them.";
            report.notes.push(note.to_owned());
        }
        report.settings.origins.extend(started.iter().map(|_| "stdio".to_owned()));
        if options.comparable && !report.comparable {
            report.notes.push(
                "A run labelled co-located is never comparable. Name its machine with --instance-label.".to_owned(),
            );
        }
        report.settings.arrivals = arrivals;
        report.settings.threads = generator.threads();
        report.settings.observers = observers.describe();
        let first = observers.observe().await;
        report.incidents = first.incidents;
        let mut hosts = first.components.values().filter(|usage| usage.role == Role::Host);
        if hosts.any(|host| {
            host.memory_utilization().zip(report.rules.host_memory).is_some_and(|(used, limit)| used > limit.get())
        }) {
            report.rules.host_memory = None;
            report.notes.push("The host's memory was over its limit before the run, so it gated nothing.".to_owned());
        }
        let faulted = scenario.faults.iter().map(|fault| fault.service.clone()).collect();
        let driver = Driver { faulted, ..Driver::new(generator, observers, report, interrupt) };
        let observed = Observed { plan: plan.clone(), origins, started, options: options.clone() };
        Ok(Self { course, driver, scenario: scenario.clone(), stack, observed })
    }
}

/// Meets the scenario's MCP servers, unless the user interrupts the wait for one.
pub async fn detect(
    scenario: &Scenario,
    network: &Arc<Network>,
    timeout: Duration,
    interrupt: &CancellationToken,
) -> Result<(), SetupError> {
    let variants = scenario.variants.iter().map(|variant| scenario.with_variant(variant));
    for workload in variants.chain([scenario.clone()]) {
        let detection = detect_mcp(Arc::new(workload), network.clone(), timeout);
        interrupt.run_until_cancelled(detection).await.ok_or(SetupError::Interrupted)??;
    }
    Ok(())
}
