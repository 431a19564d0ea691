//! The `observe` section: where readings come from, beyond the stack and the process behind a loopback URL.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use loadline_config::{
    template::Scope,
    yaml::{At, Map, Text, YamlError},
};
use loadline_core::{
    resources::Role,
    tracker::{Combine, Limits, MetricKind},
    units::parse_bytes,
};
use loadline_net::Address;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::Cluster;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Observing {
    pub cadvisor: Option<Url>,
    pub collector: Option<Url>,
    pub node_exporter: Option<Url>,
    /// The Compose project whose services cAdvisor is asked about.
    pub project: Option<String>,
    /// The target shares this machine, whatever its address says.
    pub co_located: bool,
    pub components: Vec<NamedComponent>,
    pub metrics: Vec<NamedMetric>,
    /// These two come from the command line: the target's process, and where pods are.
    pub pid: Option<u32>,
    pub cluster: Cluster,
}

impl Observing {
    pub fn target_pods(&self) -> Vec<Pods> {
        let targets = self.components.iter().filter(|component| component.role == Role::Target);
        targets
            .filter_map(|target| if let Place::Pods(pods) = &target.place { Some(pods.clone()) } else { None })
            .collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct NamedComponent {
    pub name: String,
    pub role: Role,
    pub place: Place,
    pub limits: Limits,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Place {
    Process(u32),
    Cgroup(PathBuf),
    Container(String),
    Pods(Pods),
    /// Whatever else has this name: a service that cAdvisor or the collector reports, or `target`.
    Elsewhere,
}

/// Kubernetes pods.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pods {
    pub labels: PodLabels,
    pub namespace: Option<String>,
    /// By default all of them.
    pub container: Option<String>,
}

/// Written as `app=shop,tier=web`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodLabels(pub BTreeMap<String, String>);

impl FromStr for PodLabels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let label = |term: &str| {
            let (key, value) = term.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
            (!key.is_empty() && is_plain(key) && is_plain(value)).then(|| (key.to_owned(), value.to_owned()))
        };
        let labels = text.split(',').map(label).collect::<Option<_>>();
        labels.map(Self).ok_or_else(|| format!("`{text}` is not a list of labels, such as app=shop,tier=web"))
    }
}

impl fmt::Display for PodLabels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct NamedMetric {
    pub name: String,
    pub url: Url,
    pub series: String,
    pub kind: MetricKind,
    pub combine: Combine,
}

/// Where resource readings come from. A URL that is empty is left out.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ObserveSpec {
    /// cAdvisor's /metrics, for the services of the stack and those in `components`.
    cadvisor: Option<Text>,
    /// The /docker-metrics of `loadline serve collector`, for services that cAdvisor cannot see.
    collector: Option<Text>,
    /// The /metrics of a node exporter on the target's machine.
    node_exporter: Option<Text>,
    /// The Compose project of the services. By default the stack's.
    project: Option<Text>,
    /// `true` if the target is on this machine under an address that is not, as from one container to another.
    co_located: Option<Text>,
    components: Map<At<ComponentSpec>>,
    /// Prometheus metrics, by the names that `rules.metrics` bounds.
    metrics: Map<MetricSpec>,
}

/// Give at most one of `pid`, `cgroup`, `container` and `pods`. With none, the name is a Compose service or `target`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct ComponentSpec {
    /// A process, with its descendants.
    pid: Option<Text>,
    /// A cgroup's name or directory.
    cgroup: Option<Text>,
    /// A Docker container's name or id. Beside `pods`, the one container of each pod to observe.
    container: Option<Text>,
    /// Kubernetes pods by their labels, such as `app=shop,tier=web`.
    pods: Option<Text>,
    /// The namespace of `pods`. By default that of --namespace, or of the context.
    namespace: Option<Text>,
    role: RoleSpec,
    /// A CPU limit in cores to judge it against.
    cpus: Option<Text>,
    /// A memory limit to judge it against, such as 512m.
    memory: Option<Text>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MetricSpec {
    /// The Prometheus page to scrape.
    url: Text,
    /// A metric's name, optionally with labels: `queue_depth{queue="mail"}`.
    series: Text,
    /// Use a counter's growth per second instead of its value.
    #[serde(default)]
    rate: bool,
    /// Use the greatest of several series instead of their sum.
    #[serde(default)]
    max: bool,
}

