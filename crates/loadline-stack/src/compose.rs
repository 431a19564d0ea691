//! The Compose back end. Compose creates the containers; they are then found, faulted and removed by our label.

mod docker;
mod file;
mod image;

use std::{fs, process::ExitStatus};

use docker::{Program, docker};
pub use file::compose_file;
use file::{LABEL, RELAY};
use loadline_core::{fault::FaultKind, resources::Role};
use loadline_observe::{Containers, Source};

use crate::{Claim, Condition, ServicePlan, StackError, StackPlan, error::tail, state::at};

const FILE: &str = "compose.json";

pub struct Compose {
    project: String,
    claim: Claim,
    program: Program,
    has_relay: bool,
}

impl Compose {
    /// Makes everything ready for the containers, and removes from `plan` the optional services that have no image.
    pub async fn prepare(
        plan: &mut StackPlan,
        claim: Option<Claim>,
        notes: &mut Vec<String>,
    ) -> Result<Self, StackError> {
        let claim = claim.map_or_else(|| Claim::project(&plan.project), Ok)?;
        let path = claim.directory.join(FILE);
        let program = Program::compose()
            .await?
            .with(["--project-name", &plan.project, "--project-directory"])
            .with([&plan.directory]);
        let program = program.with(["--file"]).with([&path]);

        let of_project = format!("--filter=label=com.docker.compose.project={}", plan.project);
        let owners =
            docker(["ps", "--all", &of_project, &format!("--format=owner={{{{.Label \"{LABEL}\"}}}}")]).run().await?;
        if owners.lines().any(|owner| owner == "owner=") {
            return Err(StackError::Foreign(plan.project.clone()));
        }
        remove_labelled(&plan.project)?;

        for service in std::mem::take(&mut plan.services) {
            match service.compose.get("image").and_then(|image| image.as_str()) {
                Some(name) if service.optional && !image::obtain(name).await => {
                    notes.push(format!("`{}` was left out: its image {name} could not be pulled.", service.name));
                }
                _ => plan.services.push(service),
            }
        }
        if plan.image.is_none() && (plan.isolated || plan.services.iter().any(ServicePlan::uses_own_image)) {
            plan.image = Some(image::of_this_binary().await?);
        }
        fs::write(&path, compose_file(plan)).map_err(at(&path))?;
        Ok(Self { project: plan.project.clone(), claim, program, has_relay: plan.isolated })
    }

    pub async fn start(&self, services: &[&ServicePlan]) -> Result<(), StackError> {
        let names = services.iter().map(|service| service.name.as_str()).chain(self.has_relay.then_some(RELAY));
        self.program.clone().with(["up", "--detach", "--build", "--no-recreate"]).with(names).run().await.map(drop)
    }

    pub fn sources(&self, plan: &StackPlan) -> Vec<Source> {
        let services = plan.started().map(|service| (service.name.as_str(), service.role));
        let source = |(name, role): (&str, Role)| Source::Docker {
            component: name.to_owned(),
            role,
            containers: Containers::Service { project: self.project.clone(), service: name.to_owned() },
        };
        services.chain(self.has_relay.then_some((RELAY, Role::Support))).map(source).collect()
    }

    pub async fn fault(&self, service: &str, fault: FaultKind) -> Result<(), StackError> {
        let verb = match fault {
            FaultKind::Kill => "kill",
            FaultKind::Stop | FaultKind::Restart => "stop",
            FaultKind::Pause | FaultKind::Lock => "pause",
        };
        self.tell(service, [verb]).await?;
        if fault == FaultKind::Kill {
            self.tell(service, ["wait"]).await?;
        }
        Ok(())
    }

    pub async fn resume(&self, service: &str) -> Result<(), StackError> {
        self.tell(service, ["unpause"]).await.map(drop)
    }

    pub async fn restart(&self, service: &str) -> Result<(), StackError> {
        self.tell(service, ["start"]).await.map(drop)
    }

    pub async fn condition(&self, service: &str) -> Result<Condition, StackError> {
        Ok(match self.tell(service, ["inspect", "--format={{.State.Status}}"]).await?.trim() {
            "running" | "restarting" | "created" => Condition::Running,
            "paused" => Condition::Paused,
            _ => Condition::Ended,
        })
    }

    pub async fn log(&self, service: &str) -> String {
        let logs = self.program.clone().with(["logs", "--no-color", "--no-log-prefix", "--tail=15", service]);
        tail(logs.run().await.unwrap_or_else(|error| error.to_string()).as_bytes())
    }

    pub async fn run_job(&self, job: &ServicePlan, arguments: &[String]) -> Result<ExitStatus, StackError> {
        let run = self.program.clone().with(["run", "--rm", "--no-deps", &job.name]);
        run.with(job.command.iter().skip(1)).with(arguments).on_terminal().await
    }

    /// Returns how many containers there were.
    pub fn remove(&self) -> Result<usize, StackError> {
        Self::clear(&self.project, self.claim.clone())
    }

    pub fn clear(project: &str, claim: Claim) -> Result<usize, StackError> {
        let path = claim.directory.join(FILE);
        let containers = match remove_labelled(project) {
            // Without our file nothing was started here, so a machine without Docker has nothing to clear.
            Err(_) if !path.exists() => 0,
            removed => removed?,
        };
        let _ = fs::remove_file(path);
        Ok(containers)
    }

    async fn tell<const N: usize>(&self, service: &str, words: [&str; N]) -> Result<String, StackError> {
        let filters = [
            format!("--filter=label={LABEL}={}", self.project),
            format!("--filter=label=com.docker.compose.service={service}"),
        ];
        let ids = docker(["ps", "--all", "--quiet"]).with(filters).run().await?;
        docker(words).with(ids.split_whitespace()).run().await
    }
}

/// Blocks, because it also runs when a stack is dropped.
fn remove_labelled(project: &str) -> Result<usize, StackError> {
    let ours = format!("--filter=label={LABEL}={project}");
    let remove = |list: &[&str], remove: &[&str]| {
        let ids = docker(list).with(["--quiet", &ours]).run_blocking()?;
        if !ids.trim().is_empty() {
            docker(remove).with(ids.split_whitespace()).run_blocking()?;
        }
        Ok::<_, StackError>(ids.split_whitespace().count())
    };
    // The engine goes on creating what a cancelled `up` asked for, so a container can appear after the first sweep.
    let sweep = || {
        let containers = remove(&["ps", "--all"], &["rm", "--force", "--volumes"])?;
        remove(&["network", "ls"], &["network", "rm"])?;
        remove(&["volume", "ls"], &["volume", "rm"])?;
        Ok::<_, StackError>(containers)
    };
    let mut removed = 0;
    for attempt in (0..5).rev() {
        match sweep() {
            Ok(0) => break,
            Ok(containers) => removed += containers,
            Err(error) if attempt == 0 || error.is_unavailable() => return Err(error),
            Err(_) => std::thread::sleep(std::time::Duration::from_millis(300)),
        }
    }
    Ok(removed)
}
