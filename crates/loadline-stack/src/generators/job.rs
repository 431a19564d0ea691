//! The life of the generators' Job: made, watched until every pod runs, and deleted.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use loadline_core::units::show_duration;
use loadline_observe::{Kubectl, KubectlError, Pod, spec::Pods};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    JobSpec, Launcher, Placement, diagnose,
    manifest::{CONTAINER, RUN_LABEL},
};

const POLL: Duration = Duration::from_millis(500);
/// The Job's deadline is this long after the run's longest.
const MARGIN: Duration = Duration::from_secs(3600);
const NO_IMAGE: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
const NO_CONTAINER: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Kubectl(#[from] KubectlError),
    #[error("--job-patch cannot be applied ({0}); give a YAML file with the keys of a Job that should change")]
    Patch(String),
    #[error(
        "the generators' image cannot be pulled ({0}); check --image, and add any imagePullSecrets with --job-patch"
    )]
    Image(String),
    #[error("the generator `{pod}` could not start: {why}")]
    Failed { pod: String, why: String },
    #[error(
        "{missing} of {count} generators could not be scheduled in {} ({why}); lower --generators, --generator-cpus or \
         --generator-memory, or raise --generator-wait if the cluster adds nodes", show_duration(*waited)
    )]
    Unscheduled { missing: usize, count: u32, waited: Duration, why: String },
    #[error("the cluster refuses the generators' pods ({0}); change what it objects to with --job-patch")]
    Refused(String),
    #[error("{missing} of {count} generators were still starting after {}; raise --generator-wait", show_duration(*waited))]
    Slow { missing: usize, count: u32, waited: Duration },
}

/// Dropping it deletes the Job and its pods.
#[derive(Debug)]
pub struct KubernetesJob {
    kubectl: Kubectl,
    name: String,
}

impl KubernetesJob {
    pub(super) async fn create(spec: &JobSpec, placement: &Placement, targets: &[Pods]) -> Result<Self, JobError> {
        let (kubectl, manifest) = (Kubectl::open(&spec.cluster).await?, spec.manifest(placement, targets).await?);
        // Made first, so that a Job is deleted even if the wait for its creation is interrupted.
        let mut job = Self { kubectl, name: manifest["metadata"]["name"].as_str().unwrap_or_default().to_owned() };
        if let Err(error) = job.kubectl.run(["create", "--filename=-"], manifest.to_string().as_bytes()).await {
            // Whatever has this name is not ours to delete.
            job.name.clear();
            return Err(error.into());
        }
        Ok(job)
    }

    pub(super) async fn launchers(&self, placement: &Placement, longest: Duration) -> Result<Vec<Launcher>, JobError> {
        let mut pods = self.running(placement).await?;
        let deadline = json!({"spec": {"activeDeadlineSeconds": (3 * placement.wait + longest + MARGIN).as_secs()}});
        self.kubectl.run(["patch", "job", &self.name, "--type=merge", &format!("--patch={deadline}")], b"").await?;
        pods.sort_by_key(|pod| (pod.metadata.name.len(), pod.metadata.name.clone()));
        let launcher = |Pod { metadata, spec, .. }| Launcher {
            name: format!("{}@{}", metadata.name, spec.node_name),
            command: self.kubectl.command(["attach", &metadata.name, "--stdin", "--quiet", "--container", CONTAINER]),
            node: Some(spec.node_name),
        };
        Ok(pods.into_iter().map(launcher).collect())
    }

