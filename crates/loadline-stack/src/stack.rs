//! A running stack, on either back end. Dropping it removes everything that it started.

use std::{
    net::TcpListener,
    process::ExitStatus,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use loadline_core::{fault::FaultKind, resources::Role};
use loadline_observe::Source;

use crate::{Backend, Claim, ServicePlan, StackError, StackPlan, compose::Compose, process::Processes, ready};

const TAKING_HOLD: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Running,
    Paused,
    Ended,
}

enum Runner {
    Processes(Processes),
    Compose(Compose),
}

pub struct Stack {
    /// Without the optional services that could not be had.
    plan: StackPlan,
    runner: Runner,
    notes: Vec<String>,
    keep: bool,
}

impl Stack {
    /// Starts every service and waits until each is ready. Cancelling this removes what has been started.
    ///
    /// Under Compose an earlier stack of the project is removed first. `claim` is for a caller that already
    /// holds the project. Must run in a [`loadline_net::local_runtime`].
    pub async fn up(plan: &StackPlan, claim: Option<Claim>) -> Result<Self, StackError> {
        let (mut plan, mut notes) = (plan.clone(), Vec::new());
        let runner = match plan.backend {
            Backend::Compose => Runner::Compose(Compose::prepare(&mut plan, claim, &mut notes).await?),
            Backend::Process | Backend::None => Runner::Processes(Processes::prepare(&plan)?),
        };
        let stack = Self { plan, runner, notes, keep: false };
        for (service, address) in stack.plan.services.iter().filter_map(|service| Some((service, service.address?))) {
            // Or whatever holds the port would pass the readiness check, and be measured.
            TcpListener::bind(address).map_err(|cause| StackError::PortTaken {
                service: service.name.clone(),
                address,
                cause,
            })?;
        }
        for wave in waves(stack.plan.started().collect()) {
            stack.start(&wave).await?;
        }
        Ok(stack)
    }

    pub fn plan(&self) -> &StackPlan {
        &self.plan
    }

    /// Where `stack.data` is on this machine. Under Compose it is a volume.
    pub fn data_directory(&self) -> Option<std::path::PathBuf> {
        match &self.runner {
            Runner::Processes(processes) => Some(processes.data_directory()),
            Runner::Compose(_) => None,
        }
    }

    /// What the stack had to do without.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// An observer for each service, under the service's name.
    pub fn sources(&self) -> Vec<Source> {
        match &self.runner {
            Runner::Processes(processes) => {
                self.plan.started().filter_map(|service| processes.source(service)).collect()
            }
            Runner::Compose(compose) => compose.sources(&self.plan),
        }
    }

    /// The proof that a fault has landed is what the kernel or the engine says of the service, before and after.
    /// [`Self::heal`] undoes it.
    pub async fn inject(&self, service: &str, kind: FaultKind) -> Result<(), StackError> {
        let expect = async |wanted, when| match self.condition(service).await? {
            found if found == wanted => Ok(()),
            found => Err(StackError::NotLanded { when, found }),
        };
        let result = if kind == FaultKind::Pause { Condition::Paused } else { Condition::Ended };
        expect(Condition::Running, "beforehand").await?;
        self.fault(service, kind).await?;
        // A killed process counts as running until its last thread has ended.
        let deadline = Instant::now() + TAKING_HOLD;
        while expect(result, "afterwards").await.is_err() && Instant::now() < deadline {
            tokio::time::sleep(TAKING_HOLD / 500).await;
        }
        expect(result, "afterwards").await
    }

    async fn fault(&self, service: &str, fault: FaultKind) -> Result<(), StackError> {
        let service = self.service(service)?;
        match &self.runner {
            Runner::Processes(processes) => processes.fault(&service.name, fault).await,
            Runner::Compose(compose) => compose.fault(&service.name, fault).await?,
        }
        Ok(())
    }

    /// Resumes or restarts a service, at the same address and with its data, and waits until it is ready.
    pub async fn heal(&self, service: &str) -> Result<(), StackError> {
        let service = self.service(service)?;
        match (self.condition(&service.name).await?, &self.runner) {
            (Condition::Running, _) => {}
            (Condition::Paused, Runner::Processes(processes)) => processes.resume(&service.name),
            (Condition::Paused, Runner::Compose(compose)) => compose.resume(&service.name).await?,
            (Condition::Ended, Runner::Processes(processes)) => processes.start(service)?,
            (Condition::Ended, Runner::Compose(compose)) => compose.restart(&service.name).await?,
        }
        self.wait_until_ready(service).await
    }

