//! What observers say about the target, the generator and the host. Missing is unknown, never 0.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Only a target's readings count toward its capacity. The others diagnose interference.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Target,
    Generator,
    /// Fixtures, exporters and collectors.
    Support,
    Host,
}

/// One component since its previous reading. Counters are cumulative, as their source reports them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub role: Role,
    /// The time that the rates below cover, by the source's own clock. Absent on a first reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// A limit that the plan or the component's own container sets. Only this can break the CPU rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_quota_cores: Option<f64>,
    /// Without a quota of its own: the cores that it may run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_available_cores: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_used_cores: Option<f64>,
    /// Used cores as a share of the quota, or else of the available cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_utilization: Option<f64>,
    /// The busiest thread's share of one core. A single-threaded server saturates long before its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busiest_thread: Option<f64>,
    /// How many of its threads were ready to run and had no core, on average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_waiting_cores: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_periods: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_periods: Option<u64>,
    /// Throttled periods as a share of those in the span. Absent when too few elapsed to tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_fraction: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_set_bytes: Option<u64>,
    /// A limit that the plan or the component's own container sets; for a host, its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_rx_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_tx_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_read_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_write_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_events: Option<u64>,
}

impl Usage {
    pub fn memory_utilization(&self) -> Option<f64> {
        share_of_limit(self.working_set_bytes, self.memory_limit_bytes)
    }
}

/// Something that makes a run's measurements unfit for sizing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub kind: IncidentKind,
    /// The component, or the observer or generator that failed.
    pub subject: String,
    /// The cause in words, free of URLs' paths and secrets.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// The target restarted or exited.
    Restart,
    OomKill,
    CounterReset,
    ObserverFailed,
    GeneratorLost,
}

/// What is new since the previous observation. A component with no fresh reading is absent, so a
/// cached value is never counted twice.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Observation {
    pub components: BTreeMap<String, Usage>,
    /// The values that [`crate::rules::MetricRule`]s refer to, by name.
    pub metrics: BTreeMap<String, f64>,
    pub incidents: Vec<Incident>,
}

/// One component over a whole stage.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageUsage {
    pub role: Role,
    pub samples: u32,
    /// Rates are means over the samples, weighted by the time that each covers.
    pub cpu_used_cores: Option<f64>,
    pub cpu_utilization: Option<f64>,
    pub busiest_thread: Option<f64>,
    pub cpu_waiting_cores: Option<f64>,
    pub throttled_fraction: Option<f64>,
    pub cpu_quota_cores: Option<f64>,
    pub cpu_available_cores: Option<f64>,
    pub peak_working_set_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

impl StageUsage {
    /// For a target: its share of its cores, or of one core for its busiest thread if that is more.
    pub fn target_utilization(&self) -> Option<f64> {
        self.cpu_utilization
            .into_iter()
            .chain(self.busiest_thread)
            .reduce(f64::max)
            .filter(|_| self.role == Role::Target)
    }

    pub fn memory_utilization(&self) -> Option<f64> {
        share_of_limit(self.peak_working_set_bytes, self.memory_limit_bytes)
    }
}

impl From<&Usage> for StageUsage {
    fn from(usage: &Usage) -> Self {
        Self {
            role: usage.role,
            samples: 1,
            cpu_used_cores: usage.cpu_used_cores,
            cpu_utilization: usage.cpu_utilization,
            busiest_thread: usage.busiest_thread,
            cpu_waiting_cores: usage.cpu_waiting_cores,
            throttled_fraction: usage.throttled_fraction,
            cpu_quota_cores: usage.cpu_quota_cores,
            cpu_available_cores: usage.cpu_available_cores,
            peak_working_set_bytes: usage.working_set_bytes,
            memory_limit_bytes: usage.memory_limit_bytes,
        }
    }
}

fn share_of_limit(bytes: Option<u64>, limit: Option<u64>) -> Option<f64> {
    Some(bytes? as f64 / limit.filter(|limit| *limit > 0)? as f64)
}

/// Folds one component's samples into one, in constant memory.
#[derive(Debug, Clone, Default)]
pub struct UsageSum {
    latest: Usage,
    samples: u32,
    seconds: f64,
    peak_working_set: Option<u64>,
    /// For each of [`UsageSum::rates`], its integral and the seconds for which it was known.
    integrals: [(f64, f64); 5],
}

impl UsageSum {
    fn rates(usage: &mut Usage) -> [&mut Option<f64>; 5] {
        [
            &mut usage.cpu_used_cores,
            &mut usage.cpu_utilization,
            &mut usage.busiest_thread,
            &mut usage.cpu_waiting_cores,
            &mut usage.throttled_fraction,
        ]
    }

    pub fn add(&mut self, usage: &Usage) {
        let span = usage.span_seconds.unwrap_or(0.0);
        self.latest.clone_from(usage);
        self.samples += 1;
        self.seconds += span;
        self.peak_working_set = self.peak_working_set.max(usage.working_set_bytes);
        for (rate, (integral, seconds)) in Self::rates(&mut self.latest).into_iter().zip(&mut self.integrals) {
            if let Some(rate) = *rate {
                *integral += rate * span;
                *seconds += span;
            }
        }
    }

    /// The latest counters, with mean rates and the peak working set.
    pub fn usage(&self) -> Usage {
        let span_seconds = (self.seconds > 0.0).then_some(self.seconds);
        let mut usage = Usage { span_seconds, working_set_bytes: self.peak_working_set, ..self.latest.clone() };
        for (rate, (integral, seconds)) in Self::rates(&mut usage).into_iter().zip(self.integrals) {
            *rate = (seconds > 0.0).then(|| integral / seconds);
        }
        usage
    }

    pub fn stage_usage(&self) -> StageUsage {
        StageUsage { samples: self.samples, ..StageUsage::from(&self.usage()) }
    }
}

impl std::fmt::Display for Incident {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = match self.kind {
            IncidentKind::Restart => "restarted or exited",
            IncidentKind::OomKill => "was OOM-killed",
            IncidentKind::CounterReset => "had a counter reset",
            IncidentKind::ObserverFailed => "could not be observed",
            IncidentKind::GeneratorLost => "was lost",
        };
        write!(f, "{} {what}: {}", self.subject, self.detail)
    }
}
