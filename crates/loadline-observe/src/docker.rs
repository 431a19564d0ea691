//! Containers, through the Docker Engine's API. It is only ever read.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use bollard::{
    Docker,
    errors::Error,
    models::{ContainerInspectResponse, ContainerStatsResponse, ContainerSummary},
    query_parameters::{EventsOptions, ListContainersOptions, StatsOptions},
};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use jiff::Timestamp;
use loadline_core::{
    resources::Role,
    tracker::{ComponentReading, Reading, Readings},
};

use crate::{
    ObserveError,
    polled::{About, Poller},
};

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Containers {
    /// By name or id.
    One(String),
    /// Every replica of a Compose service.
    Service { project: String, service: String },
}

/// Errors are the cause in words.
#[derive(Debug, Clone)]
pub struct Engine {
    docker: Docker,
    connected_at: Timestamp,
}

impl Engine {
    /// Finds the engine as the `docker` command does, and agrees on a version, since old engines are common.
    pub async fn connect() -> Result<Self, String> {
        let docker = Docker::connect_with_local_defaults().map_err(cause)?.with_timeout(TIMEOUT);
        Ok(Self { docker: docker.negotiate_version().await.map_err(cause)?, connected_at: Timestamp::now() })
    }

    /// The ids of those that exist, running or not.
    pub async fn find(&self, containers: &Containers) -> Result<Vec<String>, String> {
        match containers {
            Containers::One(name) => Ok(self.inspect(name).await?.and_then(|found| found.id).into_iter().collect()),
            Containers::Service { project, service } => {
                let labels = [("project", project.as_str()), ("service", service), ("oneoff", "False")];
                let labels = labels.map(|(key, value)| format!("com.docker.compose.{key}={value}"));
                Ok(self.list(true, "label", labels.into()).await?.into_iter().filter_map(|found| found.id).collect())
            }
        }
    }

    /// The id of the container that publishes this address.
    pub async fn publisher(&self, address: SocketAddr) -> Result<Option<String>, String> {
        let publishes = |container: &ContainerSummary| {
            container.ports.iter().flatten().any(|port| {
                let bound = port.ip.as_deref().and_then(|ip| ip.parse::<std::net::IpAddr>().ok());
                port.public_port == Some(address.port())
                    && bound.is_none_or(|ip| ip.is_unspecified() || ip == address.ip())
            })
        };
        Ok(self
            .list(false, "status", vec!["running".to_owned()])
            .await?
            .into_iter()
            .find(publishes)
            .and_then(|found| found.id))
    }

    /// `None` if the container has been removed.
    pub async fn read(&self, id: &str) -> Result<Option<Reading>, String> {
        let stats = self.docker.stats(id, Some(StatsOptions { stream: false, one_shot: true })).next().await;
        // Asked second, so that a container which ended meanwhile is known to have.
        let Some(container) = self.inspect(id).await? else { return Ok(None) };
        let mut reading = state(&container);
        if !reading.stopped {
            add_stats(&mut reading, &stats.ok_or("the engine sent no statistics")?.map_err(cause)?)?;
        }
        if reading.memory_limit_bytes.is_some() {
            reading.oom_events = reading.oom_events.max(Some(self.oom_kills(id).await?));
        }
        Ok(Some(reading))
    }

    /// Older engines set `OOMKilled` only when the main process dies, and a browser's child is killed first.
    async fn oom_kills(&self, id: &str) -> Result<u64, String> {
        let seconds = |at: Timestamp| Some(format!("{}.{:09}", at.as_second(), at.subsec_nanosecond()));
        let filters =
            [("container", id), ("event", "oom")].map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
        // An end in the engine's future would make it wait.
        let until = seconds((Timestamp::now() - Duration::from_millis(5)).max(self.connected_at));
        let options = EventsOptions { since: seconds(self.connected_at), until, filters: Some(filters.into()) };
        self.docker.events(Some(options)).try_fold(0, async |count, _| Ok(count + 1)).await.map_err(cause)
    }

    async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>, String> {
        match self.docker.inspect_container(name, None).await {
            Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
            found => found.map(Some).map_err(cause),
        }
    }

    async fn list(&self, all: bool, filter: &str, values: Vec<String>) -> Result<Vec<ContainerSummary>, String> {
        let filters = Some(HashMap::from([(filter.to_owned(), values)]));
        self.docker
            .list_containers(Some(ListContainersOptions { all, filters, ..Default::default() }))
            .await
            .map_err(cause)
    }
}

fn cause(error: Error) -> String {
    format!("the Docker engine: {error}")
}

fn seconds(time: Option<&String>) -> Option<f64> {
    Some(time?.parse::<Timestamp>().ok()?.as_duration().as_secs_f64()).filter(|seconds| *seconds > 0.0)
}

fn state(container: &ContainerInspectResponse) -> Reading {
    let (state, limits) =
        (container.state.clone().unwrap_or_default(), container.host_config.clone().unwrap_or_default());
    let set = |value: Option<i64>| value.filter(|value| *value > 0).map(|value| value as f64);
    let quota = set(limits.cpu_quota).map(|quota| quota / set(limits.cpu_period).unwrap_or(100_000.0));
    let quota = set(limits.nano_cpus).map(|nanos| nanos / 1e9).or(quota);
    let pinned = limits.cpuset_cpus.as_deref().and_then(count_cpus);
    Reading {
        instance: container.id.clone().unwrap_or_default(),
        at_seconds: Timestamp::now().as_duration().as_secs_f64(),
        stopped: state.running != Some(true) || state.restarting == Some(true),
        cpu_quota_cores: [quota, pinned].into_iter().flatten().reduce(f64::min),
        memory_limit_bytes: set(limits.memory).map(|bytes| bytes as u64),
        started_at_seconds: seconds(state.started_at.as_ref()),
        restarts: container.restart_count.map(|count| count as u64),
        oom_events: state.oom_killed.map(u64::from),
        ..Reading::default()
    }
}

