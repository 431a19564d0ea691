//! Gets a fleet ready, before any load: started, greeted, given the plan, and with its clocks known.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use loadline_core::{
    clock::ROUND_TRIPS,
    judge::Part,
    merge::Merger,
    schedule::{Shard, cap_divides},
    stage::Cues,
    units::show_duration,
    wire::{Assignment, News, Order, Workload},
};
use loadline_observe::{KubectlError, this_host};
use loadline_plan::{Action, Inputs, Plan, Scenario};
use loadline_stack::generators::{JobError, Link, On, Placement, stream::frame};
use tokio::{sync::mpsc, time::timeout_at};

use super::{Fleet, Member};
use crate::{OptionsError, Pace, course::CLOSED_LOOP_WORKERS};

/// Files go out in pieces of this size, so that a record is always small.
const PIECE: usize = 1 << 20;

/// Generators other than this process, and what they need to compile the plan.
#[derive(Debug, Clone)]
pub struct Remote {
    pub placement: Placement,
    pub inputs: Inputs,
}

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

impl Remote {
    pub fn check(&self, plan: &Plan, scenario: &Scenario, pace: Option<Pace>) -> Result<(), OptionsError> {
        let (cap, count) = (plan.connections.cap, self.placement.count);
        let is_stdio = |action: &Action| matches!(action, Action::Mcp(call) if call.server.request().is_none());
        let is_in_cluster = matches!(self.placement.on, On::Kubernetes(_));
        let why = if scenario.steps().any(|step| is_stdio(&step.action)) {
            "each would start a stdio MCP server of its own; serve it over HTTP, or drop --on and --generators"
        } else if pace == Some(Pace::Max) && cap.unwrap_or(CLOSED_LOOP_WORKERS) < count {
            "each needs a connection; raise --connections, or lower --generators"
        } else if pace != Some(Pace::Max) && cap.is_some_and(|cap| !cap_divides(cap, count)) {
            "requests would queue in one while another's connections lay idle; raise --connections to an equal share of \
             16 or more for each, or drop it"
        } else if is_in_cluster && plan.stack.as_ref().is_some_and(|stack| stack.is_managed()) {
            "its stack would listen on this machine alone; deploy the services, and pass --stack none"
        } else {
            return Ok(());
        };
        Err(OptionsError::Undividable(why))
    }
}

impl Fleet {
    /// Without `threads`, the generators of a machine share its cores.
    pub async fn start(
        Remote { placement, inputs }: &Remote,
        plan: &Plan,
        longest: Duration,
        threads: Option<u32>,
        workload: Workload,
    ) -> Result<Self, FleetError> {
        let (launchers, job) = placement.place(&plan.observing.target_pods(), longest).await?;
        let ((sender, heard), epoch) = (mpsc::unbounded_channel(), Instant::now());
        let parts = launchers.iter().map(|it| Part { name: it.name.clone(), ..Part::default() }).collect();
        let members = launchers.into_iter().enumerate().map(|(index, launcher)| Member {
            node: launcher.node.clone(),
            link: Some(Link::open(launcher, index, epoch, sender.clone())),
            ..Member::default()
        });
        let mut fleet = Self {
            members: members.collect(),
            parts,
            losses: Vec::new(),
            cues: Cues::default(),
            merger: Merger::new(0),
            is_measured: false,
            heard,
            epoch,
            wait: placement.wait,
            workload,
            job,
        };
        let hosts =
            fleet.gather("answer", |news| if let News::Hello(host) = news { Some(host.clone()) } else { None }).await?;
        for (member, host) in fleet.members.iter_mut().zip(&hosts) {
            let sharing = hosts.iter().filter(|other| other.machine == host.machine).count() as u32;
            let usual = match &placement.on {
                On::Kubernetes(spec) => (spec.cpus.ceil() as u32).min(host.cores),
                On::Local | On::Ssh(_) => host.cores / sharing,
            };
            (member.host, member.threads) = (host.clone(), threads.unwrap_or(usual).max(1));
        }
        for (name, bytes) in &inputs.0 {
            for piece in bytes.chunks(PIECE).chain(bytes.is_empty().then_some(&[][..])) {
                fleet.tell_all(&Order::Input { name: name.clone(), piece: piece.to_vec() });
            }
        }
        Ok(fleet)
    }

    /// Has each start its threads. Returns the addresses of each origin, as any of them resolves it.
    pub async fn prepare(&mut self, variant: Option<&str>) -> Result<Vec<Vec<SocketAddr>>, FleetError> {
        let (here, of) = (this_host(), self.members.len() as u64);
        for (index, member) in (0..).zip(&self.members) {
            let assignment = Assignment {
                variant: variant.map(Into::into),
                part: Shard { index, of },
                threads: member.threads,
                shares_loopback: (&member.host.machine, &member.host.network) == (&here.machine, &here.network),
                workload: self.workload.clone(),
            };
            member.link.iter().for_each(|link| link.tell(frame(&Order::Prepare(assignment.clone()))));
        }
        let ready = |news: &News| if let News::Ready(readiness) = news { Some(readiness.clone()) } else { None };
        let mut origins: Vec<BTreeSet<_>> = Vec::new();
        for (index, readiness) in self.gather("get ready", ready).await?.into_iter().enumerate() {
            let member = &mut self.members[index];
            (member.threads, member.hosts_target) = (readiness.threads, readiness.hosts_target);
            origins.resize_with(readiness.origins.len(), Default::default);
            origins.iter_mut().zip(readiness.origins).for_each(|(all, own)| all.extend(own));
        }
        // Earlier round trips have queued behind the plan.
        for _ in 0..ROUND_TRIPS {
            let asked = self.epoch.elapsed();
            self.tell_all(&Order::Ping(asked));
            self.gather("answer", |news| matches!(news, News::Pong { sent, .. } if *sent == asked).then_some(()))
                .await?;
        }
        self.cues = Cues::default();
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
        wanted: impl Fn(&News) -> Option<T>,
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
            match heard.news {
                Err(why) => return Err(FleetError::Unusable { name, why, is_configuration: false }),
                Ok(News::Refused { is_configuration, message }) => {
                    return Err(FleetError::Unusable { name, why: message, is_configuration });
                }
                Ok(ref news) => {
                    answers[heard.from] = answers[heard.from].take().or(wanted(news));
                    if matches!(news, News::Pong { .. }) {
                        self.take_in(heard);
                    }
                }
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }
}
