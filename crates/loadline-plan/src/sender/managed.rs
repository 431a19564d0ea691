//! A sender that the audit starts itself: its stack, and which of the services are its instances and its database.

use std::path::{Path, PathBuf};

use loadline_config::{
    PlanError,
    template::Scope,
    yaml::{self, At, Text, YamlError, YamlFile, unknown},
};
use loadline_stack::{Backend, DATA_DIRECTORY, Deployment, ServicePlan, StackPlan, StackSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Inputs, SenderFile};

/// How an audit uses the file's `stack`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ManagedSpec {
    /// The services that answer the sender's API.
    instances: At<Vec<At<String>>>,
    database: Option<DatabaseSpec>,
    /// Where the receiver listens under Compose. By default a free port.
    receiver_port: Option<u16>,
}

/// The service that --diagnostic reads, and that a database fault hits.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DatabaseSpec {
    /// Its name in the stack.
    service: At<String>,
    /// `{{ params.address }}` is the service's host and port.
    url: Text,
}

/// What the command line asks of a stack.
#[derive(Debug, Clone)]
pub struct StackChoice {
    pub backend: Backend,
    /// By default the stack's own, and then a suffix that is new for each run.
    pub project: Option<String>,
    /// A Compose file whose services' keys replace those of the stack's.
    pub overrides: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Managed {
    pub plan: StackPlan,
    /// Each instance's service and base URL.
    pub instances: Vec<(String, String)>,
    pub database_url: Option<String>,
    pub receiver_port: u16,
    /// The database, if it is the stack's own and so may be faulted.
    pub store: Option<Store>,
}

#[derive(Debug, Clone)]
pub enum Store {
    Service(String),
    /// A file in the stack's data directory.
    Sqlite(String),
}

const SQLITE_FILE: &str = "sender.db";

impl Managed {
    pub fn is_stand_in(&self) -> bool {
        self.plan.services.iter().any(|service| service.stand_in)
    }
}

impl SenderFile {
    pub fn has_stack(&self) -> bool {
        self.spec.stack.is_some()
    }

    /// `database_url` is a database for the services to use, in place of a file of their own.
    pub fn lay_out(
        &self,
        choice: &StackChoice,
        inputs: &Inputs,
        database_url: Option<&str>,
        run_id: &str,
    ) -> Result<Managed, PlanError> {
        let (Some(stack), Some(spec)) = (&self.spec.stack, &self.spec.managed) else {
            return Err(PlanError::new("the sender file has no `stack` and `managed` to start; use --base-url"));
        };
        let mut scope = Scope::new(&self.source, inputs.environment);
        let own_file = format!("{DATA_DIRECTORY}/{SQLITE_FILE}");
        scope.set_param("database_url", database_url.unwrap_or(&own_file));
        let password = uuid::Uuid::new_v4().simple().to_string();
        scope.set_param("password", &password);
        let laid_out = self.prepare(&mut scope, inputs).and_then(|_| spec.compile(stack, choice.backend, scope));
        let mut managed = laid_out.map_err(|fault| self.source.refuse(fault))?;
        let mut words = managed.plan.services.iter().flat_map(|service| service.env.values().chain(&service.command));
        if choice.backend == Backend::Process && words.any(|word| word.contains(&own_file)) {
            managed.store = Some(Store::Sqlite(SQLITE_FILE.to_owned()));
        }
        let prefix = format!("{}-", managed.plan.project);
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
        match &choice.project {
            Some(name) if name.starts_with(&prefix) && name.chars().all(is_plain) => {
                managed.plan.project = name.clone()
            }
            Some(_) => {
                let rule = format!("a project that Loadline may delete begins with `{prefix}`, and is in lower case");
                return Err(PlanError::flag("--compose-project", rule));
            }
            None if choice.backend == Backend::Compose => managed.plan.project = prefix + run_id,
            None => {}
        }
        choice.overrides.iter().try_for_each(|path| override_services(&mut managed.plan, path))?;
        Ok(managed)
    }
}

impl ManagedSpec {
    fn compile(&self, stack: &StackSpec, backend: Backend, mut scope: Scope) -> Result<Managed, YamlError> {
        let plan = stack.compile("sender", Deployment { backend: Some(backend), standalone: false }, &mut scope)?;
        let find = |name: &At<String>| plan.services.iter().find(|service| service.name == name.value);
        let instance = |name: &At<String>| {
            let missing = || name.error(unknown("service", &name.value, plan.services.iter().map(|it| &it.name)));
            Ok((name.value.clone(), find(name).and_then(ServicePlan::url).ok_or_else(missing)?))
        };
        let instances = self.instances.value.iter().map(instance).collect::<Result<Vec<_>, YamlError>>()?;
        if instances.is_empty() {
            return Err(self.instances.error("name at least one service"));
        }
        let database = self.database.as_ref().and_then(|database| Some((database, find(&database.service)?.address?)));
        let store = database.map(|(database, _)| Store::Service(database.service.value.clone()));
        let database_url = database.map(|(database, address)| {
            scope.set_param("address", &address.to_string());
            scope.constant(database.url.text())
        });
        let (database_url, receiver_port) = (database_url.transpose()?, self.receiver_port.unwrap_or(0));
        Ok(Managed { plan, instances, database_url, receiver_port, store })
    }
}

fn override_services(plan: &mut StackPlan, path: &Path) -> Result<(), PlanError> {
    #[derive(Deserialize)]
    struct ComposeFile {
        services: yaml::Map<Map<String, Value>>,
    }
    let source = YamlFile::read(path)?;
    plan.directory = source.beside(".");
    for (name, mut keys) in source.parse::<ComposeFile>()?.services.0 {
        let missing = unknown("service", &name.value, plan.services.iter().map(|service| &service.name));
        let service = plan.services.iter_mut().find(|service| service.name == name.value);
        let service = service.ok_or_else(|| source.refuse(name.error(missing)))?;
        match keys.remove("environment").unwrap_or(Map::new().into()) {
            Value::Object(more) => {
                let text = |value: Value| value.as_str().map_or(value.to_string(), str::to_owned);
                service.env.extend(more.into_iter().map(|(key, value)| (key, text(value))));
            }
            _ => return Err(source.refuse(name.error("write its `environment` as a map of names to values"))),
        }
        service.compose.extend(keys);
        service.stand_in &= service.uses_own_image();
    }
    Ok(())
}
