//! Runs single operations on request, for callers that need what came back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_config::template::Values;
use loadline_core::schedule::Shard;
use loadline_net::{Failure, Network, Trace};

use super::{Executor, OperationRun, Recorder};
use crate::{Context, Mix, Operation, Workload};

/// Must be used inside a [`loadline_net::local_runtime`].
pub struct Caller(Executor);

#[derive(Debug)]
pub struct Called {
    pub result: Result<(), Failure>,
    /// The status and body of the last step that was reached, if it was answered.
    pub reply: Option<(u16, Bytes)>,
    /// The names and values that the steps captured.
    pub captures: Vec<(String, String)>,
}

impl Caller {
    /// `timeout` is for each step.
    pub fn new(network: Arc<Network>, timeout: Duration, seed: u64) -> Self {
        let none = Workload { operations: Vec::new(), mix: Mix::single(), idle: false };
        Self(Executor::new(none.into(), Context::new(network), Shard::WHOLE, timeout, seed))
    }

    pub async fn call(&self, operation: &Operation, values: Values) -> Called {
        let mut steps = Vec::new();
        let run = OperationRun::new(operation, values, Recorder::Probe(&mut steps), Instant::now());
        let result = self.0.flow(Instant::now(), &Trace::default(), run).await.result;
        let reply = steps.last_mut().and_then(|step| step.exchanges.pop()).map(|last| (last.status, last.body));
        Called { result, reply, captures: steps.into_iter().flat_map(|step| step.captures).collect() }
    }
}
