//! Chooses what to observe: what the plan names, the stack's services, and whatever listens on a local URL.

use std::{net::SocketAddr, time::Duration};

use loadline_core::resources::Role;
use loadline_load::Network;
use loadline_observe::{Containers, Engine, ObserveError, Observers, Service, Source, find_listener};
use loadline_plan::{Plan, observing::Place};
use loadline_stack::Stack;

/// Programs that hold a container's published port.
const PORT_FORWARDERS: [&str; 5] = ["docker", "rootless", "slirp", "pasta", "podman"];

/// Starts the observers. The notes say why a local target is not among them. `started` are stdio servers.
pub async fn start(
    plan: &Plan,
    stack: Option<&Stack>,
    origins: &[Vec<SocketAddr>],
    started: &[u32],
    pid: Option<u32>,
) -> Result<(Observers, Vec<String>), ObserveError> {
    let mut sources = named(plan, stack)?;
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
                    sources.extend(source(name, Role::Target, &place));
                    found.push(place);
                }
                Err(error) => notes.push(format!("The target's CPU and memory were not observed: {error}.")),
            }
        }
    }
    let is_here = plan.observing.co_located || pid.is_some() || stack.is_some() || local.len() + started.len() > 0;
    if plan.observing.node_exporter.is_none() && is_here {
        sources.push(Source::Host);
    }
    sources.push(Source::Process { component: "generator".to_owned(), role: Role::Generator, pid: std::process::id() });

    let mut observers = Observers::start_with(sources, &plan.connections).await?;
    // A container's limits are read from the container, and those of services started elsewhere are not known.
    for service in stack.iter().flat_map(|stack| &stack.plan().services) {
        observers.set_limits(&service.name, service.limits);
    }
    let known = observers.describe();
    for component in &plan.observing.components {
        if !known.contains_key(&component.name) && component.role == Role::Target {
            return Err(ObserveError::Unobserved { component: component.name.clone() });
        }
        observers.set_limits(&component.name, component.limits);
    }
    Ok((observers, notes))
}

/// The sources that the plan asks for.
fn named(plan: &Plan, stack: Option<&Stack>) -> Result<Vec<Source>, ObserveError> {
    let observing = &plan.observing;
    let mut sources: Vec<_> =
        observing.components.iter().filter_map(|it| source(it.name.clone(), it.role, &it.place)).collect();
    if let Some(stack) = stack {
        sources.extend(stack.sources());
    } else {
        let declared = plan.stack.iter().flat_map(|stack| &stack.services).map(|it| (&it.name, it.role));
        let elsewhere =
            observing.components.iter().filter(|it| it.place == Place::Elsewhere).map(|it| (&it.name, it.role));
        let mut services: Vec<_> =
            elsewhere.chain(declared).map(|(name, role)| Service { name: name.clone(), role }).collect();
        services.sort_by(|a, b| a.name.cmp(&b.name));
        services.dedup_by(|a, b| a.name == b.name);
        let project = observing.project.clone().or(plan.stack.as_ref().map(|stack| stack.project.clone()));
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

fn source(component: String, role: Role, place: &Place) -> Option<Source> {
    match place.clone() {
        Place::Process(pid) => Some(Source::Process { component, role, pid }),
        Place::Cgroup(path) => Some(Source::Cgroup { component, role, path }),
        Place::Container(name) => Some(Source::Docker { component, role, containers: Containers::One(name) }),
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

pub fn is_local(addresses: &[SocketAddr]) -> bool {
    !addresses.is_empty() && addresses.iter().copied().all(Network::is_this_machine)
}
