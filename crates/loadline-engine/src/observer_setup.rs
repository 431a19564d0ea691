//! Chooses what to observe: what the plan names, the stack's services, and whatever listens on a local URL.

use std::{net::SocketAddr, time::Duration};

use loadline_core::resources::Role;
use loadline_net::Network;
use loadline_observe::{
    Cluster, Containers, Engine, ObserveError, Observers, Service, Source, find_listener, spec::Place, this_host,
};
use loadline_plan::RunSpec;
use loadline_stack::{Stack, generators::On};

/// Programs that hold a container's published port.
const PORT_FORWARDERS: [&str; 5] = ["docker", "rootless", "slirp", "pasta", "podman"];

/// Where a run's load goes.
pub struct Targets {
    /// The addresses of each origin.
    pub origins: Vec<Vec<SocketAddr>>,
    /// The processes of servers that a protocol has started.
    pub started: Vec<u32>,
}

pub struct StartedObservers {
    pub observers: Observers,
    /// Why a local target is not among them.
    pub notes: Vec<String>,
    /// The machines that a target is known to run on.
    pub machines: Vec<String>,
}

pub async fn start(
    spec: &RunSpec,
    stack: Option<&Stack>,
    Targets { origins, started }: &Targets,
) -> Result<StartedObservers, ObserveError> {
    let (pid, cluster) = (spec.observing.pid, &spec.observing.cluster);
    let mut sources = named(spec, stack, cluster)?;
    sources.extend(pid.map(|pid| Source::Process { component: "target".to_owned(), role: Role::Target, pid }));
    let local: Vec<_> = origins.iter().filter(|addresses| is_local(addresses)).collect();
    let mut notes = Vec::new();
    if sources.iter().all(|source| matches!(source, Source::Metric { .. } | Source::NodeExporter { .. })) {
        let is_alone = local.len() + started.len() == 1;
        for (number, &pid) in (1..).zip(started) {
            let component = if is_alone { "target".to_owned() } else { format!("target:stdio-{number}") };
            sources.push(Source::Process { component, role: Role::Target, pid });
        }
        let mut found = Vec::new();
        for addresses in &local {
            let name = if is_alone { "target".to_owned() } else { format!("target:{}", addresses[0].port()) };
            match behind(addresses).await {
                Ok(place) if found.contains(&place) => {}
                Ok(place) => {
                    sources.extend(source(name, Role::Target, &place, cluster));
                    found.push(place);
                }
                Err(error) => notes.push(format!("The target's CPU and memory were not observed: {error}.")),
            }
        }
    }
    let is_seen_here = |source: &Source| {
        matches!(source, Source::Process { role: Role::Target, .. } | Source::Cgroup { role: Role::Target, .. })
    };
    // Another generator's private address may be one of this machine's too, in a network of its own.
    let is_ours = |address: &SocketAddr| {
        Network::is_loopback(*address) || (spec.placement.is_none() && Network::is_own(*address))
    };
    let is_here = spec.observing.co_located
        || stack.is_some()
        || sources.iter().any(is_seen_here)
        || !started.is_empty()
        || origins.iter().flatten().any(is_ours);
    if spec.observing.node_exporter.is_none() && is_here {
        sources.push(Source::Host);
    }
    // Its children count with it, so with local generators it is still all of them.
    let is_generator = spec.placement.as_ref().is_none_or(|placement| placement.on == On::Local);
    let component = if is_generator { "generator" } else { "controller" }.to_owned();
    sources.push(Source::Process { component, role: Role::Generator, pid: std::process::id() });

    let mut observers = Observers::start_with(sources, &spec.connections).await?;
    // A container's limits are read from the container, and those of services started elsewhere are not known.
    for service in stack.iter().flat_map(|stack| &stack.plan().services) {
        observers.set_limits(&service.name, service.limits);
    }
    let known = observers.describe();
    for component in &spec.observing.components {
        if !known.contains_key(&component.name) && component.role == Role::Target {
            return Err(ObserveError::Unobserved { component: component.name.clone() });
        }
        observers.set_limits(&component.name, component.limits);
    }
    let machines = observers.target_machines().chain(is_here.then(|| this_host().machine)).collect();
    Ok(StartedObservers { observers, notes, machines })
}

