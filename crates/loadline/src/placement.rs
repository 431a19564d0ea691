//! The flags that put a run's generators on other machines.

use std::{path::PathBuf, str::FromStr, time::Duration};

use clap::value_parser;
use loadline_core::units::{parse_bytes, parse_positive_duration};
use loadline_observe::Cluster;
use loadline_stack::generators::{JobSpec, On, Placement, Ssh, SshHost};
use secrecy::SecretString;

use crate::{exit::Fatal, flags::exposed};

const MOST_GENERATORS: u32 = 1000;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Many machines")]
pub struct PlacementArgs {
    /// Where the load comes from: `local` processes, `kubernetes`, or hosts as in ssh://gen1,ssh://me@gen2:2222
    #[arg(long, value_name = "WHERE")]
    on: Option<Site>,
    /// How many generators share the load [default: one, or one for each host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MOST_GENERATORS)))]
    generators: Option<u32>,
    /// How long the generators may take to start, and then to get ready [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    generator_wait: Option<Duration>,
    /// SSH: Loadline's path on the hosts [default: loadline]
    #[arg(long, value_name = "PATH")]
    remote_binary: Option<String>,
    /// SSH: the client and its options, such as 'ssh -i key' [default: ssh]
    #[arg(long, value_name = "COMMAND")]
    ssh_command: Option<SecretString>,
    /// Kubernetes: an image that has this version of Loadline on its PATH
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// Kubernetes: the context, for generators and observed pods [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Kubernetes: the namespace, for generators and observed pods [default: the context's]
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Kubernetes: the cores that each generator requests [default: 1]
    #[arg(long, value_name = "CORES", value_parser = parse_cores)]
    generator_cpus: Option<f64>,
    /// Kubernetes: the memory that each generator requests [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    generator_memory: Option<u64>,
    /// Kubernetes: a strategic merge patch of the Job, for tolerations, node selectors or pull secrets
    #[arg(long, value_name = "FILE")]
    job_patch: Option<PathBuf>,
    /// Kubernetes: print the Job's manifest, and start nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
enum Site {
    Local,
    Kubernetes,
    Hosts(Vec<SshHost>),
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "local" => Ok(Self::Local),
            "kubernetes" => Ok(Self::Kubernetes),
            _ if text.contains("://") => text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self::Hosts),
            _ => Err("write `local`, `kubernetes`, or hosts as in ssh://gen1,ssh://gen2".to_owned()),
        }
    }
}

fn parse_cores(text: &str) -> Result<f64, &'static str> {
    let cores = text.strip_suffix('m').map_or(text.parse(), |millis| millis.parse().map(|millis: f64| millis / 1e3));
    cores.ok().filter(|cores| (0.001..=1024.0).contains(cores)).ok_or("write a number of cores, such as 2, 0.5 or 500m")
}

impl PlacementArgs {
    pub fn cluster(&self) -> Cluster {
        Cluster { context: self.context.clone(), namespace: self.namespace.clone() }
    }

    /// `None` if the load comes from this process.
    pub fn placement(&self) -> Result<Option<Placement>, Fatal> {
        self.refuse_strays()?;
        let (on, least) = match &self.on {
            None if self.generators.is_none() => return Ok(None),
            None | Some(Site::Local) => (On::Local, 1),
            Some(Site::Kubernetes) => (On::Kubernetes(self.job()?), 1),
            Some(Site::Hosts(hosts)) => (On::Ssh(self.ssh(hosts)?), hosts.len() as u32),
        };
        let count = self.generators.unwrap_or(least);
        if count < least || count > MOST_GENERATORS {
            return Err(Fatal::configuration(format!(
                "--on lists {least} hosts; run one generator or more on each, and {MOST_GENERATORS} at most"
            )));
        }
        Ok(Some(Placement { count, on, wait: self.generator_wait.unwrap_or(Duration::from_secs(60)) }))
    }

    /// A flag that does nothing would let someone believe that the load came from elsewhere, or was not sent at all.
    fn refuse_strays(&self) -> Result<(), Fatal> {
        let ssh = ("ssh://HOST", matches!(self.on, Some(Site::Hosts(_))));
        let kubernetes = ("kubernetes", self.on == Some(Site::Kubernetes));
        let flags = [
            (
                "--generator-wait",
                self.generator_wait.is_some(),
                ("WHERE", self.on.is_some() || self.generators.is_some()),
            ),
            ("--remote-binary", self.remote_binary.is_some(), ssh),
            ("--ssh-command", self.ssh_command.is_some(), ssh),
            ("--image", self.image.is_some(), kubernetes),
            ("--generator-cpus", self.generator_cpus.is_some(), kubernetes),
            ("--generator-memory", self.generator_memory.is_some(), kubernetes),
            ("--job-patch", self.job_patch.is_some(), kubernetes),
            ("--dry-run", self.dry_run, kubernetes),
        ];
        match flags.into_iter().find(|(_, is_given, (_, applies))| *is_given && !applies) {
            Some((flag, _, (site, _))) => Err(Fatal::configuration(format!("{flag} needs --on {site}"))),
            None => Ok(()),
        }
    }

    fn ssh(&self, hosts: &[SshHost]) -> Result<Ssh, Fatal> {
        let command = shlex::split(exposed(&self.ssh_command).unwrap_or("ssh")).filter(|words| !words.is_empty());
        Ok(Ssh {
            hosts: hosts.to_vec(),
            command: command.ok_or(Fatal::configuration("--ssh-command is empty, or has an unclosed quote"))?,
            binary: self.remote_binary.clone().unwrap_or("loadline".to_owned()),
        })
    }

    fn job(&self) -> Result<JobSpec, Fatal> {
        let no_image = "--on kubernetes needs --image; build one from Loadline's Dockerfile, and push it where the cluster can pull it";
        Ok(JobSpec {
            cluster: self.cluster(),
            image: self.image.clone().ok_or(Fatal::configuration(no_image))?,
            cpus: self.generator_cpus.unwrap_or(1.0),
            memory_bytes: self.generator_memory.unwrap_or(256 << 20),
            patch: self.job_patch.clone(),
        })
    }
}
