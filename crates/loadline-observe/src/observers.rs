//! All the sources of a run, behind one call that never waits long.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use loadline_core::{
    resources::{Incident, Observation, Role},
    tracker::{Limits, Readings, Tracker},
};
use tokio::time::timeout;

use crate::{
    ObserveError, Source,
    local::{LocalProbes, LocalReader},
};

/// How long an observation waits for the local sources. A later answer goes into the next observation.
const LOCAL_WAIT: Duration = Duration::from_millis(45);

/// One try at reading one observer.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub observer: String,
    pub at: Instant,
    pub result: Result<Readings, String>,
}

/// Dropping this stops all observing.
#[derive(Debug)]
pub struct Observers {
    started: Instant,
    tracker: Tracker,
    kinds: BTreeMap<String, String>,
    local: LocalReader,
}

impl Observers {
    /// Takes the first reading of every source. Restarts and OOM kills count from here.
    pub async fn start(sources: Vec<Source>) -> Result<Self, ObserveError> {
        let started = Instant::now();
        let mut kinds = BTreeMap::new();
        let mut name = |component: &str, kind: &str| match kinds.insert(component.to_owned(), kind.to_owned()) {
            None => Ok(()),
            Some(_) => Err(ObserveError::DuplicateComponent { component: component.to_owned() }),
        };
        let mut probes = LocalProbes::default();
        for source in sources {
            match source {
                Source::Process { role: Role::Target, .. } if !cfg!(target_os = "linux") => {
                    return Err(ObserveError::NotLinux);
                }
                Source::Process { component, .. } if !cfg!(target_os = "linux") => name(&component, UNAVAILABLE)?,
                Source::Host if !cfg!(target_os = "linux") => name("host", UNAVAILABLE)?,
                Source::Process { component, role, pid } => {
                    name(&component, probes.add_process(&component, role, pid)?)?
                }
                Source::Cgroup { component, role, path } => {
                    name(&component, probes.add_cgroup(&component, role, &path)?)?
                }
                Source::Host => name("host", probes.add_host())?,
            }
        }
        let mut local = LocalReader::spawn(probes)?;
        let first = local.read().await;
        let mut observers = Self { started, tracker: Tracker::default(), kinds, local };
        for attempt in first {
            if let Err(cause) = attempt.result {
                return Err(ObserveError::Failed { observer: attempt.observer, cause });
            }
            observers.record(attempt);
        }
        observers.tracker.take();
        Ok(observers)
    }

    /// Holds a component, whatever its source, to the limits that a plan states.
    pub fn set_limits(&mut self, component: &str, limits: Limits) {
        self.tracker.set_limits(component, limits);
    }

    /// What is new since the previous call.
    pub async fn observe(&mut self) -> Observation {
        self.collect();
        let attempts = timeout(LOCAL_WAIT, self.local.read()).await.unwrap_or_else(|_| self.local.overdue());
        for attempt in attempts {
            self.record(attempt);
        }
        self.tracker.take()
    }

    /// Like [`Self::observe`], for the start of a stage: no later rate reaches back to the load before it.
    pub async fn begin_stage(&mut self) -> Vec<Incident> {
        self.collect();
        self.tracker.restart_spans();
        self.observe().await.incidents
    }

    /// How long the slowest source takes from one fresh sample to the next.
    pub fn slowest_period(&self) -> Duration {
        Duration::ZERO
    }

    /// The kind of observer behind each component.
    pub fn describe(&self) -> BTreeMap<String, String> {
        self.kinds.clone()
    }

    /// Names the observers that are silent now, and why.
    pub fn health(&self) -> Option<String> {
        self.tracker.health()
    }

    /// Takes in what has arrived unasked.
    fn collect(&mut self) {
        for attempt in self.local.late_answer() {
            self.record(attempt);
        }
    }

    fn record(&mut self, attempt: Attempt) {
        self.tracker.record(&attempt.observer, attempt.at.duration_since(self.started), attempt.result);
    }
}

const UNAVAILABLE: &str = "unavailable (needs Linux)";
