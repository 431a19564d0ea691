//! Gets a fleet ready, before any load: started, greeted, given the traffic, and with its clocks known.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use loadline_core::{
    clock::ROUND_TRIPS,
    judge::GeneratorPart,
    merge::Merger,
    schedule::Shard,
    stage::StageSequencer,
    units::show_duration,
    wire::{Assignment, ControllerMessage, GeneratorMessage},
};
use loadline_observe::{KubectlError, this_host};
use loadline_plan::RunSpec;
use loadline_stack::generators::{JobError, Link, On, Placement, stream::frame};
use tokio::{sync::mpsc, time::timeout_at};

use super::{Fleet, Member};

/// The traffic goes out in pieces of this size, so that a record is always small.
const PIECE: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Job(#[from] JobError),
    #[error("the generator `{name}` cannot be used: {why}")]
    Unusable { name: String, why: String, is_configuration: bool },
    #[error(
        "the generator `{name}`{} did not {task} within {}{}; check that it can be reached, or raise --generator-wait",
        if *others > 0 { format!(" and {others} more") } else { String::new() },
        show_duration(*waited),
        last_words.iter().map(|words| format!(" ({words})")).collect::<String>()
    )]
    Silent { name: String, others: usize, task: &'static str, waited: Duration, last_words: Option<String> },
}

impl FleetError {
    pub fn is_configuration(&self) -> bool {
        matches!(
            self,
            Self::Unusable { is_configuration: true, .. }
                | Self::Job(JobError::Patch(_) | JobError::Kubectl(KubectlError::Context(_)))
        )
    }
}

impl Fleet {
    pub async fn start(placement: &Placement, spec: &RunSpec) -> Result<Self, FleetError> {
        let longest = spec.stages.longest() * spec.scenario.workloads().count() as u32;
        let (launchers, job) = placement.place(&spec.observing.target_pods(), longest).await?;
        let ((sender, heard), epoch) = (mpsc::unbounded_channel(), Instant::now());
        let parts =
            launchers.iter().map(|it| GeneratorPart { name: it.name.clone(), ..GeneratorPart::default() }).collect();
        let members = launchers.into_iter().enumerate().map(|(index, launcher)| Member {
            node: launcher.node.clone(),
            link: Some(Link::open(launcher, index, epoch, sender.clone())),
            ..Member::default()
        });
        let mut fleet = Self {
            members: members.collect(),
            parts,
            losses: Vec::new(),
            sequencer: StageSequencer::default(),
            merger: Merger::new(0),
            is_measured: false,
            heard,
            epoch,
            wait: placement.wait,
            job,
        };
        let hosts = fleet
            .gather(
                "answer",
                |message| if let GeneratorMessage::Hello(host) = message { Some(host.clone()) } else { None },
            )
            .await?;
        for (member, host) in fleet.members.iter_mut().zip(&hosts) {
            let sharing = hosts.iter().filter(|other| other.machine == host.machine).count() as u32;
            let usual = match &placement.on {
                On::Kubernetes(job) => (job.cpus.ceil() as u32).min(host.cores),
                On::Local | On::Ssh(_) => host.cores / sharing,
            };
            (member.host, member.threads) = (host.clone(), spec.threads.unwrap_or(usual).max(1));
        }
        for piece in spec.traffic().encode().chunks(PIECE) {
            fleet.tell_all(&ControllerMessage::Traffic(piece.to_vec()));
        }
        Ok(fleet)
    }

