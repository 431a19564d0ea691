//! The parts of a pod that Loadline reads.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: PodStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// Empty until it is scheduled.
    pub node_name: String,
    pub containers: Vec<Named>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    #[serde(flatten)]
    pub why: Why,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub conditions: Vec<Why>,
    pub init_container_statuses: Vec<Container>,
    pub container_statuses: Vec<Container>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    /// Such as `containerd://4f2a…`.
    #[serde(rename = "containerID")]
    pub id: String,
    pub restart_count: u64,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

/// At most one is present.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Why>,
    pub running: Option<Why>,
    pub terminated: Option<Why>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Why {
    pub reason: String,
    pub message: String,
    /// Of a container that has ended.
    #[serde(rename = "containerID")]
    pub container_id: String,
}

impl Pod {
    /// Sidecars that start before the others are among the init containers.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers().find(|container| container.name == name)
    }

    /// The container that `kubectl logs` would pick.
    pub fn main_container(&self) -> Option<&str> {
        let chosen = self.metadata.annotations.get("kubectl.kubernetes.io/default-container");
        chosen.or(self.spec.containers.first().map(|first| &first.name)).map(String::as_str)
    }
}
