//! The sender as the audit calls it: its operations, spread over its instances, and why one failed.

mod status;

use std::{cell::Cell, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use loadline_config::{
    check::Check,
    http::RequestTemplate,
    template::{RenderError, Value, Values},
};
use loadline_core::{failure, moment::Moment};
use loadline_history::{Id, Trigger, TriggerOutcome};
use loadline_load::{Action, Called, Caller, Operation, Step};
use loadline_net::{Address, Failure, Network, NetworkError, Reach, Request, basic_auth};
use loadline_plan::sender::{Api, Given, Sender, SenderOperation};

pub use self::status::Looked;
use crate::{Clock, Secrets};

/// A page of a thousand executions, or of metrics, fits many times over.
const MAX_BODY: u64 = 8 << 20;
/// How much of an error's body is quoted.
const QUOTED: usize = 200;

/// Must be used inside a [`loadline_net::local_runtime`].
pub struct Remote {
    pub sender: Sender,
    pub secrets: Secrets,
    network: Arc<Network>,
    caller: Caller,
    clock: Clock,
    seed: u64,
    turn: Cell<usize>,
}

/// The values that every operation on one job is given.
#[derive(Debug, Clone, Default)]
pub struct Job(pub Vec<(String, Value<'static>)>);

#[derive(Debug)]
pub struct ApiReply {
    pub started_at: Moment,
    pub ended_at: Moment,
    pub status: Option<u16>,
    pub failure: Option<Failure>,
    pub body: Bytes,
    pub captures: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Triggered {
    pub trigger: Trigger,
    pub id: Option<Id>,
    pub reply: ApiReply,
}

impl Job {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

impl ApiReply {
    /// Whether it failed before any byte of its last request was sent.
    fn is_unsent(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.class().is_unsent())
    }
}

impl Remote {
    pub fn new(sender: Sender, clock: Clock, seed: u64) -> Self {
        let mut connections = sender.connections.clone();
        connections.max_body = Some(MAX_BODY);
        let network = Arc::new(Network::new(connections, Reach::Loopback));
        // Never so short that a hurried audit mistakes a busy machine for a dead sender.
        let timeout = sender.promises.timeout.max(Duration::from_secs(10));
        let caller = Caller::new(network.clone(), timeout, seed);
        let secrets = Secrets::default();
        sender.secrets.iter().for_each(|secret| secrets.add(secret));
        // Short values are ports and switches, which would blot out ordinary words and numbers.
        sender.environment_values.iter().filter(|value| value.len() >= 8).for_each(|value| secrets.add(value));
        Self { sender, secrets, network, caller, clock, seed, turn: Cell::new(0) }
    }

    /// Refuses, before anything is sent, any address that may not be audited.
    pub async fn vet(&self, more: &[Address]) -> Result<(), NetworkError> {
        for url in self.sender.instances.iter().flat_map(Api::urls).chain(more.iter().map(|it| &it.url)) {
            self.network.vet(url).await?;
        }
        Ok(())
    }

    /// Each instance in turn.
    pub fn api(&self) -> &Api {
        &self.sender.instances[self.next_turn()]
    }

    /// Goes on to the next instance while one cannot be reached, so that a dead one hides no status and strands no job.
    pub async fn at_any(&self, call: impl AsyncFn(&Api) -> Option<ApiReply>) -> Option<ApiReply> {
        let (instances, first) = (&self.sender.instances, self.next_turn());
        let mut reply = None;
        for api in instances[first..].iter().chain(&instances[..first]) {
            if !reply.insert(call(api).await?).is_unsent() {
                break;
            }
        }
        reply
    }

    fn next_turn(&self) -> usize {
        self.turn.replace(self.turn.get() + 1) % self.sender.instances.len()
    }

    pub async fn call(&self, operation: &SenderOperation, job: &Job, more: Given<'_>) -> ApiReply {
        self.perform(&operation.operation, operation.begin(self.seed, &job.0, more)).await
    }

    /// A bare request, with none of the sender's credentials.
    pub async fn get(&self, address: &Address) -> ApiReply {
        let mut request = Request::new(Method::GET, address.url.clone());
        let credentials = address.credentials.as_deref().and_then(|it| basic_auth(it).parse::<HeaderValue>().ok());
        request.headers.extend(credentials.map(|value| (header::AUTHORIZATION, value)));
        let operation =
            Operation::single("get", Action::Http(RequestTemplate::fixed(request, false)), Check::default());
        self.perform(&operation, operation.begin(self.seed)).await
    }

    async fn perform(&self, operation: &Operation, values: Result<Values, RenderError>) -> ApiReply {
        let started_at = self.clock.now();
        let Called { result, reply, captures } = match values {
            Ok(values) => self.caller.call(operation, values).await,
            Err(error) => Called { result: Err(error.into()), reply: None, captures: Vec::new() },
        };
        let (status, body) = reply.unzip();
        let (failure, body) = (result.err(), body.unwrap_or_default());
        ApiReply { started_at, ended_at: self.clock.now(), status, failure, body, captures }
    }

    pub async fn trigger(&self, job: &Job, correlation_id: &Id, sample: u32) -> Triggered {
        let more = [("correlation_id", Value::text(&**correlation_id)), ("sample", Value::number(sample))];
        let operation = &self.api().trigger;
        let reply = self.call(operation, job, &more).await;
        // The client repeats such a request when its connection is lost, and the first may have been acted on.
        let is_idempotent = |template: &RequestTemplate| {
            let request = operation.begin(self.seed, &job.0, &more).and_then(|mut values| template.render(&mut values));
            request.is_ok_and(|request| request.method.is_idempotent())
        };
        let outcome = match (&operation.operation.steps[..], reply.status) {
            _ if reply.failure.is_none() => TriggerOutcome::Accepted,
            ([_], Some(300..500)) => TriggerOutcome::Refused,
            ([Step { action: Action::Http(only), .. }], None) if reply.is_unsent() && !is_idempotent(only) => {
                TriggerOutcome::Refused
            }
            // The work may have been committed before a 5xx, a reply that fails a check, or the failure of a later step.
            _ => TriggerOutcome::Unknown,
        };
        let captured = reply.captures.iter().rfind(|(name, _)| name == "execution_id");
        let id = captured.map(|(_, id)| id.as_str().into()).or(self.sender.takes_ids.then(|| correlation_id.clone()));
        let error = reply.failure.as_ref().map(|failure| failure.class().as_str().into());
        let ApiReply { started_at, ended_at, status: status_code, .. } = reply;
        Triggered { trigger: Trigger { started_at, ended_at, outcome, status_code, error }, id, reply }
    }

    /// Why a call failed, with the remedy and without secrets.
    pub fn explain(&self, reply: &ApiReply) -> Option<String> {
        let failure = reply.failure.as_ref()?;
        // Cut after redaction, or half of a secret could be left.
        let body = self.secrets.redact(String::from_utf8_lossy(&reply.body).trim());
        let body: String = body.chars().take(QUOTED).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let said = |status: &u16| format!("HTTP {status} {body}").trim_end().to_owned();
        Some(match failure {
            Failure::Status(status @ (401 | 403)) => {
                format!("the sender refused the API key ({}); check --api-key or its variable", said(status))
            }
            Failure::Status(status @ 429) => {
                format!("the sender's own rate limit refused it ({}); raise that limit", said(status))
            }
            Failure::Status(status) => format!("the sender answered {}", said(status)),
            Failure::Timeout => "the sender did not answer within --timeout".to_owned(),
            other if other.class() == failure::CONNECTION_REFUSED => {
                "nothing accepts connections at the sender's address; start it, or check --base-url".to_owned()
            }
            other => self.secrets.redact(&other.to_string()),
        })
    }
}
