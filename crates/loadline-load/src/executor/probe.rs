//! Runs each operation once, keeping all that was sent and received.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_config::template::Values;
use loadline_core::schedule::Shard;
use loadline_net::{Failure, Request, Response, Trace};

use super::{Executor, Recorder};
use crate::{Context, Step, Workload, generator::Outcome, protocol::Purpose};

/// A request and what came back, as `probe` shows it.
#[derive(Debug)]
pub struct Exchange {
    pub request: Request,
    pub protocol: &'static str,
    pub status: u16,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Bytes,
}

impl Exchange {
    pub(crate) fn new(request: &Request, response: &Response, body: Bytes) -> Self {
        let headers = response.headers().into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { request: request.clone(), protocol: response.protocol(), status: response.status(), headers, body }
    }
}

/// One operation, sent once.
#[derive(Debug)]
pub struct Probed {
    pub name: String,
    /// The steps that were reached.
    pub steps: Vec<ProbedStep>,
    pub trace: Trace,
    pub latency: Duration,
    pub result: Result<(), Failure>,
    /// It failed as the plan expects.
    pub expected: bool,
}

#[derive(Debug, Default)]
pub struct ProbedStep {
    pub name: String,
    /// More than one when redirects were followed.
    pub exchanges: Vec<Exchange>,
    pub trace: Trace,
    pub latency: Duration,
    /// A protocol's own messages, each under a title.
    pub messages: Vec<(&'static str, Bytes)>,
    /// The names and values that it captured.
    pub captures: Vec<(String, String)>,
}

impl ProbedStep {
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(super) fn end(&mut self, step: &Step, outcome: &Outcome, trace: &Trace, values: &Values) {
        (self.trace, self.latency) = (trace.clone(), outcome.latency);
        let captured = step.captures.iter().filter_map(|capture| Some((&capture.name, values.get(capture.variable)?)));
        self.captures = captured.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    }
}

/// Sends each operation once, by the same path as under load but without think time.
pub async fn probe(workload: &Workload, context: &Arc<Context>, timeout: Duration) -> Vec<Probed> {
    let executor = Executor::new(workload.clone().into(), context.clone(), Shard::WHOLE, timeout, 0);
    // Whatever goes wrong here does so again in its step, where it is shown.
    let _ = executor.prepare(Purpose::Calls).await;
    let mut probed = Vec::new();
    for (index, operation) in executor.workload.operations.iter().enumerate() {
        let (trace, mut steps) = (Trace::default(), Vec::new());
        let Outcome { result, latency, expected } =
            executor.perform(index, None, Instant::now(), &trace, Recorder::Probe(&mut steps)).await;
        probed.push(Probed { name: operation.name.clone(), steps, trace, latency, result, expected });
    }
    executor.protocols.close().await;
    probed
}
