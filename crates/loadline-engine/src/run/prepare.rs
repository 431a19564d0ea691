//! Everything that happens before a run's load: starting the stack, the generators and the observers.

use loadline_core::{resources::Role, schedule::Shard};
use loadline_load::Context;
use loadline_net::{Network, Reach};
use loadline_observe::this_host;
use loadline_plan::{RunSpec, Stages};
use loadline_stack::{Claim, Stack};
use tokio_util::sync::CancellationToken;

use super::Run;
use crate::{
    Driver, Runnable, SetupError,
    fleet::Fleet,
    generators::{Generators, Local},
    observer_setup::{self, StartedObservers, Targets},
    runnable,
};

impl Run {
    /// Cancelling this, or dropping the run, stops all that it has started.
    pub async fn prepare(
        mut spec: RunSpec,
        claim: Option<Claim>,
        interrupt: CancellationToken,
    ) -> Result<Self, SetupError> {
        let context = Context::new(Network::new(spec.connections.clone(), Reach::Private));
        let mut stack = None;
        if let Some(declared) = spec.managed_stack() {
            stack = Some(Stack::up(declared, claim).await?);
        }
        let left = runnable(&spec.scenario, stack.is_some(), &spec.reporting, &context, spec.timeout).await;
        let Runnable { scenario, mut notes } = left.map_err(SetupError::Skipped)?;
        spec.scenario = scenario;
        notes.extend(stack.iter().flat_map(Stack::notes).cloned());
        let (mut generator, origins) = match &spec.placement {
            None => {
                let threads = spec.threads.unwrap_or(this_host().cores);
                let local = Local::start(spec.traffic().into(), 0, context.clone(), threads, Shard::WHOLE);
                local.await.map(|(local, origins)| (Generators::Local(local), origins))?
            }
            Some(placement) => {
                let mut fleet = Fleet::start(placement, &spec).await?;
                let origins = fleet.prepare(0).await?;
                (Generators::Fleet(fleet.into()), origins)
            }
        };
        let servers = context.servers(1).into_iter().flat_map(|(_, servers)| servers);
        let targets = Targets { origins, started: servers.filter_map(|server| server.pid).collect() };
        let StartedObservers { mut observers, notes: unobserved, machines } =
            observer_setup::start(&spec, stack.as_ref(), &targets).await?;
        if let Stages::Search(settings) = &mut spec.stages.stages {
            settings.observer_period = observers.slowest_period();
            settings.can_restart = stack.is_some();
        }
        let co_located = match &mut generator {
            Generators::Local(_) => Some(machines.contains(&this_host().machine)),
            Generators::Fleet(fleet) => fleet.locate(&machines, &targets.origins).await,
        };
        if co_located.is_none() {
            let note =
                "Whether a generator shared a node with the target is not known. Observe the target's `pods` to tell.";
            notes.push(note.to_owned());
        }
        let mut report = spec.initial_report(co_located == Some(true));
        report.notes = [notes, unobserved, report.notes].concat();
        if let Some(stack) = stack.as_ref().map(Stack::plan) {
            report.stand_ins =
                stack.started().filter(|service| service.stand_in).map(|service| service.name.clone()).collect();
            report.settings.stack = Some(stack.backend.name().to_owned());
        }
        report.settings.origins.extend(targets.started.iter().map(|_| "stdio".to_owned()));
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
        let faulted = spec.scenario.faults.iter().map(|(_, fault)| fault.target.name().to_owned()).collect();
        let driver = Driver { faulted, ..Driver::new(generator, observers, report, interrupt) };
        Ok(Self { spec, driver, stack, targets })
    }
}
