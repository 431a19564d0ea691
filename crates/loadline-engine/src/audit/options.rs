//! What an audit was asked to do, and the gates on it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use loadline_plan::{
    Address,
    sender::{Inputs, Sender, StackChoice, Timings},
    stack::Backend,
};
use url::Url;

use super::AuditError;

/// Where a sender that is configured beforehand finds the receiver, unless told otherwise.
const FIXED_PORT: u16 = 9090;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scenario {
    Baseline,
    Smoke,
    ColdWarm,
    WarmSequential,
    Concurrent,
    ControlPlane,
    SlowReceiver,
    Recurring,
    Retry,
    Load,
}

impl Scenario {
    /// What `--scenario all` runs, in order.
    pub const ALL: [Self; 10] = [
        Self::Baseline,
        Self::Smoke,
        Self::ColdWarm,
        Self::WarmSequential,
        Self::Concurrent,
        Self::ControlPlane,
        Self::SlowReceiver,
        Self::Recurring,
        Self::Retry,
        Self::Load,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What passing means.
    pub fn expected(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Baseline => ("baseline", "every health check, receiver ping and database ping succeeds"),
            Self::Smoke => ("smoke", "each execution, one at a time, is delivered once"),
            Self::ColdWarm => ("cold-warm", "a new job's first and second executions are each delivered once"),
            Self::WarmSequential => ("warm-sequential", "after a warm-up, each execution is delivered once"),
            Self::Concurrent => ("concurrent", "at each concurrency, each execution is delivered once"),
            Self::ControlPlane => ("control-plane", "every operation on a job passes its checks"),
            Self::SlowReceiver => ("slow-receiver", "a reply that is slow but in time ends the delivery"),
            Self::Recurring => ("recurring", "the job fires once at each due time, and each fire is delivered once"),
            Self::Retry => ("retry", "failed deliveries are retried as often and as late as promised, and no more"),
            Self::Load => ("load", "at each concurrency, every trigger is accepted and delivered once"),
        }
    }

    fn is_disruptive(self) -> bool {
        self == Self::Load
    }

    pub(super) fn needs_callbacks(self) -> bool {
        !matches!(self, Self::Baseline | Self::ControlPlane)
    }
}

#[derive(Clone)]
pub struct AuditOptions {
    pub scenarios: Vec<Scenario>,
    pub base_urls: Vec<String>,
    pub api_key: Option<String>,
    pub webhook_secrets: Vec<String>,
    /// Replace the sender file's scrape.
    pub metrics_urls: Vec<Address>,
    pub database_url: Option<String>,
    pub diagnostic: bool,
    pub receiver_address: Option<SocketAddr>,
    pub receiver_public_url: Option<Url>,
    /// Without a public URL, the name by which the sender knows this machine.
    pub receiver_host: Option<&'static str>,
    pub stack: Option<StackChoice>,
    pub cleanup_environment: bool,
    pub sample_count: u32,
    pub concurrency: Vec<u32>,
    pub timings: Timings,
    pub poll_interval: Duration,
    pub settle: Duration,
    pub seed: u64,
    pub min_load_throughput: Option<f64>,
    pub dispatch_mode: String,
    pub keep_data: bool,
    pub allow_disruptive: bool,
    pub allow_non_local: bool,
    pub git_revision: Option<String>,
    /// With its flags' secrets already hidden.
    pub command: String,
}

impl AuditOptions {
    /// Refuses all that can be refused without a look at the network.
    pub(super) fn check(&self, sender: &Sender) -> Result<(), AuditError> {
        let refuse = |why: String| Err(AuditError::Options(why));
        if let Some(scenario) = self.scenarios.iter().find(|it| it.is_disruptive() && !self.allow_disruptive) {
            let name = scenario.name();
            return refuse(format!("`{name}` can disrupt the sender; pass --allow-disruptive if you may do that"));
        }
        if self.min_load_throughput.is_some() && !self.scenarios.contains(&Scenario::Load) {
            return refuse("--min-load-throughput gates the `load` scenario; add it to --scenario".to_owned());
        }
        let is_compose = self.stack.as_ref().is_some_and(|stack| stack.backend == Backend::Compose);
        if self.cleanup_environment && !(is_compose && self.allow_disruptive) {
            let needs = "it needs both --start-compose and --allow-disruptive";
            return refuse(format!("--cleanup-environment deletes containers and their data, so {needs}"));
        }
        if self.diagnostic && sender.queries.is_none() {
            return refuse("--diagnostic: the sender file has no `database` queries".to_owned());
        } else if self.diagnostic && self.database_url.is_none() {
            return refuse("--diagnostic reads PostgreSQL; pass --database-url, or use --start-compose".to_owned());
        }
        Ok(())
    }

    pub(super) fn inputs(&self) -> Inputs<'_> {
        Inputs {
            base_urls: &self.base_urls,
            api_key: self.api_key.as_deref(),
            secrets: &self.webhook_secrets,
            timings: &self.timings,
            environment: &|name| std::env::var(name).ok(),
        }
    }

    pub(super) fn listen_address(&self, sender: &Sender) -> SocketAddr {
        let is_known_beforehand = !sender.takes_url || self.receiver_public_url.is_some();
        let port = if is_known_beforehand { FIXED_PORT } else { 0 };
        let port = self.receiver_public_url.as_ref().and_then(Url::port).unwrap_or(port);
        self.receiver_address.unwrap_or((Ipv4Addr::LOCALHOST, port).into())
    }

    /// The secrets that were given outside the sender file.
    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        let urls = self.base_urls.iter().chain(&self.database_url).filter_map(|url| Url::parse(url).ok());
        let passwords = urls.chain(self.receiver_public_url.clone()).flat_map(|url| {
            let in_query = url.query_pairs().filter(|(name, _)| name == "password").map(|(_, value)| value.into());
            in_query.chain(url.password().map(str::to_owned)).collect::<Vec<_>>()
        });
        self.api_key.clone().into_iter().chain(passwords)
    }
}