/// Counts a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<f64> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<f64>().ok()? - first.parse::<f64>().ok()? + 1.0)
    };
    list.split(',').map(count).sum()
}

fn add_stats(reading: &mut Reading, stats: &ContainerStatsResponse) -> Result<(), String> {
    // A container that is just stopping or restarting answers with zeros, dated the year 1.
    reading.at_seconds = seconds(stats.read.as_ref()).ok_or("the container has no statistics")?;
    let (cpu, memory) = (stats.cpu_stats.clone().unwrap_or_default(), stats.memory_stats.clone().unwrap_or_default());
    reading.cpu_seconds = cpu.cpu_usage.and_then(|usage| usage.total_usage).map(|nanos| nanos as f64 / 1e9);
    reading.cpu_available_cores = cpu.online_cpus.map(f64::from);
    if let Some(throttling) = cpu.throttling_data {
        (reading.cpu_periods, reading.throttled_periods) = (throttling.periods, throttling.throttled_periods);
    }
    // cgroup v1 has both keys, and only the first includes child groups.
    let detail = memory.stats.unwrap_or_default();
    let inactive = detail.get("total_inactive_file").or(detail.get("inactive_file")).copied().unwrap_or(0);
    reading.working_set_bytes = memory.usage.map(|usage| usage.saturating_sub(inactive));
    if let Some(networks) = &stats.networks {
        reading.network_rx_bytes = networks.values().map(|network| network.rx_bytes).sum();
        reading.network_tx_bytes = networks.values().map(|network| network.tx_bytes).sum();
    }
    if let Some(entries) = stats.blkio_stats.as_ref().and_then(|stats| stats.io_service_bytes_recursive.as_ref()) {
        let total = |verb: &str| {
            entries
                .iter()
                .filter(|entry| entry.op.as_ref().is_some_and(|op| op.eq_ignore_ascii_case(verb)))
                .map(|entry| entry.value)
                .sum()
        };
        (reading.block_read_bytes, reading.block_write_bytes) = (total("read"), total("write"));
    }
    Ok(())
}

pub(crate) async fn open(component: String, role: Role, containers: Containers) -> Result<Poller, ObserveError> {
    let name = format!("Docker, for {component}");
    let failed = |cause| ObserveError::Failed { observer: name.clone(), cause };
    let engine = Engine::connect().await.map_err(failed)?;
    let ids = engine.find(&containers).await.map_err(failed)?;
    if ids.is_empty() {
        return Err(failed("there is no such container; check its name with `docker ps`".to_owned()));
    }
    // Each reading costs the engine some milliseconds, and no rule reads a fixture's.
    let period = Duration::from_secs(if role == Role::Target { 1 } else { 5 });
    let about = About {
        name,
        kind: "docker",
        components: vec![component.clone()],
        period,
        refresh: period,
        machines: Vec::new(),
    };
    Ok(Poller::new(about, async move || {
        let instances = try_join_all(ids.iter().map(|id| engine.read(id))).await?.into_iter().flatten().collect();
        Ok(Readings {
            components: vec![ComponentReading { component: component.clone(), role, instances }],
            metrics: Vec::new(),
        })
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn reading(limits: serde_json::Value, memory: serde_json::Value) -> Reading {
        let mut reading = state(&from_value(json!({"State": {"Running": true}, "HostConfig": limits})).unwrap());
        let stats = json!({
            "read": "2027-01-02T03:04:05.5Z",
            "cpu_stats": {"cpu_usage": {"total_usage": 2_500_000_000u64}},
            "memory_stats": {"usage": 1000, "limit": 1u64 << 40, "stats": memory},
            "blkio_stats": {"io_service_bytes_recursive": [{"op": "Read", "value": 3}, {"op": "read", "value": 4}, {"op": "Total", "value": 9}]},
        });
        add_stats(&mut reading, &from_value(stats).unwrap()).unwrap();
        reading
    }

    #[test]
    fn both_cgroup_versions_give_the_working_set() {
        let v1 = reading(json!({}), json!({"inactive_file": 1, "total_inactive_file": 300}));
        assert_eq!((v1.working_set_bytes, v1.cpu_seconds, v1.block_read_bytes), (Some(700), Some(2.5), Some(7)));
        assert_eq!(reading(json!({}), json!({"inactive_file": 400})).working_set_bytes, Some(600));
    }

    #[test]
    fn only_the_containers_own_limits_count() {
        let limits = |limits| Some(reading(limits, json!({}))).map(|it| (it.cpu_quota_cores, it.memory_limit_bytes));
        assert_eq!(limits(json!({"NanoCpus": 0, "CpuQuota": -1, "CpusetCpus": "", "Memory": 0})), Some((None, None)));
        assert_eq!(limits(json!({"NanoCpus": 500_000_000, "Memory": 64})), Some((Some(0.5), Some(64))));
        assert_eq!(limits(json!({"CpuQuota": 800_000, "CpusetCpus": "0-1,4"})), Some((Some(3.0), None)));
    }

    #[test]
    fn empty_statistics_are_not_zeros() {
        assert!(
            add_stats(&mut Reading::default(), &from_value(json!({"read": "0001-01-01T00:00:00Z"})).unwrap()).is_err()
        );
    }
}
