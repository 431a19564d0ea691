//! The `stack` section as a file writes it.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    num::NonZero,
    path::Path,
    time::Duration,
};

use loadline_config::{
    template::Scope,
    yaml::{At, Map, Node, Text, YamlError, unknown},
};
use loadline_core::units::parse_positive_duration;
use loadline_net::Address;
use loadline_observe::spec::{RoleSpec, limits};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::{Backend, DATA_DIRECTORY, Deployment, OWN_COMMAND, ServicePlan, StackPlan};

const SERVICE_LIMIT: usize = 64;
const LIMIT_KEYS: [&str; 5] = ["cpus", "cpu_quota", "cpu_period", "mem_limit", "memswap_limit"];
const USUAL_PORT: u16 = 8080;
const READY_TIMEOUT: Duration = Duration::from_secs(60);

/// Services that Loadline starts before a run and removes after it. Each is also a target of its own name.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StackSpec {
    /// Its Compose project. By default `loadline-` and the plan's name.
    project: Option<Text>,
    /// `process`, `compose` or `none`, unless --stack says otherwise. By default `process` if every service has a command.
    backend: Option<Text>,
    /// The address of the ports that services `publish`. By default 127.0.0.1.
    bind: Option<Text>,
    /// Under Compose, give the services no route out of their network.
    #[serde(default)]
    isolated: bool,
    /// An image of Loadline, for services that run it. By default one is made from the running binary.
    image: Option<Text>,
    /// The services, by name.
    services: At<Map<ServiceSpec>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct ServiceSpec {
    /// The program and its arguments. No shell reads them. `loadline` is this binary.
    command: Vec<Text>,
    /// Its environment variables.
    env: Map<Text>,
    /// Compose's own keys, such as `image`, `build`, `command` and `volumes`. An empty value is left out.
    compose: Map<At<Node>>,
    /// The port that it listens on in a container. By default 8080. A process is given a free one, as `PORT`.
    port: Option<NonZero<u16>>,
    /// A fixed port on the stack's `bind` address, for `stack up` and Compose.
    publish: Option<Text>,
    /// How to tell that it has started.
    ready: ReadySpec,
    /// Services that must be ready before it starts.
    after: Vec<At<String>>,
    /// Its CPU limit in cores. Compose enforces it; a process is only judged against it.
    cpus: Option<Text>,
    /// Its memory limit, such as 512m.
    memory: Option<Text>,
    role: RoleSpec,
    /// Its `command` runs a stand-in for the real thing, and reports should say so.
    stand_in: bool,
    /// When it is started. By default always.
    only: Option<Only>,
    /// Go on without it if its image cannot be had.
    optional: bool,
    /// Where it is already running. If any service has one, no stack is started unless --stack asks.
    url: Option<Text>,
    /// With no stack started, where the other services reach it. By default http://NAME:PORT.
    inner_url: Option<Text>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct ReadySpec {
    /// A path that answers 2xx once it is ready. By default it is ready when it accepts a connection.
    path: Option<Text>,
    /// By default 60s.
    timeout: Option<Text>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Only {
    /// Under Compose.
    Compose,
    /// Under Compose, by `stack up`.
    ComposeUp,
    /// Under Compose, by `stack run`. It has no port.
    Job,
}

/// Where one service listens and is reached.
struct Placed<'s> {
    name: &'s At<String>,
    spec: &'s ServiceSpec,
    port: u16,
    address: Option<SocketAddr>,
    /// As the other services reach it.
    inner_url: String,
}

impl StackSpec {
    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.value.keys()
    }

    /// Lays the services out, and lets templates use `targets.NAME`, `services.NAME` and `hosts.NAME` for each.
    pub fn compile(&self, name: &str, deployment: Deployment, scope: &mut Scope) -> Result<StackPlan, YamlError> {
        if !(1..=SERVICE_LIMIT).contains(&self.services.value.iter().count()) {
            return Err(self.services.error(format!("a stack has between 1 and {SERVICE_LIMIT} services")));
        }
        let backend = deployment.backend.map_or_else(|| self.own_backend(deployment, scope), Ok)?;
        let bind = scope.setting(&self.bind, str::parse::<IpAddr>)?.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let wanted = |spec: &ServiceSpec| match spec.only {
            None => true,
            Some(Only::Compose) => backend != Backend::Process,
            Some(Only::ComposeUp | Only::Job) => backend == Backend::Compose && deployment.standalone,
        };
        let mut placed: Vec<Placed> = Vec::new();
        for (name, spec) in self.services.value.iter() {
            name.parse_with(|name| compose_name(name, "a service's name"))?;
            for earlier in &spec.after {
                let before = self.services.value.keys().take_while(|key| *key != name.value).collect::<Vec<_>>();
                if !before.contains(&earlier.value.as_str()) {
                    return Err(earlier.error(unknown("earlier service", &earlier.value, before)));
                }
            }
            // One that is left out is still placed, so that templates which name it stay valid.
            let backend = if wanted(spec) { backend } else { Backend::None };
            placed.push(place(name, spec, backend, deployment.standalone, bind, &placed, scope)?);
        }

        let group = |value: fn(&Placed) -> String| placed.iter().map(|it| (it.name.value.clone(), value(it))).collect();
        scope.add_group("services", group(|it| it.inner_url.clone()));
        scope.add_group("hosts", group(|it| it.inner_url.rsplit('/').next().unwrap_or_default().to_owned()));
        let mut services = Vec::new();
        for it in &placed {
            let given =
                scope.setting(&it.spec.url, |url| Address::parse(url).map(|_| url.trim_end_matches('/').to_owned()))?;
            let url = it.address.map(|address| format!("http://{}", reachable(address))).or(given);
            scope.point_target(&it.name.value, url, &it.inner_url);
            if wanted(it.spec) {
                services.push(it.compile(backend, scope.clone())?);
            }
        }
        services.retain(|it| !(backend == Backend::Compose && it.uses_own_image() && it.command.is_empty()));
        let usual_project =
            format!("loadline-{}", name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        Ok(StackPlan {
            project: scope
                .setting(&self.project, |name| compose_name(name, "a project's name"))?
                .unwrap_or(usual_project),
            backend,
            isolated: self.isolated,
            image: scope.setting(&self.image, str::parse::<String>)?,
            directory: scope.source().path().parent().unwrap_or(Path::new("")).join("."),
            services,
        })
    }

    fn own_backend(&self, deployment: Deployment, scope: &Scope) -> Result<Backend, YamlError> {
        let specs = || self.services.value.iter().map(|(_, spec)| spec);
        for spec in specs().filter(|_| !deployment.standalone) {
            if scope.setting(&spec.url, str::parse::<String>)?.is_some() {
                return Ok(Backend::None);
            }
        }
        let named = scope.setting(&self.backend, |name| {
            Backend::ALL
                .into_iter()
                .find(|backend| backend.name() == name)
                .ok_or_else(|| unknown("back end", name, ["process", "compose", "none"]))
        })?;
        let all_have_commands = specs().all(|spec| !spec.command.is_empty() || spec.only.is_some());
        Ok(named.unwrap_or(if all_have_commands { Backend::Process } else { Backend::Compose }))
    }
}

fn place<'s>(
    name: &'s At<String>,
    spec: &'s ServiceSpec,
    backend: Backend,
    standalone: bool,
    bind: IpAddr,
    others: &[Placed],
    scope: &Scope,
) -> Result<Placed<'s>, YamlError> {
    let own_port = spec.port.map_or(USUAL_PORT, NonZero::get);
    let named_url = format!("http://{}:{own_port}", name.value);
    if backend == Backend::None || spec.only == Some(Only::Job) {
        let inner_url = scope.setting(&spec.inner_url, str::parse::<String>)?.unwrap_or(named_url);
        let inner_url = inner_url.trim_end_matches('/').to_owned();
        return Ok(Placed { name, spec, port: own_port, address: None, inner_url });
    }
    let published = scope.setting(&spec.publish, str::parse::<NonZero<u16>>)?;
    let address = match published.filter(|_| standalone || backend == Backend::Compose) {
        Some(port) => SocketAddr::new(bind, port.get()),
        None => {
            free_address(others).ok_or_else(|| name.error("there is no free port on 127.0.0.1 for this service"))?
        }
    };
    let (port, inner_url) = if backend == Backend::Compose {
        (own_port, named_url)
    } else {
        (address.port(), format!("http://{}", reachable(address)))
    };
    Ok(Placed { name, spec, port, address: Some(address), inner_url })
}