/// The sources that the plan asks for.
fn named(spec: &RunSpec, stack: Option<&Stack>, cluster: &Cluster) -> Result<Vec<Source>, ObserveError> {
    let observing = &spec.observing;
    let mut sources: Vec<_> =
        observing.components.iter().filter_map(|it| source(it.name.clone(), it.role, &it.place, cluster)).collect();
    if let Some(stack) = stack {
        sources.extend(stack.sources());
    } else {
        let declared = spec.stack.iter().flat_map(|stack| &stack.services).map(|it| (&it.name, it.role));
        let elsewhere =
            observing.components.iter().filter(|it| it.place == Place::Elsewhere).map(|it| (&it.name, it.role));
        let mut services: Vec<_> =
            elsewhere.chain(declared).map(|(name, role)| Service { name: name.clone(), role }).collect();
        services.sort_by(|a, b| a.name.cmp(&b.name));
        services.dedup_by(|a, b| a.name == b.name);
        let project = observing.project.clone().or(spec.stack.as_ref().map(|stack| stack.project.clone()));
        sources.extend(match (observing.cadvisor.clone(), observing.collector.clone()) {
            (Some(url), collector) => {
                Some(Source::Cadvisor { url, project: project.unwrap_or_default(), services, collector })
            }
            (None, collector) => collector.map(|url| Source::Collector { url, services }),
        });
    }
    sources
        .extend(observing.node_exporter.clone().map(|url| Source::NodeExporter { component: "host".to_owned(), url }));
    for metric in observing.metrics.iter().cloned() {
        let selector =
            metric.series.parse().map_err(|cause| ObserveError::Series { name: metric.name.clone(), cause })?;
        sources.push(Source::Metric {
            name: metric.name,
            url: metric.url,
            selector,
            kind: metric.kind,
            combine: metric.combine,
        });
    }
    Ok(sources)
}

fn source(component: String, role: Role, place: &Place, cluster: &Cluster) -> Option<Source> {
    match place.clone() {
        Place::Process(pid) => Some(Source::Process { component, role, pid }),
        Place::Cgroup(path) => Some(Source::Cgroup { component, role, path }),
        Place::Container(name) => Some(Source::Docker { component, role, containers: Containers::One(name) }),
        Place::Pods(pods) => Some(Source::Kubernetes { component, role, pods, cluster: cluster.clone() }),
        Place::Elsewhere => None,
    }
}

/// The process that listens on a local address, or the container that publishes it.
async fn behind(addresses: &[SocketAddr]) -> Result<Place, ObserveError> {
    let mut listener = find_listener(addresses[0]);
    for &address in &addresses[1..] {
        listener = listener.or_else(|first| find_listener(address).map_err(|_| first));
    }
    let forwarder = listener.as_ref().ok().filter(|it| PORT_FORWARDERS.iter().any(|name| it.name.contains(name)));
    if forwarder.is_some() || listener.is_err() {
        let publisher = async { Engine::connect().await.ok()?.publisher(addresses[0]).await.ok()? };
        if let Ok(Some(id)) = tokio::time::timeout(Duration::from_secs(2), publisher).await {
            return Ok(Place::Container(id));
        }
    }
    match forwarder {
        Some(forwarder) => Err(ObserveError::ActivatedListener { address: addresses[0], name: forwarder.name.clone() }),
        None => listener.map(|listener| Place::Process(listener.pid)),
    }
}

fn is_local(addresses: &[SocketAddr]) -> bool {
    !addresses.is_empty() && addresses.iter().copied().all(Network::is_loopback)
}
