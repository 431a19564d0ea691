//! A stack as a Compose file. It is JSON, which is YAML too, so no text of the user's can change its shape.

use serde_json::{Map, Value, json};

use crate::{DATA_DIRECTORY, ServicePlan, StackPlan};

/// On every container, network and volume that we create, with the project as its value.
pub const LABEL: &str = "dev.loadline.project";
/// Docker publishes no port of an internal network, so an isolated stack is reached through this service.
pub const RELAY: &str = "loadline-ports";
const DATA_VOLUME: &str = "loadline-data";

pub fn compose_file(plan: &StackPlan) -> String {
    let labels = json!({LABEL: plan.project});
    let image = plan.image.as_deref().unwrap_or("loadline");
    let mut services: Map<_, _> =
        plan.services.iter().map(|it| (it.name.clone(), service(it, image, plan.isolated))).collect();
    let mut networks =
        json!({"default": {"name": format!("{}-network", plan.project), "internal": plan.isolated, "labels": labels}});
    if plan.isolated {
        services.insert(RELAY.to_owned(), relay(plan, image));
        networks["published"] = json!({"labels": labels});
    }
    let mut volumes = Map::new();
    for service in services.values_mut() {
        if !service["labels"].is_object() {
            service["labels"] = json!({});
        }
        service["labels"][LABEL] = json!(plan.project);
        let sources = service["volumes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|mount| Some(mount.as_str()?.split_once(':')?.0));
        volumes.extend(
            sources
                .filter(|source| !source.starts_with(['/', '.', '~']))
                .map(|name| (name.to_owned(), json!({"labels": labels}))),
        );
    }
    let file = json!({"name": plan.project, "services": services, "networks": networks, "volumes": volumes});
    // Compose would read a `$` as the start of a variable.
    format!("{file:#}\n").replace('$', "$$")
}

fn service(plan: &ServicePlan, own_image: &str, isolated: bool) -> Value {
    let mut service = json!({"environment": plan.env});
    if plan.uses_own_image() {
        service["image"] = json!(own_image);
        service["command"] = json!(plan.command.get(1..));
    }
    match plan.address {
        None => service["profiles"] = json!(["job"]),
        Some(address) if !isolated => service["ports"] = json!([format!("{address}:{}", plan.port)]),
        Some(_) => {}
    }
    if let Some(cores) = plan.limits.cpu_cores {
        service["cpus"] = json!(cores);
    }
    if let Some(bytes) = plan.limits.memory_bytes {
        // With swap, a container over its limit would slow down instead of showing that it is.
        (service["mem_limit"], service["memswap_limit"]) = (json!(bytes), json!(bytes));
    }
    for (key, value) in &plan.compose {
        service[key] = value.clone();
    }
    if service.to_string().contains(DATA_DIRECTORY) {
        let mounts = service["volumes"].as_array().cloned().unwrap_or_default();
        service["volumes"] = mounts.into_iter().chain([json!(format!("{DATA_VOLUME}:{DATA_DIRECTORY}"))]).collect();
    }
    service
}

fn relay(plan: &StackPlan, image: &str) -> Value {
    let (mut command, mut ports) =
        (vec!["serve".to_owned(), "relay".to_owned(), "--listen=0.0.0.0:9999".to_owned()], Vec::new());
    let reached = plan.services.iter().filter_map(|service| Some((service, service.address?)));
    for (port, (service, address)) in (10_000..).zip(reached) {
        command.push(format!("--route={port}={}:{}", service.name, service.port));
        ports.push(format!("{address}:{port}"));
    }
    json!({"image": image, "command": command, "ports": ports, "networks": ["default", "published"]})
}