    async fn running(&self, &Placement { count, wait, .. }: &Placement) -> Result<Vec<Pod>, JobError> {
        let began = Instant::now();
        loop {
            let pods: Vec<Pod> = self.kubectl.list("pods", &format!("--selector={RUN_LABEL}={}", self.name)).await?;
            pods.iter().find_map(doomed).map_or(Ok(()), Err)?;
            let running = pods.iter().filter_map(|pod| pod.container(CONTAINER)?.state.running.as_ref()).count();
            let missing = (count as usize).saturating_sub(running);
            if missing == 0 {
                return Ok(pods);
            }
            if pods.len() < count as usize
                && let Some(why) = self.refusal().await
            {
                return Err(JobError::Refused(why));
            }
            if began.elapsed() >= wait {
                let mut conditions = pods.iter().flat_map(|pod| &pod.status.conditions);
                return Err(match conditions.find(|condition| condition.reason == "Unschedulable") {
                    Some(condition) => {
                        JobError::Unscheduled { missing, count, waited: wait, why: condition.message.clone() }
                    }
                    None => JobError::Slow { missing, count, waited: wait },
                });
            }
            sleep(POLL).await;
        }
    }

    /// A quota or an admission policy keeps pods from being made, and only an event says so.
    async fn refusal(&self) -> Option<String> {
        let selector = format!("--field-selector=involvedObject.name={},reason=FailedCreate", self.name);
        let events: Vec<Value> = self.kubectl.list("events", &selector).await.ok()?;
        // A new namespace has its service account a moment later.
        let mut messages = events.iter().filter_map(|event| event["message"].as_str());
        messages
            .find(|message| message.contains("forbidden") && !message.contains("serviceaccount \"default\" not found"))
            .map(Into::into)
    }

    /// The nodes that serve `addresses`, as far as the Job's namespace shows it: by a pod's address or a Service's.
    pub async fn nodes_behind(&self, addresses: &[IpAddr]) -> BTreeSet<String> {
        let is_target = |text: &str| text.parse().is_ok_and(|address| addresses.contains(&address));
        let (pods, services) = tokio::join!(
            self.kubectl.list::<Pod>("pods", "--field-selector=status.phase=Running"),
            self.kubectl.list::<Value>("services", "--selector="),
        );
        let services =
            services.into_iter().flatten().filter(|it| it["spec"]["clusterIP"].as_str().is_some_and(is_target));
        let selectors: Vec<BTreeMap<String, String>> =
            services.filter_map(|service| serde_json::from_value(service["spec"]["selector"].clone()).ok()).collect();
        let serves = |pod: &Pod| {
            let has = |(key, value)| pod.metadata.labels.get(key) == Some(value);
            is_target(&pod.status.pod_ip) || selectors.iter().any(|labels| labels.iter().all(has))
        };
        pods.into_iter().flatten().filter(serves).map(|pod| pod.spec.node_name).collect()
    }
}

/// Why a pod will never run, if that is already plain.
fn doomed(pod: &Pod) -> Option<JobError> {
    let failed = |reason: &str, message: &str| {
        let why = diagnose(message).map_or_else(|| format!("{reason}: {}", message.trim()), Into::into);
        Some(JobError::Failed { pod: pod.metadata.name.clone(), why })
    };
    let state = pod.container(CONTAINER).map(|container| container.state.clone()).unwrap_or_default();
    match (state.waiting, state.terminated) {
        (Some(why), _) if NO_IMAGE.contains(&why.reason.as_str()) => Some(JobError::Image(why.message)),
        (Some(why), _) if NO_CONTAINER.contains(&why.reason.as_str()) => failed(&why.reason, &why.message),
        (_, Some(why)) => failed(&why.reason, &why.message),
        _ if pod.status.phase == "Failed" => failed(&pod.status.why.reason, &pod.status.why.message),
        _ => None,
    }
}

impl Drop for KubernetesJob {
    /// If this fails, the generators end with their input, and the TTL does the rest.
    fn drop(&mut self) {
        if self.name.is_empty() {
            return;
        }
        // A drop cannot await, and the caller's runtime cannot be entered twice.
        thread::scope(|scope| {
            scope.spawn(|| {
                let deletion =
                    self.kubectl.run(["delete", "job", &self.name, "--wait=false", "--ignore-not-found"], b"");
                loadline_net::local_runtime().map(|runtime| drop(runtime.block_on(deletion)))
            });
        });
    }
}
