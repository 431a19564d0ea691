//! Where a run's load comes from: this process's own threads, or a fleet of other processes.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_core::{
    judge::GeneratorPart,
    replies::UsualReplies,
    resources::Incident,
    schedule::Shard,
    stage::{Leaving, Stage, StageSequencer},
    wire::{ConnectionInfo, ControllerMessage},
};
use loadline_load::{Context, Generator, Progress, Traffic, Workload, survey};

use crate::{LoadSource, SetupError, fleet::Fleet};

/// Time for every thread to hear of a stage before its first slot is due.
const LEAD: Duration = Duration::from_millis(3);

pub enum Generators {
    Local(Local),
    Fleet(Box<Fleet>),
}

/// The load threads of this process.
pub struct Local {
    pub generator: Generator,
    traffic: Arc<Traffic>,
    context: Arc<Context>,
    part: Shard,
    sequencer: StageSequencer,
}

impl Local {
    /// Also gives the addresses of each origin, all of which the guard has allowed.
    pub async fn start(
        traffic: Arc<Traffic>,
        workload: usize,
        context: Arc<Context>,
        threads: u32,
        part: Shard,
    ) -> Result<(Self, Vec<Vec<SocketAddr>>), SetupError> {
        let mut origins = Vec::new();
        // The first workload's start checks them all, so that a sweep cannot fail halfway.
        let checked = if workload == 0 { &traffic.workloads[..] } else { &[] };
        for url in Workload::origins(checked) {
            origins.push(context.network.vet(&url).await?);
        }
        for workload in checked {
            survey(workload, &context, traffic.timeout).await?;
        }
        let generator = Generator::start(&traffic, workload, &context, threads, part).await?;
        Ok((Self { generator, traffic, context, part, sequencer: StageSequencer::default() }, origins))
    }

    pub fn connections(&self) -> ConnectionInfo {
        let servers = self.context.servers(self.generator.threads() * self.part.of as u32).into_iter();
        ConnectionInfo {
            addresses: self.context.network.addresses(),
            protocols: self.context.network.protocols().into_iter().map(str::to_owned).collect(),
            servers: servers.map(|(key, all)| (key.to_owned(), all.into_iter().map(|it| it.facts).collect())).collect(),
        }
    }
}

impl Generators {
    pub fn threads(&self) -> u32 {
        match self {
            Self::Local(local) => local.generator.threads(),
            Self::Fleet(fleet) => fleet.threads(),
        }
    }

    pub fn connections(&self) -> ConnectionInfo {
        match self {
            Self::Local(local) => local.connections(),
            Self::Fleet(fleet) => fleet.connections(),
        }
    }

    /// Changes to another workload of the traffic.
    pub async fn switch(&mut self, workload: usize) -> Result<(), SetupError> {
        match self {
            Self::Local(local) => {
                let (threads, part) = (local.generator.threads(), local.part);
                let (next, _) =
                    Local::start(local.traffic.clone(), workload, local.context.clone(), threads, part).await?;
                std::mem::replace(local, next).generator.stop().await;
            }
            Self::Fleet(fleet) => drop(fleet.prepare(workload).await?),
        }
        Ok(())
    }

    pub async fn stop(self) {
        match self {
            Self::Local(local) => local.generator.stop().await,
            Self::Fleet(fleet) => fleet.stop().await,
        }
    }
}

impl LoadSource for Generators {
    fn begin(&mut self, stage: &Stage) -> Instant {
        match self {
            Self::Local(local) => {
                let start = Instant::now() + LEAD;
                local.generator.begin(local.sequencer.next(stage), start);
                start
            }
            Self::Fleet(fleet) => fleet.begin(stage),
        }
    }

    async fn next(&mut self) -> Progress {
        let (handover, sequencer) = match self {
            Self::Local(local) => (local.generator.next().await, &mut local.sequencer),
            Self::Fleet(fleet) => (fleet.next().await, &mut fleet.sequencer),
        };
        sequencer.reach(handover.reached);
        handover.into()
    }

    fn leave(&mut self, leaving: Leaving) {
        match self {
            Self::Local(local) => local.generator.leave(leaving),
            Self::Fleet(fleet) => fleet.tell_all(&ControllerMessage::Leave(leaving)),
        }
    }

    fn expect(&mut self, usual: &UsualReplies) {
        match self {
            Self::Local(local) => local.generator.expect(usual.clone()),
            Self::Fleet(fleet) => fleet.tell_all(&ControllerMessage::Expect(usual.clone())),
        }
    }

    fn abandon(&mut self) {
        match self {
            Self::Local(local) => local.generator.abandon(),
            Self::Fleet(fleet) => fleet.tell_all(&ControllerMessage::Abandon),
        }
    }

    fn shed(&mut self) {
        match self {
            Self::Local(local) => local.generator.shed(),
            Self::Fleet(fleet) => fleet.tell_all(&ControllerMessage::Shed),
        }
    }

    fn parts(&self) -> &[GeneratorPart] {
        if let Self::Fleet(fleet) = self { &fleet.parts } else { &[] }
    }

    fn losses(&mut self) -> Vec<Incident> {
        if let Self::Fleet(fleet) = self { std::mem::take(&mut fleet.losses) } else { Vec::new() }
    }
}
