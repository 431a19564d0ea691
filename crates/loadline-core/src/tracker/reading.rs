//! What every source gives: values as it found them, with no differences taken.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::resources::Role;

/// One process tree, container or host at one moment. Counters are cumulative; `None` is unknown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    /// Tells replicas apart, such as a container's id. One that goes missing has exited or been replaced.
    pub instance: String,
    /// When the values were true, by the source's own clock. An unchanged time marks a cached reading.
    pub at_seconds: f64,
    /// It has exited. Only `oom_events` is still of interest.
    pub stopped: bool,
    pub cpu_seconds: Option<f64>,
    /// The CPU time of whichever thread was busiest from each reading to the next.
    pub busiest_thread_seconds: Option<f64>,
    /// The time for which its threads have been ready to run and had no core.
    pub cpu_waiting_seconds: Option<f64>,
    pub cpu_quota_cores: Option<f64>,
    pub cpu_available_cores: Option<f64>,
    pub cpu_periods: Option<u64>,
    pub throttled_periods: Option<u64>,
    pub working_set_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub network_rx_bytes: Option<u64>,
    pub network_tx_bytes: Option<u64>,
    pub block_read_bytes: Option<u64>,
    pub block_write_bytes: Option<u64>,
    pub started_at_seconds: Option<f64>,
    pub restarts: Option<u64>,
    pub oom_events: Option<u64>,
}

/// All the replicas of one component. None at all means that the source is sure they are gone.
#[derive(Debug, Clone, PartialEq)]
pub struct ComponentReading {
    pub component: String,
    pub role: Role,
    pub instances: Vec<Reading>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricKind {
    #[default]
    Gauge,
    /// The growth of a counter per second.
    Rate,
}

/// How the series that a selector matches become one value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    #[default]
    Sum,
    Max,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    pub at_seconds: f64,
    pub value: f64,
}

/// The series behind a user's own stop rule, each under a key that is the same in every reading.
#[derive(Debug, Clone, PartialEq)]
pub struct MetricReading {
    pub name: String,
    pub kind: MetricKind,
    pub combine: Combine,
    pub series: BTreeMap<String, Point>,
}

/// Everything that one observer read in one attempt.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Readings {
    pub components: Vec<ComponentReading>,
    pub metrics: Vec<MetricReading>,
}

impl Readings {
    /// A single component with a single instance.
    pub fn of(component: &str, role: Role, reading: Reading) -> Self {
        let component = ComponentReading { component: component.to_owned(), role, instances: vec![reading] };
        Self { components: vec![component], metrics: Vec::new() }
    }
}

/// The limits that a plan states for a component, over all its replicas.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Limits {
    pub cpu_cores: Option<f64>,
    pub memory_bytes: Option<u64>,
}
