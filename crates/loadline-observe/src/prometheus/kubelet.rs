//! Kubernetes pods: their use from each kubelet's cAdvisor, and their restarts and OOM kills from their status.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use loadline_core::{
    resources::Role,
    tracker::{ComponentReading, Reading, Readings},
};

use super::{
    container::{containers, is_whole},
    page::Page,
};
use crate::{
    Cluster, Kubectl, KubectlError, ObserveError, Pod,
    polled::{About, Poller},
    spec::Pods,
};

const PERIOD: Duration = Duration::from_secs(3);
/// A kubelet's housekeeping interval is 10 s, which cAdvisor stretches at random by up to two.
const REFRESH: Duration = Duration::from_secs(15);

struct Selection {
    role: Role,
    /// Each component, and the container of every pod that makes it up.
    containers: Vec<(String, String)>,
    /// For each pod and container, the runs of it that ended in an OOM kill. A pod's status keeps only the latest.
    killed: BTreeMap<(String, String), BTreeSet<String>>,
}

pub(crate) async fn open(
    component: String,
    role: Role,
    wanted: Pods,
    cluster: Cluster,
) -> Result<Poller, ObserveError> {
    let name = format!("pods {}", wanted.labels);
    let failed = |cause| ObserveError::Failed { observer: name.clone(), cause };
    let kubectl =
        Kubectl::open(&Cluster { namespace: wanted.namespace.clone().or(cluster.namespace), ..cluster }).await?;
    let selector = format!("--selector={}", wanted.labels);
    let (pods, pages) = look(&kubectl, &selector).await?;
    let containers = choose(&component, &pods, wanted.container.as_deref()).map_err(failed)?;
    let machines = pages.iter().flat_map(|page| page.series(&["machine_cpu_cores"]));
    let about = About {
        name,
        kind: "kubernetes",
        components: containers.iter().map(|(component, _)| component.clone()).collect(),
        period: PERIOD,
        refresh: REFRESH,
        machines: machines.filter(|_| role == Role::Target).map(|series| series.label("boot_id").to_owned()).collect(),
    };
    let mut selection = Selection { role, containers, killed: BTreeMap::new() };
    let poll = async move || {
        let (pods, pages) = look(&kubectl, &selector).await.map_err(|error| error.to_string())?;
        selection.read(&pods, &pages)
    };
    Ok(Poller::new(about, poll))
}

/// The pods, and the page of each of their nodes.
async fn look(kubectl: &Kubectl, selector: &str) -> Result<(Vec<Pod>, Vec<Page>), KubectlError> {
    let pods: Vec<Pod> = kubectl.list("pods", selector).await?;
    let running = pods.iter().filter(|pod| pod.status.phase == "Running");
    let page = async |node| {
        let path = format!("--raw=/api/v1/nodes/{node}/proxy/metrics/cadvisor");
        let text = String::from_utf8_lossy(&kubectl.run(["get", &path], b"").await?).into_owned();
        Ok::<_, KubectlError>(Page { text, scraped_at: Timestamp::now() })
    };
    let pages =
        try_join_all(running.map(|pod| &pod.spec.node_name).collect::<BTreeSet<_>>().into_iter().map(page)).await?;
    Ok((pods, pages))
}

/// Each container is a component of its own, since an idle sidecar's limit would hide that the application is at its own.
fn choose(component: &str, pods: &[Pod], only: Option<&str>) -> Result<Vec<(String, String)>, String> {
    let running = pods.iter().flat_map(Pod::containers).filter(|container| container.state.running.is_some());
    let names: BTreeSet<_> = running.map(|container| container.name.as_str()).collect();
    let main = only.or(pods.iter().find_map(Pod::main_container)).filter(|_| !names.is_empty());
    let main = main.ok_or("no running pod has these labels; check them, the namespace and the context")?;
    if !names.contains(main) {
        return Err(format!(
            "no container `{main}` is running in these pods, only {}",
            Vec::from_iter(names).join(", ")
        ));
    }
    let others = names.iter().filter(|name| only.is_none() && **name != main);
    let others = others.map(|name| (format!("{component}/{name}"), (*name).to_owned()));
    Ok([(component.to_owned(), main.to_owned())].into_iter().chain(others).collect())
}

