//! Runs `kubectl`, which knows the user's contexts and login plugins.

mod pod;

use std::{
    env,
    ffi::OsStr,
    process::{Command, Stdio},
    time::Duration,
};

pub use pod::Pod;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, time::timeout};

/// How long the cluster has to answer one request.
const PATIENCE: Duration = Duration::from_secs(20);

/// What the user chose. The rest comes from their kubeconfig.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cluster {
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum KubectlError {
    #[error("cannot run kubectl ({0}); install it, and put it on PATH")]
    Missing(std::io::Error),
    #[error("cannot use the Kubernetes context ({0}); choose one of `kubectl config get-contexts` with --context")]
    Context(String),
    #[error("`kubectl {verb}` failed{place}: {cause}")]
    Failed { verb: String, place: String, cause: String },
}

#[derive(Debug, Clone)]
pub struct Kubectl(Cluster);

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

impl Kubectl {
    /// Settles on a context, so that switching to another during a run changes nothing.
    pub async fn open(cluster: &Cluster) -> Result<Self, KubectlError> {
        let asked = Self(cluster.clone());
        match asked.json::<Value>(["config", "view", "--minify"], b"").await {
            Ok(config) => Ok(Self(Cluster { context: config["current-context"].as_str().map(Into::into), ..asked.0 })),
            // In a pod, kubectl uses the service account.
            Err(KubectlError::Failed { .. })
                if cluster.context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() =>
            {
                Ok(asked)
            }
            Err(KubectlError::Failed { cause, .. }) => Err(KubectlError::Context(cause)),
            Err(error) => Err(error),
        }
    }

    /// For commands that need no cluster.
    pub fn offline() -> Self {
        Self(Cluster::default())
    }

    pub fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new("kubectl");
        command.args(words);
        command.args(self.0.context.iter().map(|context| format!("--context={context}")));
        command.args(self.0.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        command
    }

    /// Its standard output. Cancelling this ends it.
    pub async fn run<'a>(
        &self,
        words: impl IntoIterator<Item = &'a str>,
        input: &[u8],
    ) -> Result<Vec<u8>, KubectlError> {
        let words: Vec<_> = words.into_iter().collect();
        let mut command = tokio::process::Command::from(self.command(&words));
        // In a group of its own, so that Ctrl-C is not taken for a failure of the cluster.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
        let mut child = command.spawn().map_err(KubectlError::Missing)?;
        let exchange = async {
            if let Some(mut stdin) = child.stdin.take() {
                // If it has ended already, it says why below.
                let _ = stdin.write_all(input).await;
            }
            child.wait_with_output().await
        };
        let cause = match timeout(PATIENCE, exchange).await {
            Ok(Ok(output)) if output.status.success() => return Ok(output.stdout),
            // Earlier lines are its retries.
            Ok(Ok(output)) => {
                String::from_utf8_lossy(&output.stderr).trim().lines().last().unwrap_or_default().to_owned()
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("the cluster did not answer in {} s", PATIENCE.as_secs()),
        };
        Err(self.failed(words[0], cause))
    }

    pub async fn json<'a, T: DeserializeOwned>(
        &self,
        words: impl IntoIterator<Item = &'a str>,
        input: &[u8],
    ) -> Result<T, KubectlError> {
        let words: Vec<_> = words.into_iter().chain(["--output=json"]).collect();
        let output = self.run(words.iter().copied(), input).await?;
        serde_json::from_slice(&output).map_err(|error| self.failed(words[0], error.to_string()))
    }

    /// The objects of a kind that a `--selector` or `--field-selector` flag picks.
    pub async fn list<T: DeserializeOwned>(&self, kind: &str, flag: &str) -> Result<Vec<T>, KubectlError> {
        Ok(self.json::<List<T>>(["get", kind, flag], b"").await?.items)
    }

    fn failed(&self, verb: &str, cause: String) -> KubectlError {
        let place = self.0.context.iter().map(|context| format!(" in the context `{context}`")).collect();
        KubectlError::Failed { verb: verb.to_owned(), place, cause }
    }
}
