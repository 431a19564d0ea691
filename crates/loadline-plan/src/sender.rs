//! Sender files: how to make a webhook or job system deliver, how to read its callbacks, and what it promises.

mod api;
mod callback;
mod managed;
mod promises;
mod scheme;
mod status;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, path::Path, time::Duration};

use loadline_config::{
    PlanError,
    data::DataSpec,
    http::TargetSpec,
    template::{Environment, Scope},
    yaml::{At, Map, Node, Short, Text, YamlError, YamlFile, unknown},
};
use loadline_core::units::parse_positive_duration;
use loadline_history::Promises;
use loadline_net::Connections;
use loadline_observe::Queries;
use loadline_stack::StackSpec;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;

pub use self::{
    api::{Api, Given, SenderOperation},
    callback::{CallbackShape, IdPlace},
    managed::{Managed, StackChoice, Store},
    promises::Timings,
    scheme::{Algorithm, Encoding, Scheme, SignedPart, SigningKey, TimePlace},
    status::StatusShape,
};
use self::{callback::CallbackSpec, managed::ManagedSpec, promises::PromisesSpec, status::StatusSpec};
use crate::file::{operation::OperationSpec, settings::ConnectionsSpec};

const BUILT_IN: [(&str, &str); 2] = [
    ("alertmanager", include_str!("../senders/alertmanager.yaml")),
    ("cronlite", include_str!("../senders/cronlite.yaml")),
];

/// A webhook or job system, as `loadline audit` needs to know it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Loadline sender")]
struct SenderSpec {
    /// The sender's name in reports. By default the file's.
    name: Option<String>,
    /// `{{ params.base_url }}` when --base-url is not given.
    base_url: Option<String>,
    #[serde(default)]
    environment: Variables,
    /// Base URLs, used as `{{ targets.NAME }}`.
    #[serde(default)]
    targets: Map<At<Short<TargetSpec>>>,
    /// Data files, used as `{{ NAME.COLUMN }}`.
    #[serde(default)]
    data: Map<DataSpec>,
    /// Values for `{{ params.NAME }}`.
    #[serde(default)]
    params: Map<At<Node>>,
    #[serde(default)]
    connections: ConnectionsSpec,
    /// A cheap request that shows that the sender is up.
    health: Option<At<OperationSpec>>,
    /// Creates a job or subscription. What it captures can be used by every later operation.
    setup: Option<At<OperationSpec>>,
    /// Makes the sender owe one callback. It captures `execution_id`, or else sends `{{ correlation_id }}`.
    trigger: At<OperationSpec>,
    /// Removes what `setup` created.
    teardown: Option<At<OperationSpec>>,
    /// The operations that the `control-plane` scenario runs on a job, in order.
    #[serde(default)]
    control: Map<At<OperationSpec>>,
    recurring: Option<RecurringSpec>,
    callback: At<CallbackSpec>,
    #[serde(default)]
    promises: PromisesSpec,
    status: Option<At<StatusSpec>>,
    metrics: Option<MetricsSpec>,
    database: Option<DatabaseSpec>,
    managed: Option<ManagedSpec>,
    stack: Option<StackSpec>,
    /// What this sender does not let an audit see, for the report.
    #[serde(default)]
    limitations: Vec<String>,
}

/// The environment variables that stand in for flags.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variables {
    /// For --api-key. Naming one makes a key necessary.
    pub api_key: Option<String>,
    /// For --database-url.
    pub database_url: Option<String>,
}

/// A job that fires by itself.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RecurringSpec {
    /// It is due at every multiple of this, such as 1m.
    every: Text,
    /// Replaces `setup`, and captures the same names.
    setup: At<OperationSpec>,
    /// Ends the firing, and keeps the executions.
    stop: At<OperationSpec>,
}

/// Prometheus metrics, scraped from every instance around each scenario.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MetricsSpec {
    scrape: At<OperationSpec>,
    /// The metrics to keep.
    names: Vec<String>,
    /// The gauge that is 1 on the leader, and 0 on the others.
    leader: Option<String>,
    /// The gauge of the callbacks that an instance has in flight.
    in_flight: Option<String>,
}

