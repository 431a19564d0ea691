//! What can be observed, and why it may not be.

use std::{io, net::SocketAddr, path::PathBuf};

use loadline_core::resources::Role;

#[derive(Debug, Clone)]
pub enum Source {
    /// A process and its descendants, other than Loadline and the processes of other sources.
    Process { component: String, role: Role, pid: u32 },
    /// This machine, as the component `host`.
    Host,
    /// A cgroup, by its directory (on v1, under any controller) or by its name, such as `/system.slice/api.service`.
    Cgroup { component: String, role: Role, path: PathBuf },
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
    #[error("two observers report on `{component}`; give each component its own name")]
    DuplicateComponent { component: String },
    #[error("the observer `{observer}` does not work: {cause}")]
    Failed { observer: String, cause: String },
    #[error("cannot start observing: {0}")]
    Io(#[from] io::Error),
}
