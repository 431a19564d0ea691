//! What an audit was asked to do, and the gates on it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use loadline_core::{
    fault::{Fault, FaultTarget},
    units::Rate,
};
use loadline_history::chaos;
use loadline_net::Address;
use loadline_plan::sender::{Inputs, Managed, Sender, StackChoice, Timings};
use loadline_stack::Backend;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::{AuditError, AuditScenario};

/// Where a sender that is configured beforehand finds the receiver, unless told otherwise.
const FIXED_PORT: u16 = 9090;

#[derive(Clone, Default)]
pub struct AuditOptions {
    pub scenarios: Vec<AuditScenario>,
    pub base_urls: Vec<String>,
    pub api_key: Option<SecretString>,
    pub webhook_secrets: Vec<SecretString>,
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
    /// Of the steady traffic that faults and neighbours are tried under.
    pub trigger_rate: Rate,
    pub receiver_delay: Duration,
    /// Where `capacity` stops climbing.
    pub max_rate: Option<Rate>,
    /// What `chaos` injects. With none, a schedule is drawn from the seed.
    pub faults: Vec<Fault>,
    pub fault_duration: Duration,
    pub chaos_duration: Duration,
    /// Leaves the recurring job out of the scenarios with faults.
    pub no_cron: bool,
    /// Defects for the stand-in to have.
    pub planted: Vec<String>,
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
        if self.min_load_throughput.is_some() && !self.scenarios.contains(&AuditScenario::Load) {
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

    /// Refuses a fault on anything but a declared service of the audit's own stack, and draws the schedule of `chaos`.
    pub(super) fn choose_faults(&mut self, sender: &Sender, managed: Option<&Managed>) -> Result<(), AuditError> {
        let refuse = |why: String| Err(AuditError::Options(why));
        let has_chaos = self.scenarios.contains(&AuditScenario::Chaos);
        if !self.faults.is_empty() && !has_chaos {
            return refuse("--chaos-faults are what `chaos` injects; add it to --scenario".to_owned());
        } else if !self.planted.is_empty() && !managed.is_some_and(Managed::is_stand_in) {
            return refuse(
                "--plant puts a defect in the built-in stand-in, which this audit does not start".to_owned(),
            );
        }
        let Some(scenario) = self.scenarios.iter().find(|scenario| scenario.injects_faults()) else { return Ok(()) };
        let Some(managed) = managed else {
            return refuse(format!(
                "`{}` kills or stops services, and does so only in a stack that the audit starts; use --stack process \
                 or --start-compose in place of a running sender",
                scenario.name()
            ));
        };
        let services: Vec<_> = managed.plan.started().map(|service| service.name.as_str()).collect();
        let obstacle = |target: &FaultTarget| match target {
            FaultTarget::Leader | FaultTarget::Follower if sender.leader_gauge.is_none() => {
                Some("the sender file has no `metrics.leader`".to_owned())
            }
            FaultTarget::Follower if managed.instances.len() < 2 => Some("the stack has only one instance".to_owned()),
            FaultTarget::Holder if sender.in_flight_gauge.is_none() => {
                Some("the sender file has no `metrics.in_flight`".to_owned())
            }
            FaultTarget::Database if managed.store.is_none() => {
                Some("it is not part of the stack; leave out --database-url, or declare `managed.database`".to_owned())
            }
            FaultTarget::Service(name) if !services.contains(&name.as_str()) => {
                Some(format!("the stack declares only {}", services.join(", ")))
            }
            _ => None,
        };
        let outage = self.scenarios.contains(&AuditScenario::DatabaseOutage).then_some(&FaultTarget::Database);
        for target in self.faults.iter().map(|fault| &fault.target).chain(outage) {
            if let Some(why) = obstacle(target) {
                return refuse(format!("`{}` cannot be given a fault: {why}", target.name()));
            }
        }
        if has_chaos && self.faults.is_empty() {
            let mut targets: Vec<_> =
                FaultTarget::ROLES.into_iter().filter(|target| obstacle(target).is_none()).collect();
            if !targets.contains(&FaultTarget::Leader) {
                targets.extend(managed.instances.iter().map(|(name, _)| FaultTarget::Service(name.clone())));
            }
            self.faults = chaos(self.seed, self.chaos_duration, self.fault_duration, &targets);
        }
        Ok(())
    }

    pub(super) fn inputs(&self) -> Inputs<'_> {
        Inputs {
            base_urls: &self.base_urls,
            api_key: self.api_key.as_ref().map(ExposeSecret::expose_secret),
            secrets: self.webhook_secrets.iter().map(ExposeSecret::expose_secret).collect(),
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
        self.api_key.iter().map(|key| key.expose_secret().to_owned()).chain(passwords)
    }
}