    /// Has each start its threads. Returns the addresses of each origin, as any of them resolves it.
    pub async fn prepare(&mut self, workload: usize) -> Result<Vec<Vec<SocketAddr>>, FleetError> {
        let (here, of) = (this_host(), self.members.len() as u64);
        for (index, member) in (0..).zip(&self.members) {
            let assignment = Assignment {
                workload,
                part: Shard { index, of },
                threads: member.threads,
                shares_loopback: (&member.host.machine, &member.host.network) == (&here.machine, &here.network),
            };
            member.link.iter().for_each(|link| link.tell(frame(&ControllerMessage::Prepare(assignment.clone()))));
        }
        let ready = |message: &GeneratorMessage| {
            if let GeneratorMessage::Ready(readiness) = message { Some(readiness.clone()) } else { None }
        };
        let mut origins: Vec<BTreeSet<_>> = Vec::new();
        for (index, readiness) in self.gather("get ready", ready).await?.into_iter().enumerate() {
            let member = &mut self.members[index];
            (member.threads, member.hosts_target) = (readiness.threads, member.hosts_target || readiness.hosts_target);
            origins.resize_with(readiness.origins.len(), Default::default);
            origins.iter_mut().zip(readiness.origins).for_each(|(all, own)| all.extend(own));
        }
        // Earlier round trips have queued behind the traffic.
        for _ in 0..ROUND_TRIPS {
            let asked = self.epoch.elapsed();
            self.tell_all(&ControllerMessage::Ping(asked));
            self.gather("answer", |message| {
                matches!(message, GeneratorMessage::Pong { sent, .. } if *sent == asked).then_some(())
            })
            .await?;
        }
        self.sequencer = StageSequencer::default();
        Ok(origins.into_iter().map(Vec::from_iter).collect())
    }

    /// Settles which generators are on a machine of the target's. `machines` are those known to be.
    /// Returns whether any is, if that can be told.
    pub async fn locate(&mut self, machines: &[String], origins: &[Vec<SocketAddr>]) -> Option<bool> {
        let addresses: Vec<_> = origins.iter().flatten().map(SocketAddr::ip).collect();
        let nodes = match &self.job {
            Some(job) => job.nodes_behind(&addresses).await,
            None => BTreeSet::new(),
        };
        let hosts = self.members.iter().filter(|member| member.hosts_target).map(|member| member.host.machine.clone());
        let machines: BTreeSet<_> = hosts.chain(machines.iter().cloned()).collect();
        // In a cluster, an address says nothing of the node behind it.
        let is_known = self.job.is_none() || !nodes.is_empty() || !machines.is_empty();
        for member in &mut self.members {
            let shares = machines.contains(&member.host.machine)
                || member.node.as_ref().is_some_and(|node| nodes.contains(node));
            member.co_located = is_known.then_some(shares);
        }
        self.members.iter().filter_map(|member| member.co_located).max()
    }

    /// Waits for the one record from each generator that `wanted` picks.
    async fn gather<T>(
        &mut self,
        task: &'static str,
        wanted: impl Fn(&GeneratorMessage) -> Option<T>,
    ) -> Result<Vec<T>, FleetError> {
        let mut answers: Vec<Option<T>> = self.members.iter().map(|_| None).collect();
        let deadline = tokio::time::Instant::now() + self.wait;
        while let Some(first) = answers.iter().position(Option::is_none) {
            let Ok(Some(heard)) = timeout_at(deadline, self.heard.recv()).await else {
                return Err(FleetError::Silent {
                    name: self.parts[first].name.clone(),
                    others: answers.iter().filter(|answer| answer.is_none()).count() - 1,
                    task,
                    waited: self.wait,
                    last_words: self.members[first].link.as_ref().and_then(Link::last_words),
                });
            };
            let name = self.parts[heard.from].name.clone();
            match heard.message {
                Err(why) => return Err(FleetError::Unusable { name, why, is_configuration: false }),
                Ok(GeneratorMessage::Refused { is_configuration, message }) => {
                    return Err(FleetError::Unusable { name, why: message, is_configuration });
                }
                Ok(ref message) => {
                    answers[heard.from] = answers[heard.from].take().or(wanted(message));
                    if matches!(message, GeneratorMessage::Pong { .. }) {
                        self.take_in(heard);
                    }
                }
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }
}
