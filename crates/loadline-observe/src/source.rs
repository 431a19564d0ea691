//! What can be observed, and why it may not be.

use std::{io, net::SocketAddr, path::PathBuf};

use loadline_core::{
    resources::Role,
    tracker::{Combine, MetricKind},
};
use loadline_net::NetworkError;
use url::Url;

use crate::{Cluster, Containers, KubectlError, Selector, spec::Pods};

#[derive(Debug, Clone)]
pub enum Source {
    /// A process and its descendants, other than Loadline and the processes of other sources.
    Process { component: String, role: Role, pid: u32 },
    /// This machine, as the component `host`.
    Host,
    /// A cgroup, by its directory (on v1, under any controller) or by its name, such as `/system.slice/api.service`.
    Cgroup { component: String, role: Role, path: PathBuf },
    /// Containers of the Docker engine that the `docker` command would use.
    Docker { component: String, role: Role, containers: Containers },
    /// Services of a Compose project. Those that cAdvisor cannot see at the start are read from the collector.
    Cadvisor { url: Url, project: String, services: Vec<Service>, collector: Option<Url> },
    /// The URL is that of `/docker-metrics`, without a service.
    Collector { url: Url, services: Vec<Service> },
    /// Containers other than a pod's main one become the components `COMPONENT/CONTAINER`.
    Kubernetes { component: String, role: Role, pods: Pods, cluster: Cluster },
    /// Another machine, with the role of a host.
    NodeExporter { component: String, url: Url },
    /// Gives the value under `name` in [`Observation::metrics`](loadline_core::resources::Observation::metrics).
    Metric { name: String, url: Url, selector: Selector, kind: MetricKind, combine: Combine },
}

/// A Compose service, which is also the component's name. Unless it is a target, it need not be running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub role: Role,
}

#[derive(Debug, thiserror::Error)]
pub enum ObserveError {
    #[error("observing a process needs Linux; leave out --pid, or observe the target through an exporter")]
    NotLinux,
    #[error("no process {pid} is running here; give --pid the id of the server's main process, or leave it out")]
    NoSuchProcess { pid: u32 },
    #[error(
        "{address} is not a loopback address, so its process may be on another machine; if not, name it with --pid"
    )]
    NotLoopback { address: SocketAddr },
    #[error("no local process listens on {address}; if the port is forwarded, name the server's process with --pid")]
    NoListener { address: SocketAddr },
    #[error(
        "the process listening on {address} belongs to another user or is hidden from this one; name it with --pid"
    )]
    HiddenListener { address: SocketAddr },
    #[error("{name} holds {address} on behalf of a service that does not; name the service's process with --pid")]
    ActivatedListener { address: SocketAddr, name: String },
    #[error("the unrelated processes {pids:?} all listen on {address}; name the one to observe with --pid")]
    SeveralListeners { address: SocketAddr, pids: Vec<u32> },
    #[error("`{}` is not a cgroup; give its directory under /sys/fs/cgroup or its name in /proc/PID/cgroup", path.display())]
    NoSuchCgroup { path: PathBuf },
    #[error(
        "nothing observes `{component}`; give it a `pid`, `cgroup`, `container` or `pods`, or the plan a `cadvisor` or `collector`"
    )]
    Unobserved { component: String },
    #[error("the `series` of the metric `{name}`: {cause}")]
    Series { name: String, cause: String },
    #[error("two observers report on `{name}`; give each component and metric its own name")]
    DuplicateName { name: String },
    #[error("the observer `{observer}` does not work: {cause}")]
    Failed { observer: String, cause: String },
    /// Nothing was sent to any exporter.
    #[error("cannot use an observer's URL: {0}")]
    Network(#[from] NetworkError),
    #[error("cannot observe the pods: {0}")]
    Kubectl(#[from] KubectlError),
    #[error("cannot start observing: {0}")]
    Io(#[from] io::Error),
}
