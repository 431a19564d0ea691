//! Reads what the target, the generator and the host use, without ever holding up the load.
//!
//! Every source gives raw [`Reading`](loadline_core::tracker::Reading)s, and the core's tracker judges them.

mod cgroup;
mod database;
mod docker;
mod host;
mod keyed;
mod kubectl;
mod listener;
mod local;
mod observers;
mod polled;
mod process;
mod prometheus;
mod source;
pub mod spec;

pub use database::{Database, DatabaseError, Queries};
pub use docker::{Containers, Engine};
pub use host::{Machine, machine, own_cpu_time, this_host};
pub use kubectl::{Cluster, Kubectl, KubectlError, Pod};
pub use listener::{ListeningProcess, find_listener};
pub use loadline_core::tracker::{Combine, Limits, MetricKind, Reading};
pub use observers::Observers;
pub use prometheus::{collector::collector_page, metric::Selector, series_values};
pub use source::{ObserveError, Service, Source};
