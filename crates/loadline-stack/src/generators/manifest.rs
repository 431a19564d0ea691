//! The Indexed Job that holds the generators. It says where they run, and nothing of what they will do.

use std::{path::PathBuf, time::Duration};

use loadline_observe::{Cluster, Kubectl, KubectlError, spec::Pods};
use serde_json::{Value, json};

use super::{JobError, Placement};

pub(super) const CONTAINER: &str = "generator";
pub(super) const RUN_LABEL: &str = "app.kubernetes.io/instance";
/// The cluster deletes the Job this long after it has ended, if the controller has not.
const TTL: Duration = Duration::from_secs(30);
/// Pods that never start end the Job this long after the controller would have given them up.
const LATE_START: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq)]
pub struct JobSpec {
    pub cluster: Cluster,
    pub image: String,
    /// Requests, for each generator. A CPU limit would throttle it into lateness.
    pub cpus: f64,
    pub memory_bytes: u64,
    /// A strategic merge patch of the user's.
    pub patch: Option<PathBuf>,
}

impl JobSpec {
    pub async fn manifest(&self, placement: &Placement, targets: &[Pods]) -> Result<Value, JobError> {
        let name: String = "loadline-".chars().chain((0..8).map(|_| fastrand::digit(36))).collect();
        let manifest = self.plain(&name, placement, targets);
        let Some(patch) = &self.patch else { return Ok(manifest) };
        let words = ["patch", "--local", "--filename=-", &format!("--patch-file={}", patch.display())];
        Kubectl::offline().json(words, manifest.to_string().as_bytes()).await.map_err(|error| match error {
            KubectlError::Failed { cause, .. } => JobError::Patch(cause),
            error => error.into(),
        })
    }

    fn plain(&self, name: &str, placement: &Placement, targets: &[Pods]) -> Value {
        let labels = json!({"app.kubernetes.io/name": "loadline-generator", RUN_LABEL: name});
        let apart = |pods: &Pods| {
            let mut term =
                json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": pods.labels.0}});
            pods.namespace.iter().for_each(|namespace| term["namespaces"] = json!([namespace]));
            json!({"weight": 100, "podAffinityTerm": term})
        };
        let mut pod = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [{
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": {RUN_LABEL: name}},
            }],
            "containers": [{
                "name": CONTAINER,
                "image": self.image,
                "command": ["loadline"],
                "args": placement.arguments(),
                // Its input closes for good when the controller's attachment ends.
                "stdin": true,
                "stdinOnce": true,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "resources": {"requests": {"cpu": format!("{}m", (self.cpus * 1e3).ceil()), "memory": self.memory_bytes.to_string()}},
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            }],
        });
        if !targets.is_empty() {
            let terms: Value = targets.iter().map(apart).collect();
            pod["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}});
        }
        let mut metadata = json!({"name": name, "labels": labels});
        self.cluster.namespace.iter().for_each(|namespace| metadata["namespace"] = json!(namespace));
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {
                "completionMode": "Indexed",
                "completions": placement.count,
                "parallelism": placement.count,
                "backoffLimit": 0,
                // Extended once every pod runs.
                "activeDeadlineSeconds": (placement.wait + LATE_START).as_secs(),
                "ttlSecondsAfterFinished": TTL.as_secs(),
                "template": {
                    "metadata": {"labels": labels, "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
                    "spec": pod,
                },
            },
        })
    }
}