    /// Stops the services whose capacity is being measured, and starts them again with their data.
    pub async fn restart_targets(&self) -> Result<(), StackError> {
        let targets: Vec<_> = self.plan.started().filter(|service| service.role == Role::Target).collect();
        try_join_all(targets.iter().map(|service| self.fault(&service.name, FaultKind::Stop))).await?;
        for wave in waves(targets) {
            try_join_all(wave.iter().map(|service| self.heal(&service.name))).await?;
        }
        Ok(())
    }

    /// As the kernel or the engine reports it, not as it was last left.
    pub async fn condition(&self, service: &str) -> Result<Condition, StackError> {
        let service = self.service(service)?;
        match &self.runner {
            Runner::Processes(processes) => Ok(processes.condition(&service.name)),
            Runner::Compose(compose) => compose.condition(&service.name).await,
        }
    }

    /// Runs a job in the stack's network, on this process's terminal, with `arguments` after its command.
    pub async fn run_job(&self, job: &str, arguments: &[String]) -> Result<ExitStatus, StackError> {
        match (&self.runner, self.plan.services.iter().find(|service| service.name == job && service.address.is_none()))
        {
            (Runner::Compose(compose), Some(job)) => compose.run_job(job, arguments).await,
            _ => Err(StackError::UnknownService(job.to_owned())),
        }
    }

    /// Leaves the stack running, until [`clear`].
    pub fn detach(mut self) {
        self.keep = true;
    }

    /// Like dropping it, but says so if something could not be removed.
    pub fn down(mut self) -> Result<(), StackError> {
        self.keep = true;
        self.remove()
    }

    fn remove(&self) -> Result<(), StackError> {
        match &self.runner {
            Runner::Processes(processes) => processes.remove(),
            Runner::Compose(compose) => compose.remove().map(drop),
        }
    }

    fn service(&self, name: &str) -> Result<&ServicePlan, StackError> {
        self.plan
            .started()
            .find(|service| service.name == name)
            .ok_or_else(|| StackError::UnknownService(name.to_owned()))
    }

    async fn start(&self, services: &[&ServicePlan]) -> Result<(), StackError> {
        match &self.runner {
            Runner::Processes(processes) => services.iter().try_for_each(|service| processes.start(service))?,
            Runner::Compose(compose) => compose.start(services).await?,
        }
        try_join_all(services.iter().map(|service| self.wait_until_ready(service))).await.map(drop)
    }

    async fn wait_until_ready(&self, service: &ServicePlan) -> Result<(), StackError> {
        let Some(address) = service.address else { return Ok(()) };
        let start = Instant::now();
        while let Err(cause) = ready::check(address, service.ready_path.as_deref()).await {
            let has_ended = self.condition(&service.name).await? == Condition::Ended;
            let waited = start.elapsed();
            if has_ended || waited > service.ready_timeout {
                let log = match &self.runner {
                    Runner::Processes(processes) => processes.log(&service.name),
                    Runner::Compose(compose) => compose.log(&service.name).await,
                };
                let service = service.name.clone();
                return Err(if has_ended {
                    StackError::Ended { service, log }
                } else {
                    StackError::NotReady { service, waited, cause, log }
                });
            }
            // Prompt for a quick service, and gentle on a slow one.
            tokio::time::sleep((waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(500))).await;
        }
        Ok(())
    }
}

/// The services in groups, each of which needs only those of earlier groups.
fn waves(mut waiting: Vec<&ServicePlan>) -> Vec<Vec<&ServicePlan>> {
    let mut waves = Vec::new();
    while !waiting.is_empty() {
        let is_free = |service: &ServicePlan| !waiting.iter().any(|other| service.after.contains(&other.name));
        let (wave, rest): (Vec<_>, Vec<_>) = waiting.iter().partition(|service| is_free(service));
        waves.push(wave);
        waiting = rest;
    }
    waves
}

impl Drop for Stack {
    fn drop(&mut self) {
        if !self.keep {
            // Another error is already on its way to the user, and `stack down` clears what is left.
            let _ = self.remove();
        }
    }
}

/// What [`clear`] found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cleared {
    pub processes: usize,
    pub containers: usize,
    /// Stacks that were left alone, because their runs are still going.
    pub in_use: usize,
}

/// Removes what `stack up` started, or a killed run left, on both back ends.
pub fn clear(project: &str) -> Result<Cleared, StackError> {
    let mut cleared = Processes::clear(project)?;
    match Claim::project(project) {
        Ok(claim) => cleared.containers = Compose::clear(project, claim)?,
        Err(StackError::Busy(_)) => cleared.in_use += 1,
        Err(error) => return Err(error),
    }
    Ok(cleared)
}