/// PostgreSQL queries for --diagnostic. They run in read-only transactions.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DatabaseSpec {
    /// For the ids in the text array `$1`: `execution_id`, and any of `status`, `scheduled_at`, `fired_at`,
    /// `created_at` and `claimed_at`.
    executions: Option<String>,
    /// For the ids in `$1`: `execution_id`, and any of `attempt_id`, `status_code`, `started_at` and `finished_at`.
    attempts: Option<String>,
    /// Queries that each give one number.
    #[serde(default)]
    gauges: Map<String>,
}

/// A file that has been read, and awaits what only the command line or a started stack can tell.
#[derive(Debug, Clone)]
pub struct SenderFile {
    source: YamlFile,
    spec: SenderSpec,
}

#[derive(Clone)]
pub struct Inputs<'a> {
    /// One for each instance. With none, the file's.
    pub base_urls: &'a [String],
    pub api_key: Option<&'a str>,
    /// Replace the file's.
    pub secrets: Vec<&'a str>,
    pub timings: &'a Timings,
    pub environment: Environment<'a>,
}

#[derive(Clone)]
pub struct Sender {
    pub name: String,
    pub connections: Connections,
    /// One for each instance, and at least one.
    pub instances: Vec<Api>,
    /// Whether the sender is told each case's URL. If not, it is configured with one URL beforehand.
    pub takes_url: bool,
    /// Whether the execution ids are the audit's correlation ids.
    pub takes_ids: bool,
    pub callback: CallbackShape,
    /// The first is given to the sender as `{{ secret }}`. Empty only if `setup` captures one or nothing is signed.
    pub secrets: Vec<String>,
    pub promises: Promises,
    /// Whether a short backoff is in force, as `fast-test` needs.
    pub is_shortened: bool,
    pub status: Option<StatusShape>,
    pub fires_every: Option<Duration>,
    pub metric_names: Vec<String>,
    pub leader_gauge: Option<String>,
    pub in_flight_gauge: Option<String>,
    pub queries: Option<Queries>,
    pub limitations: Vec<String>,
    /// The values of the environment variables that the file reads, any of which may be secret.
    pub environment_values: Vec<String>,
}