impl Selection {
    fn read(&mut self, pods: &[Pod], pages: &[Page]) -> Result<Readings, String> {
        let is_ours = |name: &str| pods.iter().any(|pod| pod.metadata.name == name);
        let on_page = |page| containers(page, |series| Some(series.label("pod")).filter(|name| is_ours(name)));
        let groups: Vec<_> = pages.iter().flat_map(on_page).flat_map(|(_, groups)| groups).collect();
        let mut readings = Readings::default();
        for (component, name) in &self.containers {
            let mut instances = Vec::new();
            for (pod, container) in pods.iter().filter_map(|pod| Some((pod, pod.container(name)?))) {
                let killed = self.killed.entry((pod.metadata.uid.clone(), name.clone())).or_default();
                let ends = [&container.state, &container.last_state].into_iter().flat_map(|state| &state.terminated);
                killed.extend(ends.filter(|end| end.reason == "OOMKilled").map(|end| end.container_id.clone()));

                // Every runtime has the container's id in the name of its cgroup.
                let id = container.id.rsplit('/').next().unwrap_or_default();
                let usage = match groups.iter().find(|group| group.instance.contains(id) && is_whole(group)) {
                    _ if container.state.running.is_none() => Reading { stopped: true, ..Reading::default() },
                    Some(usage) => usage.clone(),
                    None => {
                        return Err(format!(
                            "the kubelet has no CPU and memory for `{name}` in the pod {}",
                            pod.metadata.name
                        ));
                    }
                };
                instances.push(Reading {
                    instance: pod.metadata.uid.clone(),
                    restarts: Some(container.restart_count),
                    // cAdvisor counts the kills that a container survives.
                    oom_events: Some(killed.len() as u64 + usage.oom_events.unwrap_or(0)),
                    ..usage
                });
            }
            readings.components.push(ComponentReading { component: component.clone(), role: self.role, instances });
        }
        Ok(readings)
    }
}

#[cfg(test)]
mod tests {
    use loadline_core::{resources::IncidentKind, tracker::Tracker};
    use serde_json::{Value, json};

    use super::*;

    fn pod(api: &Value) -> Vec<Pod> {
        let pod = json!({
            "metadata": {"name": "shop-0", "uid": "u"},
            "spec": {"nodeName": "n", "containers": [{"name": "web"}]},
            "status": {"phase": "Running", "containerStatuses": [api], "initContainerStatuses": [
                {"name": "mesh", "containerID": "cri-o://cc", "state": {"running": {}}},
                {"name": "migrate", "containerID": "cri-o://dd", "state": {"terminated": {"reason": "Completed"}}},
            ]},
        });
        vec![serde_json::from_value(pod).unwrap()]
    }

    fn running(id: &str, restarts: u64, last: &Value) -> Value {
        json!({"name": "web", "containerID": format!("cri-o://{id}"), "restartCount": restarts, "state": {"running": {}}, "lastState": last})
    }

    /// Beside each container there is a group for the whole pod, which must not be counted too.
    fn page(id: &str, second: u64) -> [Page; 1] {
        let group = |(group, cores): (&str, f64)| {
            let labels = format!(r#"{{id="/kubepods/podu{group}",pod="shop-0"}}"#);
            format!(
                "container_cpu_usage_seconds_total{labels} {} {second}000\ncontainer_memory_working_set_bytes{labels} 10\n\
                 container_spec_cpu_quota{labels} 50000\ncontainer_spec_cpu_period{labels} 100000\n",
                cores * second as f64
            )
        };
        [Page::of(&[("", 0.5), (&format!("/crio-{id}.scope"), 0.45), ("/crio-cc.scope", 0.05)].map(group).concat())]
    }

    fn observe(steps: &[(Value, &str)]) -> loadline_core::resources::Observation {
        let containers = choose("shop", &pod(&steps[0].0), None).unwrap();
        let (mut selection, mut tracker) =
            (Selection { role: Role::Target, containers, killed: BTreeMap::new() }, Tracker::default());
        let mut last = Default::default();
        for (second, (status, id)) in (1..).map(|step| 10 * step).zip(steps) {
            tracker.record("pods", Duration::from_secs(second), selection.read(&pod(status), &page(id, second)));
            last = tracker.take();
        }
        last
    }

    #[test]
    fn each_container_is_held_to_its_own_limit() {
        let steady = (running("aa", 0, &json!({})), "aa");
        let seen = observe(&[steady.clone(), steady]);
        let percents = seen
            .components
            .iter()
            .map(|(name, usage)| (name.as_str(), (usage.cpu_utilization.unwrap() * 100.0).round()));
        assert_eq!(percents.collect::<Vec<_>>(), [("shop", 90.0), ("shop/mesh", 10.0)]);
        assert_eq!(seen.incidents, []);
    }

    #[test]
    fn an_oom_kill_counts_if_it_is_new_whether_or_not_the_container_is_back() {
        let killed = |id: &str| json!({"terminated": {"reason": "OOMKilled", "containerID": format!("cri-o://{id}")}});
        let before = (running("aa", 1, &killed("00")), "aa");
        let down = json!({"name": "web", "containerID": "cri-o://aa", "restartCount": 1, "state": killed("aa"), "lastState": killed("00")});
        for after in [(down, "ff"), (running("bb", 2, &killed("aa")), "bb")] {
            let kinds: Vec<_> =
                observe(&[before.clone(), after]).incidents.iter().map(|incident| incident.kind).collect();
            assert_eq!(kinds, [IncidentKind::OomKill, IncidentKind::Restart]);
        }
        assert_eq!(observe(&[before.clone(), before]).incidents, []);
    }

    #[test]
    fn no_pod_and_a_wrong_container_are_named() {
        assert!(choose("shop", &[], None).unwrap_err().contains("no running pod"));
        let pods = pod(&running("aa", 0, &json!({})));
        assert!(choose("shop", &pods, Some("wbe")).unwrap_err().ends_with("only mesh, web"));
        assert_eq!(choose("shop", &pods, Some("mesh")).unwrap(), [("shop".to_owned(), "mesh".to_owned())]);
    }
}
