//! Carries out a scenario's operations. This is what the load loop calls for each slot.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_plan::{Operation, Request, Scenario};

use crate::{
    Client, Failure, Network, Trace,
    generator::Outcome,
    redirect::{self, MOST_REDIRECTS},
};

/// One thread's means of carrying out operations.
pub(crate) struct Performer {
    pub scenario: Arc<Scenario>,
    pub client: Client,
    pub timeout: Duration,
}

/// A request and what came back, as `probe` shows it.
#[derive(Debug)]
pub struct Exchange {
    pub request: Request,
    pub protocol: &'static str,
    pub status: u16,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Bytes,
}

impl Performer {
    pub async fn perform(
        &self,
        operation: usize,
        due: Instant,
        trace: &Trace,
        log: Option<&mut Vec<Exchange>>,
    ) -> Outcome {
        let exchange = self.exchange(&self.scenario.operations[operation], trace, log);
        let result = tokio::time::timeout_at((due + self.timeout).into(), exchange).await.unwrap_or_else(|_| {
            trace.stop(Instant::now());
            Err(Failure::Timeout)
        });
        Outcome { result, latency: trace.last_byte().map_or(Duration::ZERO, |end| end - due) }
    }

    async fn exchange(
        &self,
        operation: &Operation,
        trace: &Trace,
        mut log: Option<&mut Vec<Exchange>>,
    ) -> Result<(), Failure> {
        let check = &operation.check;
        let mut request = Cow::Borrowed(&operation.request);
        for _ in 0..=MOST_REDIRECTS {
            let mut response = self.client.send(&request, trace).await?;
            let status = response.status();
            let follows = operation.follow_redirects && redirect::is_redirect(status);
            let body = if log.is_some() || (check.needs_body() && check.accepts_status(status) && !follows) {
                response.bytes(trace).await?
            } else {
                response.discard(trace).await.map(|()| Bytes::new())?
            };
            if let Some(log) = &mut log {
                let headers = response.headers().into_iter().map(|(name, value)| (name.into(), value.into())).collect();
                let request = request.clone().into_owned();
                log.push(Exchange { request, protocol: response.protocol(), status, headers, body: body.clone() });
            }
            if follows {
                request = Cow::Owned(redirect::follow(&request, status, response.header("location"))?);
                continue;
            }
            return match check.accepts_status(status) {
                true if check.accepts_body(&body) => Ok(()),
                true => Err(Failure::class("body_check")),
                false if redirect::is_redirect(status) && !check.expects_status() => Err(Failure::because(
                    "redirect",
                    format_args!("status {status}; follow it with -L, or measure it with --expect-status {status}"),
                )),
                false => Err(Failure::Status(status)),
            };
        }
        Err(Failure::class("too_many_redirects"))
    }
}

/// One operation, sent once.
#[derive(Debug)]
pub struct Probed {
    pub name: String,
    pub exchanges: Vec<Exchange>,
    pub trace: Trace,
    pub latency: Duration,
    pub result: Result<(), Failure>,
}

/// Sends each operation once, by the same path as under load.
pub async fn probe(scenario: Arc<Scenario>, network: Arc<Network>, timeout: Duration) -> Vec<Probed> {
    let performer = Performer { scenario, client: Client::new(network), timeout };
    let mut probed = Vec::new();
    for (index, operation) in performer.scenario.operations.iter().enumerate() {
        let (trace, mut exchanges) = (Trace::default(), Vec::new());
        let Outcome { result, latency } = performer.perform(index, Instant::now(), &trace, Some(&mut exchanges)).await;
        probed.push(Probed { name: operation.name.clone(), exchanges, trace, latency, result });
    }
    probed
}
