//! The controller's side of many generators: a stage goes out to all, and their ticks come back as one.

mod setup;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use loadline_core::{
    clock::RemoteClock,
    judge::GeneratorPart,
    merge::{Handover, Merger},
    record::GeneratorRecord,
    resources::{Incident, IncidentKind},
    stage::{Stage, StageSequencer},
    tally::Tally,
    units::{show_duration, to_millis},
    wire::{ConnectionInfo, ControllerMessage, GeneratorMessage, HEARTBEAT, Host, SILENCE},
};
use loadline_net::Failure;
use loadline_stack::generators::{Heard, KubernetesJob, Link, stream::frame};
pub use setup::FleetError;
use tokio::{sync::mpsc, time::timeout};

/// A stage starts this long after it is ordered, and twice the slowest round trip more.
const LEAD: Duration = Duration::from_millis(25);
/// One stalled round trip should not delay every stage after it.
const LONGEST_LEAD: Duration = Duration::from_secs(1);

pub struct Fleet {
    members: Vec<Member>,
    /// One for each member, for the current stage.
    pub parts: Vec<GeneratorPart>,
    pub losses: Vec<Incident>,
    pub sequencer: StageSequencer,
    merger: Merger<Failure>,
    is_measured: bool,
    heard: mpsc::UnboundedReceiver<Heard>,
    /// The zero of the controller's clock.
    epoch: Instant,
    wait: Duration,
    /// After `members`, so that the generators are told to stop before their pods are deleted.
    job: Option<KubernetesJob>,
}

#[derive(Default)]
struct Member {
    /// Absent once it is lost.
    link: Option<Link>,
    node: Option<String>,
    host: Host,
    threads: u32,
    hosts_target: bool,
    co_located: Option<bool>,
    clock: RemoteClock,
    heard_at: Option<Instant>,
    connections: ConnectionInfo,
    /// These three cover the measured stages; `tally`, those before the current one.
    tally: Tally,
    cpu: Option<Duration>,
    uncertainty: Option<Duration>,
}

impl Fleet {
    pub fn threads(&self) -> u32 {
        self.members.iter().map(|member| member.threads).sum()
    }

    pub fn connections(&self) -> ConnectionInfo {
        let all = || self.members.iter().map(|member| &member.connections);
        ConnectionInfo {
            addresses: Vec::from_iter(
                all().flat_map(|connections| connections.addresses.clone()).collect::<BTreeSet<_>>(),
            ),
            protocols: Vec::from_iter(
                all().flat_map(|connections| connections.protocols.clone()).collect::<BTreeSet<_>>(),
            ),
            servers: all()
                .map(|it| it.servers.clone())
                .max_by_key(|servers| servers.values().flatten().count())
                .unwrap_or_default(),
        }
    }

    pub fn records(&self) -> Vec<GeneratorRecord> {
        let record = |(member, part): (&Member, &GeneratorPart)| {
            let record = GeneratorRecord {
                name: part.name.clone(),
                threads: member.threads,
                descriptor_limit: Some(member.host.descriptor_limit),
                cpu_seconds: member.cpu.filter(|_| !part.is_lost).as_ref().map(Duration::as_secs_f64),
                co_located: member.co_located,
                clock_uncertainty_ms: member.uncertainty.map(to_millis),
                ..GeneratorRecord::default()
            };
            record.counting(&[&member.tally].into_iter().chain(self.is_measured.then_some(&part.tally)).sum())
        };
        self.members.iter().zip(&self.parts).map(record).collect()
    }

    pub fn begin(&mut self, stage: &Stage) -> Instant {
        self.merger = Merger::new(0);
        while let Ok(heard) = self.heard.try_recv() {
            self.take_in(heard);
        }
        for (member, part) in self.members.iter_mut().zip(&mut self.parts) {
            let tally = std::mem::take(&mut part.tally);
            if self.is_measured {
                member.tally.merge(&tally);
            }
        }
        (self.merger, self.is_measured) = (Merger::new(self.members.len()), stage.kind.is_measured());
        let slowest = self.members.iter().filter_map(|member| member.clock.slowest_round_trip()).max();
        let start = Instant::now() + (LEAD + 2 * slowest.unwrap_or_default()).min(LONGEST_LEAD);
        let (command, is_whole) = (self.sequencer.next(stage), self.parts.iter().all(|part| !part.is_lost));
        for (index, member) in self.members.iter_mut().enumerate() {
            match member.link.as_ref().zip(member.clock.translate(start - self.epoch)).filter(|_| is_whole) {
                Some((link, start)) => link.tell(frame(&ControllerMessage::Begin { command, start })),
                // Part of the load would show nothing.
                None => self.merger.push(index, Handover::end()),
            }
            if self.is_measured {
                member.uncertainty = member.uncertainty.max(member.clock.uncertainty());
            }
        }
        start
    }

    /// The next tick of the stage, once every generator has handed it over or been lost. Safe to cancel.
    pub async fn next(&mut self) -> Handover<Failure> {
        loop {
            if let Some(merged) = self.merger.pop() {
                return merged;
            }
            if let Ok(Some(heard)) = timeout(HEARTBEAT / 4, self.heard.recv()).await {
                self.take_in(heard);
            }
            let now = Instant::now();
            let is_silent =
                |member: &Member| member.link.is_some() && member.heard_at.is_some_and(|at| now - at > SILENCE);
            if let Some(index) = self.members.iter().position(is_silent).filter(|_| self.heard.is_empty()) {
                self.lose(index, format!("nothing was heard from it for {}", show_duration(SILENCE)));
            }
        }
    }

    pub fn tell_all(&self, message: &ControllerMessage) {
        let message = frame(message);
        self.members.iter().flat_map(|member| &member.link).for_each(|link| link.tell(message.clone()));
    }

    pub async fn stop(mut self) {
        futures_util::future::join_all(self.members.drain(..).flat_map(|member| member.link).map(Link::close)).await;
    }

    fn take_in(&mut self, Heard { from, at, message }: Heard) {
        let (member, part) = (&mut self.members[from], &mut self.parts[from]);
        if part.is_lost {
            return;
        }
        member.heard_at = Some(at);
        match message {
            Ok(GeneratorMessage::Pong { sent, now }) => member.clock.record(sent, now, at - self.epoch),
            Ok(GeneratorMessage::Spent { cpu, connections }) => {
                member.connections = connections;
                if self.is_measured {
                    member.cpu = Some(member.cpu.unwrap_or_default().saturating_add(cpu));
                }
            }
            Ok(GeneratorMessage::Tick(tick)) if self.merger.is_awaiting(from) => match tick.unpack() {
                Ok(handover) => {
                    handover.tick.operations.iter().for_each(|operation| part.tally.merge(&operation.tally));
                    self.merger.push(from, handover.map_failure(|failure| Failure::Relayed(failure.into())));
                }
                Err(garbled) => self.lose(from, garbled.to_string()),
            },
            Ok(_) => self.lose(from, "it sent a record out of turn".to_owned()),
            Err(why) => self.lose(from, why),
        }
    }

    fn lose(&mut self, index: usize, detail: String) {
        (self.members[index].link, self.parts[index].is_lost) = (None, true);
        let subject = format!("the generator `{}`", self.parts[index].name);
        self.losses.push(Incident { kind: IncidentKind::GeneratorLost, subject, detail });
        if self.merger.is_awaiting(index) {
            self.merger.push(index, Handover::end());
        }
    }
}
