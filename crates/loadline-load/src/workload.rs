//! What a generator is given: all that it needs to send, with nothing left to read from any file or variable.

use std::time::Duration;

use loadline_config::data::Tables;
use loadline_core::{
    schedule::Arrivals,
    wire::{self, Garbled},
};
use loadline_net::Connections;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Mix, Operation, Step};

/// Operations, and how often each runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Workload {
    pub operations: Vec<Operation>,
    /// Picks from `operations`.
    pub mix: Mix,
    /// Each operation opens a session and holds it, and every rate is a count of sessions.
    pub idle: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Traffic {
    /// The one that a run begins with, and then one for each stage of a sweep.
    pub workloads: Vec<Workload>,
    pub connections: Connections,
    /// For each step.
    pub timeout: Duration,
    pub arrivals: Arrivals,
    pub seed: u64,
}

impl Workload {
    pub fn single(operation: Operation) -> Self {
        Self { operations: vec![operation], mix: Mix::single(), idle: false }
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.operations.iter().flat_map(|operation| &operation.steps)
    }

    pub fn mean_of(&self, value: impl Fn(&Operation) -> f64) -> f64 {
        let weighted =
            self.operations.iter().zip(self.mix.weights()).map(|(it, weight)| value(it) * f64::from(*weight));
        weighted.sum::<f64>() / self.mix.cycle_length() as f64
    }

    /// `None` if no operation is left.
    pub fn keeping(&self, is_kept: impl Fn(&Operation) -> bool) -> Option<Self> {
        let weighted = self.operations.iter().cloned().zip(self.mix.weights().iter().copied());
        let (operations, weights) = weighted.filter(|(operation, _)| is_kept(operation)).unzip();
        Some(Self { operations, mix: Mix::new(weights)?, idle: self.idle })
    }

    /// One URL for each origin that is known before the run.
    pub fn origins<'a>(workloads: impl IntoIterator<Item = &'a Self>) -> Vec<Url> {
        let mut urls: Vec<Url> = Vec::new();
        for url in workloads.into_iter().flat_map(Self::steps).filter_map(|step| step.action.known_url()) {
            if !urls.iter().any(|known| known.origin() == url.origin()) {
                urls.push(url.clone());
            }
        }
        urls
    }
}

impl Traffic {
    /// The data files are written once, however many operations read them.
    pub fn encode(&self) -> Vec<u8> {
        let operations = self.workloads.iter().flat_map(|workload| &workload.operations);
        // Each has the tables that had been used when it was compiled, so the longest list begins with every other.
        wire::encode(&(self, operations.filter_map(|it| it.tables.as_ref()).max_by_key(|tables| tables.len())))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Garbled> {
        let (mut traffic, tables): (Self, Option<Tables>) = wire::decode(bytes)?;
        for operation in traffic.workloads.iter_mut().flat_map(|workload| &mut workload.operations) {
            operation.tables.clone_from(&tables);
        }
        Ok(traffic)
    }
}
