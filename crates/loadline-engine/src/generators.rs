//! Where a run's load comes from: this process's own threads, or a fleet of other processes.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_core::{
    judge::Part,
    replies::UsualReplies,
    resources::Incident,
    stage::{Cues, Leaving, Stage},
    wire::{Met, Order},
};
use loadline_load::{Generator, GeneratorSettings, Network, NetworkError, Progress};
use loadline_plan::{Scenario, Variant};

use crate::{SetupError, driver::Offer, fleet::Fleet};

/// Time for every thread to hear of a stage before its first slot is due.
const LEAD: Duration = Duration::from_millis(3);

pub enum Generators {
    Own(Own),
    Fleet(Box<Fleet>),
}

/// The load threads of this process.
pub struct Own {
    pub generator: Generator,
    network: Arc<Network>,
    settings: GeneratorSettings,
    cues: Cues,
}

impl Own {
    pub async fn start(
        scenario: Scenario,
        network: Arc<Network>,
        settings: GeneratorSettings,
    ) -> Result<Self, SetupError> {
        let generator = Generator::start(Arc::new(scenario), network.clone(), &settings).await?;
        Ok(Self { generator, network, settings, cues: Cues::default() })
    }

    pub fn met(&self) -> Met {
        let threads = self.generator.threads() * self.settings.part.of as u32;
        Met {
            addresses: self.network.addresses(),
            protocols: self.network.protocols().into_iter().map(str::to_owned).collect(),
            mcp: self.network.mcp_servers().iter().map(|server| server.record(threads)).collect(),
        }
    }
}

/// The addresses of each of a scenario's origins, if the guard allows them all.
pub async fn vet(scenario: &Scenario, network: &Network) -> Result<Vec<Vec<SocketAddr>>, NetworkError> {
    let mut origins = Vec::new();
    for url in scenario.urls() {
        origins.push(network.vet(&url).await?);
    }
    Ok(origins)
}

impl Generators {
    pub fn threads(&self) -> u32 {
        match self {
            Self::Own(own) => own.generator.threads(),
            Self::Fleet(fleet) => fleet.threads(),
        }
    }

    pub fn met(&self) -> Met {
        match self {
            Self::Own(own) => own.met(),
            Self::Fleet(fleet) => fleet.met(),
        }
    }

    /// Changes to another stage of a sweep.
    pub async fn switch(&mut self, scenario: &Scenario, variant: &Variant) -> Result<(), SetupError> {
        match self {
            Self::Own(own) => {
                let next =
                    Own::start(scenario.with_variant(variant), own.network.clone(), own.settings.clone()).await?;
                std::mem::replace(own, next).generator.stop().await;
            }
            Self::Fleet(fleet) => drop(fleet.prepare(Some(&variant.name)).await?),
        }
        Ok(())
    }

    pub async fn stop(self) {
        match self {
            Self::Own(own) => own.generator.stop().await,
            Self::Fleet(fleet) => fleet.stop().await,
        }
    }
}

impl Offer for Generators {
    fn begin(&mut self, stage: &Stage) -> Instant {
        match self {
            Self::Own(own) => {
                let start = Instant::now() + LEAD;
                own.generator.begin(own.cues.next(stage), start);
                start
            }
            Self::Fleet(fleet) => fleet.begin(stage),
        }
    }

    async fn next(&mut self) -> Progress {
        let (handover, cues) = match self {
            Self::Own(own) => (own.generator.next().await, &mut own.cues),
            Self::Fleet(fleet) => (fleet.next().await, &mut fleet.cues),
        };
        cues.reach(handover.reached);
        handover.into()
    }

    fn leave(&mut self, leaving: Leaving) {
        match self {
            Self::Own(own) => own.generator.leave(leaving),
            Self::Fleet(fleet) => fleet.tell_all(&Order::Leave(leaving)),
        }
    }

    fn expect(&mut self, usual: &UsualReplies) {
        match self {
            Self::Own(own) => own.generator.expect(usual.clone()),
            Self::Fleet(fleet) => fleet.tell_all(&Order::Expect(usual.clone())),
        }
    }

    fn abandon(&mut self) {
        match self {
            Self::Own(own) => own.generator.abandon(),
            Self::Fleet(fleet) => fleet.tell_all(&Order::Abandon),
        }
    }

    fn shed(&mut self) {
        match self {
            Self::Own(own) => own.generator.shed(),
            Self::Fleet(fleet) => fleet.tell_all(&Order::Shed),
        }
    }

    fn parts(&self) -> &[Part] {
        if let Self::Fleet(fleet) = self { &fleet.parts } else { &[] }
    }

    fn losses(&mut self) -> Vec<Incident> {
        if let Self::Fleet(fleet) = self { std::mem::take(&mut fleet.losses) } else { Vec::new() }
    }
}