fn url(text: &str) -> Result<Url, String> {
    let Address { mut url, credentials } = Address::parse(text)?;
    // The scraper takes credentials from the URL.
    if credentials.is_some() {
        url = text.trim().parse().map_err(|_| "write the URL with its scheme")?;
    }
    Ok(url)
}

impl ObserveSpec {
    pub fn metric_names(&self) -> impl Iterator<Item = &str> {
        self.metrics.keys()
    }

    pub fn compile(&self, scope: &Scope) -> Result<Observing, YamlError> {
        let component = |(name, spec): (&At<String>, &At<ComponentSpec>)| {
            let ComponentSpec { pid, cgroup, container, pods, namespace, role, cpus, memory } = &spec.value;
            let (container, namespace) = (scope.setting(container, str::parse)?, scope.setting(namespace, str::parse)?);
            let contained = match scope.setting(pods, str::parse)? {
                Some(labels) => Some(Place::Pods(Pods { labels, namespace, container })),
                None if namespace.is_some() => return Err(name.error("a `namespace` needs `pods`")),
                None => container.map(Place::Container),
            };
            let places = [
                scope.setting(pid, str::parse)?.map(Place::Process),
                scope.setting(cgroup, str::parse)?.map(Place::Cgroup),
                contained,
            ];
            let mut places = places.into_iter().flatten();
            let place = places.next().unwrap_or(Place::Elsewhere);
            if places.next().is_some() {
                return Err(name.error("give only one of `pid`, `cgroup`, `container` and `pods`"));
            }
            Ok(NamedComponent {
                name: name.value.clone(),
                role: (*role).into(),
                place,
                limits: limits(cpus, memory, scope)?,
            })
        };
        let metric = |(name, spec): (&At<String>, &MetricSpec)| {
            Ok(NamedMetric {
                name: name.value.clone(),
                url: spec.url.span.holding(scope.constant(spec.url.text())?).parse_with(url)?,
                series: scope.constant(spec.series.text())?,
                kind: if spec.rate { MetricKind::Rate } else { MetricKind::Gauge },
                combine: if spec.max { Combine::Max } else { Combine::Sum },
            })
        };
        Ok(Observing {
            cadvisor: scope.setting(&self.cadvisor, url)?,
            collector: scope.setting(&self.collector, url)?,
            node_exporter: scope.setting(&self.node_exporter, url)?,
            project: scope.setting(&self.project, str::parse)?,
            co_located: scope.setting(&self.co_located, str::parse)?.unwrap_or_default(),
            components: self.components.iter().map(component).collect::<Result<_, _>>()?,
            metrics: self.metrics.iter().map(metric).collect::<Result<_, _>>()?,
            ..Observing::default()
        })
    }
}

/// Only a target's readings count toward capacity.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RoleSpec {
    #[default]
    Target,
    Support,
}

impl From<RoleSpec> for Role {
    fn from(role: RoleSpec) -> Self {
        match role {
            RoleSpec::Target => Self::Target,
            RoleSpec::Support => Self::Support,
        }
    }
}

pub fn limits(cpus: &Option<Text>, memory: &Option<Text>, scope: &Scope) -> Result<Limits, YamlError> {
    let cores = |text: &str| {
        text.parse()
            .ok()
            .filter(|cores| (0.01..=4096.0).contains(cores))
            .ok_or("give a number of cores, such as 0.5 or 2")
    };
    Ok(Limits { cpu_cores: scope.setting(cpus, cores)?, memory_bytes: scope.setting(memory, parse_bytes)? })
}