/// From below the range that outgoing connections draw on, so that none takes it before the service starts.
fn free_address(others: &[Placed]) -> Option<SocketAddr> {
    let candidates = (0..200).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000))));
    candidates
        .filter(|&address| others.iter().all(|other| other.address != Some(address)))
        .find(|address| TcpListener::bind(address).is_ok())
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

impl Placed<'_> {
    fn compile(&self, backend: Backend, mut scope: Scope) -> Result<ServicePlan, YamlError> {
        let (spec, anywhere) = (self.spec, SocketAddr::from((Ipv4Addr::UNSPECIFIED, self.port)));
        let listen = self.address.filter(|_| backend == Backend::Process).unwrap_or(anywhere);
        let own =
            [("listen", listen.to_string()), ("port", self.port.to_string()), ("data", DATA_DIRECTORY.to_owned())];
        scope.add_group("stack", own.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());

        let mut compose = serde_json::Map::new();
        for (key, node) in spec.compose.iter().filter(|_| backend == Backend::Compose) {
            let value: Json = scope.constant_json(node.as_ref())?;
            // They would override the limits that a matrix sets, and every cell would be the same container.
            if LIMIT_KEYS.contains(&key.value.as_str()) || (key.value == "deploy" && value.get("resources").is_some()) {
                return Err(key.error("set limits with the service's own `cpus` and `memory`"));
            }
            if key.value == "labels" && !value.is_object() {
                return Err(node.error("write `labels` as a map of names to values"));
            }
            // So that a variable which is not set leaves a stand-in in place.
            if value != "" && value.get("context").is_none_or(|context| context != "") {
                compose.insert(key.value.clone(), value);
            }
        }
        let has_image = compose.contains_key("image") || compose.contains_key("build");
        let mut command: Vec<_> =
            spec.command.iter().map(|word| scope.constant(word.text())).collect::<Result<_, _>>()?;
        match backend {
            Backend::Compose if has_image => command.clear(),
            Backend::Compose if command.first().is_none_or(|program| program != OWN_COMMAND) && !spec.optional => {
                return Err(self.name.error("under Compose this service needs `compose: {image: …}` or a `build`"));
            }
            Backend::Process if command.is_empty() => {
                return Err(self
                    .name
                    .error("this service has no `command` to run as a process; add one, or use --stack compose"));
            }
            _ => {}
        }
        let mut env: BTreeMap<_, _> =
            self.address.map(|_| ("PORT".to_owned(), self.port.to_string())).into_iter().collect();
        for (key, value) in spec.env.iter() {
            env.insert(key.value.clone(), scope.constant(value.text())?);
        }
        if let Some(Json::Object(more)) = compose.remove("environment") {
            env.extend(
                more.into_iter().map(|(key, value)| (key, value.as_str().map_or(value.to_string(), str::to_owned))),
            );
        } else if let Some(list) = spec.compose.get("environment").filter(|_| backend == Backend::Compose) {
            return Err(list.error("write `environment` as a map of names to values"));
        }
        let path = |path: &str| path.starts_with('/').then(|| path.to_owned()).ok_or("a path begins with `/`");
        Ok(ServicePlan {
            name: self.name.value.clone(),
            role: spec.role.into(),
            stand_in: spec.stand_in && !has_image && backend != Backend::None,
            command,
            env,
            compose,
            port: self.port,
            address: self.address,
            ready_path: scope.setting(&spec.ready.path, path)?,
            ready_timeout: scope.setting(&spec.ready.timeout, parse_positive_duration)?.unwrap_or(READY_TIMEOUT),
            after: spec.after.iter().map(|name| name.value.clone()).collect(),
            limits: limits(&spec.cpus, &spec.memory, &scope)?,
            optional: spec.optional,
        })
    }
}

/// These also become host names, labels and directory names.
fn compose_name(name: &str, what: &str) -> Result<String, String> {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_');
    (is_plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= 63)
        .then(|| name.to_owned())
        .ok_or_else(|| {
            format!("{what} is up to 63 lower-case letters, digits, `-` and `_`, and begins with a letter or digit")
        })
}
