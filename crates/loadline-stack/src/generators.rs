//! Starts generators: as child processes, through the user's `ssh`, or as a Kubernetes Job.
//!
//! Each way ends in a command whose standard input and output are a generator's. Nothing of the plan is in that command.

mod job;
mod link;
mod manifest;
mod ssh;
pub mod stream;

use std::{env, process::Command, time::Duration};

pub use job::{JobError, KubernetesJob};
pub use link::{Heard, Link};
use loadline_observe::spec::Pods;
pub use manifest::JobSpec;
pub use ssh::{Ssh, SshHost};

/// The subcommand that is a generator.
const SUBCOMMAND: &str = "generator";

#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub count: u32,
    pub on: On,
    /// For each step of getting them ready.
    pub wait: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub enum On {
    Local,
    Ssh(Ssh),
    Kubernetes(JobSpec),
}

/// The way to one generator.
#[derive(Debug)]
pub struct Launcher {
    pub name: String,
    /// In Kubernetes.
    pub node: Option<String>,
    command: Command,
}

impl Placement {
    /// Pods keep away from the nodes of `targets` if they can, and are ended by the cluster some time after `longest`.
    pub async fn place(
        &self,
        targets: &[Pods],
        longest: Duration,
    ) -> Result<(Vec<Launcher>, Option<KubernetesJob>), JobError> {
        match &self.on {
            On::Local => {
                let launcher = |number| {
                    let mut command = Command::new(env::current_exe().unwrap_or_default());
                    command.args(self.arguments());
                    Launcher { name: format!("local-{number}"), node: None, command }
                };
                Ok(((1..=self.count).map(launcher).collect(), None))
            }
            On::Ssh(ssh) => Ok((ssh.launchers(self), None)),
            On::Kubernetes(spec) => {
                let job = KubernetesJob::create(spec, self, targets).await?;
                Ok((job.launchers(self, longest).await?, Some(job)))
            }
        }
    }

    /// The first to start must outlast the wait for the last, and then the wait for its own turn.
    fn arguments(&self) -> [String; 2] {
        [SUBCOMMAND.to_owned(), format!("--wait={}s", 2 * self.wait.as_secs() + 10)]
    }
}

/// The cause and its remedy, if `output` is that of a generator that could not be run at all.
fn diagnose(output: &str) -> Option<&'static str> {
    let says = |texts: &[&str]| texts.iter().any(|text| output.contains(text));
    if says(&["unrecognized subcommand", "unexpected argument"]) {
        Some("its Loadline is of another version; use this one's there")
    } else if says(&["executable file not found"]) {
        Some("its image has no `loadline` on its PATH; check --image")
    } else if says(&["exec format error", "Exec format error", "GLIBC_"]) {
        Some("its Loadline was built for another kind of machine; use a build for that one")
    } else {
        None
    }
}
