//! All the sources of a run, behind one call that never waits long.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use loadline_core::{
    resources::{Incident, Observation, Role},
    tracker::{Limits, Readings, Tracker},
};
use loadline_net::Connections;
use tokio::time::timeout;

use crate::{
    ObserveError, Source,
    local::{LocalProbes, LocalReader},
    polled::{About, Polled},
};

/// How long an observation waits for the local sources. A later answer goes into the next observation.
const LOCAL_WAIT: Duration = Duration::from_millis(45);

/// cAdvisor refreshes an idle container as rarely as once a minute, which says nothing about one under load.
const LONGEST_PERIOD: Duration = Duration::from_secs(15);

const IS_LINUX: bool = cfg!(target_os = "linux");
const UNAVAILABLE: &str = "unavailable (needs Linux)";

/// One try at reading one observer.
#[derive(Debug)]
pub(crate) struct ReadAttempt {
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
    polled: Polled,
}

impl Observers {
    /// Takes the first reading of every source. Restarts and OOM kills count from here.
    pub async fn start(sources: Vec<Source>) -> Result<Self, ObserveError> {
        Self::start_with(sources, &Connections::default()).await
    }

    /// Like [`Self::start`], reaching exporters with the plan's address guard, TLS settings and fixed addresses.
    pub async fn start_with(sources: Vec<Source>, connections: &Connections) -> Result<Self, ObserveError> {
        let started = Instant::now();
        let mut kinds = BTreeMap::new();
        let mut name = |component: &str, kind: &str| match kinds.insert(component.to_owned(), kind.to_owned()) {
            None => Ok(()),
            Some(_) => Err(ObserveError::DuplicateName { name: component.to_owned() }),
        };
        let (mut probes, mut remote) = (LocalProbes::default(), Vec::new());
        let mut metrics = BTreeSet::new();
        for source in sources {
            match source {
                Source::Process { role: Role::Target, .. } if !IS_LINUX => return Err(ObserveError::NotLinux),
                Source::Process { component, .. } if !IS_LINUX => name(&component, UNAVAILABLE)?,
                Source::Host if !IS_LINUX => name("host", UNAVAILABLE)?,
                Source::Process { component, role, pid } => {
                    name(&component, probes.add_process(&component, role, pid)?)?
                }
                Source::Cgroup { component, role, path } => {
                    name(&component, probes.add_cgroup(&component, role, &path)?)?
                }
                Source::Host => name("host", probes.add_host())?,
                Source::Metric { name, .. } if !metrics.insert(name.clone()) => {
                    return Err(ObserveError::DuplicateName { name });
                }
                other => remote.push(other),
            }
        }
        let polled = Polled::spawn(remote, connections).await?;
        for about in &polled.observers {
            about.components.iter().try_for_each(|component| name(component, about.kind))?;
        }
        let mut observers =
            Self { started, tracker: Tracker::default(), kinds, local: LocalReader::spawn(probes)?, polled };
        observers.take_first_readings().await?;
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
        self.tracker.check_freshness(self.started.elapsed(), None);
        self.tracker.take()
    }

    /// For the end of a run, which may come before a silent observer has been given up on.
    pub async fn finish(&mut self) -> Vec<Incident> {
        self.collect();
        let limit = (3 * self.slowest_period()).max(Duration::from_secs(5));
        let mut incidents = self.observe().await.incidents;
        self.tracker.check_freshness(self.started.elapsed(), Some(limit));
        incidents.extend(self.tracker.take().incidents);
        incidents
    }

    /// Like [`Self::observe`], for the start of a stage: no later rate reaches back to the load before it.
    pub async fn begin_stage(&mut self) -> Vec<Incident> {
        self.collect();
        self.tracker.restart_spans();
        self.observe().await.incidents
    }

    /// Whether an incident befell this component, or an observer that reads only it.
    pub fn concerns(&self, incident: &Incident, component: &str) -> bool {
        let is_its_observer = |about: &About| about.name == incident.subject && about.components == [component];
        incident.subject == component || self.polled.observers.iter().any(is_its_observer)
    }

    /// How long the slowest source takes from one fresh sample to the next, as last measured.
    pub fn slowest_period(&self) -> Duration {
        let period = |about: &About| {
            let measured = about.components.iter().filter_map(|component| self.tracker.period(component)).max();
            measured.unwrap_or(about.refresh).min(LONGEST_PERIOD).max(about.period)
        };
        self.polled.observers.iter().map(period).max().unwrap_or_default()
    }

    /// The kind of observer behind each component.
    pub fn describe(&self) -> BTreeMap<String, String> {
        self.kinds.clone()
    }

    /// The machines that remote sources say a target runs on, as [`this_host`](crate::this_host) would name them.
    pub fn target_machines(&self) -> impl Iterator<Item = String> {
        self.polled.observers.iter().flat_map(|about| about.machines.clone())
    }

    /// Names the observers that are silent now, and why.
    pub fn health(&self) -> Option<String> {
        self.tracker.health()
    }

    async fn take_first_readings(&mut self) -> Result<(), ObserveError> {
        let mut unheard: BTreeSet<_> = self.polled.observers.iter().map(|about| about.name.clone()).collect();
        let mut attempts = Vec::new();
        while !unheard.is_empty()
            && let Some(attempt) = self.polled.attempts.recv().await
        {
            unheard.remove(&attempt.observer);
            attempts.push(attempt);
        }
        for attempt in attempts.into_iter().chain(self.local.read().await) {
            if let Err(cause) = attempt.result {
                return Err(ObserveError::Failed { observer: attempt.observer, cause });
            }
            self.record(attempt);
        }
        self.tracker.take();
        Ok(())
    }

    /// Takes in what has arrived unasked.
    fn collect(&mut self) {
        for attempt in self.local.late_answer() {
            self.record(attempt);
        }
        while let Ok(attempt) = self.polled.attempts.try_recv() {
            self.record(attempt);
        }
    }

    fn record(&mut self, attempt: ReadAttempt) {
        self.tracker.record(&attempt.observer, attempt.at.duration_since(self.started), attempt.result);
    }
}
