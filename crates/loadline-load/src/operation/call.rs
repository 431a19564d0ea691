//! Runs single operations on request, for callers that need what came back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_core::schedule::Shard;
use loadline_plan::{Operation, Scenario, template::Values};

use super::{Audience, Performer, Run};
use crate::{Failure, Network, Trace};

/// Must be used inside a [`crate::local_runtime`].
pub struct Caller(Performer);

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
    pub fn new(scenario: Scenario, network: Arc<Network>, timeout: Duration, seed: u64) -> Self {
        Self(Performer::new(Arc::new(scenario), network, Shard::WHOLE, timeout, seed))
    }

    pub async fn call(&self, operation: &Operation, values: Values) -> Called {
        let mut steps = Vec::new();
        let run = Run::new(operation, values, Audience::Probe(&mut steps), Instant::now());
        let result = self.0.flow(Instant::now(), &Trace::default(), run).await.result;
        let reply = steps.last_mut().and_then(|step| step.exchanges.pop()).map(|last| (last.status, last.body));
        Called { result, reply, captures: steps.into_iter().flat_map(|step| step.captures).collect() }
    }
}