impl SenderFile {
    /// The text of a built-in sender.
    pub fn built_in(name: &str) -> Option<&'static str> {
        BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
    }

    /// `name` is a built-in sender or a path.
    pub fn load(name: &str) -> Result<Self, PlanError> {
        match Self::built_in(name) {
            Some(text) => Self::parse(YamlFile::new(format!("{name}.yaml"), text)),
            None if !name.contains(['/', '.']) && !Path::new(name).exists() => Err(PlanError::new(format_args!(
                "{}, or give the path of a sender file",
                unknown("sender", name, BUILT_IN.map(|(name, _)| name)).trim_end_matches('?')
            ))),
            None if name.contains("://") => Err(PlanError::new(
                "an audit needs a sender file or a built-in sender such as `cronlite`; give its URL with --base-url",
            )),
            None => Self::parse(YamlFile::read(Path::new(name))?),
        }
    }

    pub fn parse(source: YamlFile) -> Result<Self, PlanError> {
        Ok(Self { spec: source.parse()?, source })
    }

    /// A JSON Schema of sender files.
    pub fn schema() -> String {
        format!("{:#}\n", SchemaSettings::draft07().into_generator().into_root_schema_for::<SenderSpec>().as_value())
    }

    pub fn variables(&self) -> &Variables {
        &self.spec.environment
    }

    pub fn compile(&self, inputs: &Inputs) -> Result<Sender, PlanError> {
        if let (Some(variable), None) = (&self.spec.environment.api_key, inputs.api_key) {
            return Err(PlanError::new(format_args!("the sender needs an API key; set {variable}, or pass --api-key")));
        }
        let read = RefCell::new(Vec::new());
        let environment =
            |name: &str| (inputs.environment)(name).inspect(|value| read.borrow_mut().push(value.clone()));
        let sender = self.sender(Scope::new(&self.source, &environment), inputs);
        Ok(Sender { environment_values: read.take(), ..sender.map_err(|fault| self.source.refuse(fault))? })
    }

    /// Sets the parameters that operations and the stack share. Also says whether the backoff was shortened.
    fn prepare(&self, scope: &mut Scope, inputs: &Inputs) -> Result<(Promises, bool), YamlError> {
        scope.add_params(&self.spec.params)?;
        let (promises, is_shortened) = self.spec.promises.compile(scope, inputs.timings)?;
        scope.set_param("backoff", &promises::list(promises.waits().unwrap_or_default()));
        scope.set_param("lease", &promises::list(&[promises.lease]));
        inputs.api_key.into_iter().for_each(|key| scope.set_param("api_key", key));
        Ok((promises, is_shortened))
    }

    fn sender<'a>(&'a self, mut scope: Scope<'a>, inputs: &Inputs) -> Result<Sender, YamlError> {
        let spec = &self.spec;
        let (promises, is_shortened) = self.prepare(&mut scope, inputs)?;
        scope.add_data(&spec.data)?;

        let mut base_urls: Vec<_> = inputs.base_urls.iter().map(|url| Some(url.as_str())).collect();
        if base_urls.is_empty() {
            base_urls.push(spec.base_url.as_deref());
        }
        let instances = base_urls.into_iter().map(|base_url| {
            let mut scope = scope.clone();
            base_url.into_iter().for_each(|url| scope.set_param("base_url", url.trim().trim_end_matches('/')));
            scope.add_targets(&spec.targets)?;
            Api::compile(spec, &scope)
        });
        let instances = instances.collect::<Result<Vec<_>, YamlError>>()?;
        let api = &instances[0];
        let starting = || api.setup.iter().chain([&api.trigger]);
        let takes_url = starting().any(|operation| operation.uses("callback_url"));
        let takes_ids = !api.trigger.captures("execution_id");
        if takes_ids && !api.trigger.uses("correlation_id") {
            let message = "nothing ties a callback to this trigger; capture `execution_id` from the reply, or send \
                           `{{ correlation_id }}` where the callback will repeat it";
            return Err(spec.trigger.error(message));
        }

        let callback = spec.callback.value.compile(&scope)?;
        let mut secrets = match &inputs.secrets[..] {
            [] => spec.callback.value.secrets(&scope)?,
            given => given.iter().map(ToString::to_string).collect(),
        };
        if secrets.is_empty() && starting().any(|operation| operation.uses("secret")) {
            secrets.push(format!("whsec_{}", uuid::Uuid::new_v4().simple()));
        }
        if let Some(scheme) = &callback.scheme {
            if secrets.is_empty() && !api.setup.as_ref().is_some_and(|setup| setup.captures("secret")) {
                let message = "there is no secret to verify with; pass --webhook-secret, list `secrets`, or send \
                               `{{ secret }}` or capture `secret` in `setup`";
                return Err(spec.callback.error(message));
            }
            secrets
                .iter()
                .try_for_each(|secret| scheme.key_of(secret).map(drop).map_err(|why| spec.callback.error(why)))?;
        }

        let every = |recurring: &RecurringSpec| recurring.every.parse_with(parse_positive_duration);
        let stem = || self.source.path().file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Sender {
            name: spec.name.clone().unwrap_or_else(stem),
            connections: spec.connections.compile(&scope)?,
            takes_url,
            takes_ids,
            callback,
            secrets,
            promises,
            is_shortened,
            status: spec.status.as_ref().map(StatusShape::compile).transpose()?,
            fires_every: spec.recurring.as_ref().map(every).transpose()?,
            metric_names: spec.metrics.iter().flat_map(|metrics| metrics.names.clone()).collect(),
            leader_gauge: spec.metrics.as_ref().and_then(|metrics| metrics.leader.clone()),
            in_flight_gauge: spec.metrics.as_ref().and_then(|metrics| metrics.in_flight.clone()),
            queries: spec.database.clone().map(|DatabaseSpec { executions, attempts, gauges }| Queries {
                executions,
                attempts,
                gauges: gauges.0.into_iter().map(|(name, query)| (name.value, query)).collect(),
            }),
            limitations: spec.limitations.clone(),
            environment_values: Vec::new(),
            instances,
        })
    }
}
