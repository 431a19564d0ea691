//! What the scenarios of one audit share: the sender, the receiver and the history so far.

use std::{
    cell::{Cell, RefCell},
    io,
    net::Ipv4Addr,
    rc::Rc,
    time::Duration,
};

use loadline_core::moment::Moment;
use loadline_history::{ApiCall, Audit, History, Observations, PREFLIGHT, ScenarioRecord, ScenarioStatus};
use loadline_load::Pacer;
use loadline_observe::Database;
use loadline_plan::sender::{Given, SenderOperation};
use tokio::sync::RwLock;

use crate::{Announce, ApiReply, AuditOptions, Clock, Job, Receiver, Remote, case::ActiveCase, fault::ManagedStack};

/// Some limiters refill only in whole seconds of silence, so all requests wait, and for a little over one.
const RATE_LIMIT_PAUSE: Duration = Duration::from_millis(1100);
pub(super) const RATE_LIMIT_TRIES: u32 = 6;

pub(super) struct Session<'a> {
    pub options: &'a AuditOptions,
    pub run_id: String,
    pub clock: Clock,
    /// Paces the one stream of triggers that runs at a time.
    pub pacer: Pacer,
    pub remote: Remote,
    pub receiver: Receiver,
    /// The receiver as the sender is to address it, with no final slash.
    pub public_url: String,
    pub database: Option<Database>,
    pub managed_stack: Option<ManagedStack<'a>>,
    pub progress: Announce<'a>,
    pub history: RefCell<History>,
    pub observations: RefCell<Observations>,
    pub scenarios: RefCell<Vec<ScenarioRecord>>,
    /// An index into `scenarios`. Absent during the preflight.
    pub current: Cell<Option<usize>>,
    pub cases: RefCell<Vec<Rc<ActiveCase>>>,
    /// Those that this audit created and has yet to delete.
    pub jobs: RefCell<Vec<Job>>,
    /// Read-locked while a job is being created.
    pub creating: RwLock<()>,
    paused_until: Cell<Moment>,
}

impl<'a> Session<'a> {
    pub fn new(
        audit: &Audit,
        options: &'a AuditOptions,
        remote: Remote,
        receiver: Receiver,
        database: Option<Database>,
        clock: Clock,
        progress: Announce<'a>,
    ) -> io::Result<Self> {
        let named = options.receiver_host.map(|host| format!("http://{host}:{}", receiver.address().port()));
        let public_url = options.receiver_public_url.as_ref().map(ToString::to_string).or(named);
        let public_url = public_url.unwrap_or_else(|| own_url(&receiver));
        Ok(Self {
            options,
            pacer: Pacer::new()?,
            run_id: audit.run_id.clone(),
            clock,
            remote,
            receiver,
            public_url: public_url.trim_end_matches('/').to_owned(),
            database,
            managed_stack: None,
            progress,
            history: RefCell::default(),
            observations: audit.observations.clone().into(),
            scenarios: audit.scenarios.clone().into(),
            current: Cell::default(),
            cases: RefCell::default(),
            jobs: RefCell::default(),
            creating: RwLock::default(),
            paused_until: Cell::default(),
        })
    }

    pub fn scenario_name(&self) -> String {
        self.current.get().map_or(PREFLIGHT.to_owned(), |current| self.scenarios.borrow()[current].name.clone())
    }

    /// Marks the scenario that is running.
    pub fn mark(&self, status: ScenarioStatus, reason: impl Into<String>) {
        if let Some(current) = self.current.get() {
            self.scenarios.borrow_mut()[current].mark(status, reason);
        }
    }

    /// Waits out the sender's rate limit, if it has just been met.
    pub async fn respect_rate_limit(&self) {
        while self.clock.now() < self.paused_until.get() {
            self.clock.sleep_until(self.paused_until.get()).await;
        }
    }

    pub fn met_rate_limit(&self, reply: &ApiReply) -> bool {
        let is_limited = reply.status == Some(429) && reply.failure.is_some();
        if is_limited {
            self.paused_until.set(reply.ended_at + RATE_LIMIT_PAUSE);
            self.mark(ScenarioStatus::Passed, "the sender's own rate limit (HTTP 429) paused the audit");
        }
        is_limited
    }

    /// Tries again after a 429. `seen` is shown every reply.
    pub async fn retry_on_429(
        &self,
        operation: &SenderOperation,
        job: &Job,
        more: Given<'_>,
        seen: impl Fn(&ApiReply),
    ) -> ApiReply {
        let mut tries = 0;
        loop {
            self.respect_rate_limit().await;
            let reply = self.remote.call(operation, job, more).await;
            seen(&reply);
            tries += 1;
            if !self.met_rate_limit(&reply) || tries == RATE_LIMIT_TRIES {
                return reply;
            }
        }
    }

    /// Runs an operation, and records it under its name.
    pub async fn call(&self, operation: &SenderOperation, job: &Job) -> ApiReply {
        self.retry_on_429(operation, job, &[], |reply| self.record(&operation.operation.name, reply)).await
    }

    pub fn record(&self, operation: &str, reply: &ApiReply) {
        self.observations.borrow_mut().api.push(ApiCall {
            scenario: self.scenario_name(),
            operation: operation.to_owned(),
            started_at: reply.started_at,
            latency_ms: reply.ended_at.millis_since(reply.started_at),
            status_code: reply.status,
            error: self.remote.explain(reply),
        });
    }

    /// An error if the call failed, which names it and says why.
    pub fn require(&self, operation: &str, reply: &ApiReply) -> Result<(), String> {
        self.remote.explain(reply).map_or(Ok(()), |why| Err(format!("`{operation}` failed: {why}")))
    }
}

/// The receiver as this machine addresses it.
pub(super) fn own_url(receiver: &Receiver) -> String {
    let mut address = receiver.address();
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}
