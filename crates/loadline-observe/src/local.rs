//! Sources on this machine, read on request. They have a thread of their own because a read of /proc can block.

use std::{io, path::Path, sync::mpsc, thread, time::Instant};

use loadline_core::{
    resources::Role,
    tracker::{Reading, Readings},
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::{
    ObserveError,
    cgroup::CgroupProbe,
    host::HostProbe,
    observers::ReadAttempt,
    process::{ProcessProbe, ProcessTable},
};

#[derive(Debug)]
enum Probe {
    Process(Box<ProcessProbe>),
    Cgroup(Box<CgroupProbe>),
    Host(HostProbe),
}

#[derive(Debug, Default)]
pub(crate) struct LocalProbes {
    probes: Vec<(String, Role, Probe)>,
    /// The processes that have a source of their own, and so belong to no other's tree.
    roots: Vec<u32>,
    table: ProcessTable,
}

/// Each `add_` method returns the kind of observer, in words.
impl LocalProbes {
    pub fn add_process(&mut self, component: &str, role: Role, pid: u32) -> Result<&'static str, ObserveError> {
        let probe = ProcessProbe::new(pid)?;
        let kind = probe.kind();
        self.roots.push(pid);
        self.probes.push((component.to_owned(), role, Probe::Process(Box::new(probe))));
        Ok(kind)
    }

    pub fn add_cgroup(&mut self, component: &str, role: Role, path: &Path) -> Result<&'static str, ObserveError> {
        self.probes.push((component.to_owned(), role, Probe::Cgroup(Box::new(CgroupProbe::new(path)?))));
        Ok("cgroup")
    }

    pub fn add_host(&mut self) -> &'static str {
        self.probes.push(("host".to_owned(), Role::Host, Probe::Host(HostProbe::default())));
        "host"
    }

    fn read(&mut self, epoch: Instant) -> Vec<ReadAttempt> {
        let counted = if self.roots.is_empty() { Ok(()) } else { self.table.refresh() };
        let attempt = |(component, role, probe): &mut (String, Role, Probe)| {
            let at = Instant::now();
            let reading = match (probe, &counted) {
                (Probe::Process(probe), Ok(())) => probe.read(&self.table, &self.roots),
                (Probe::Process(_), Err(error)) => Err(format!("cannot list /proc: {error}")),
                (Probe::Cgroup(probe), _) => probe.read(),
                (Probe::Host(probe), _) => probe.read(),
            };
            let at_seconds = (at - epoch).as_secs_f64();
            let result = reading.map(|reading| Readings::of(component, *role, Reading { at_seconds, ..reading }));
            ReadAttempt { observer: component.clone(), at, result }
        };
        self.probes.iter_mut().map(attempt).collect()
    }
}

/// The handle on the thread, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct LocalReader {
    observers: Vec<String>,
    requests: mpsc::Sender<()>,
    answers: UnboundedReceiver<Vec<ReadAttempt>>,
    awaiting: bool,
}

impl LocalReader {
    pub fn spawn(mut probes: LocalProbes) -> io::Result<Self> {
        let observers = probes.probes.iter().map(|(component, ..)| component.clone()).collect();
        let (requests, requested) = mpsc::channel();
        let (answer, answers) = unbounded_channel();
        let epoch = Instant::now();
        thread::Builder::new()
            .name("observe-local".to_owned())
            .spawn(move || while requested.recv().is_ok() && answer.send(probes.read(epoch)).is_ok() {})?;
        Ok(Self { observers, requests, answers, awaiting: false })
    }

    /// Reads every source. If the caller gives up waiting, the answer is kept for [`Self::late_answer`].
    pub async fn read(&mut self) -> Vec<ReadAttempt> {
        self.awaiting = self.awaiting || self.requests.send(()).is_ok();
        let answer = self.answers.recv().await;
        self.awaiting = false;
        answer.unwrap_or_else(|| self.overdue())
    }

    pub fn late_answer(&mut self) -> Vec<ReadAttempt> {
        self.answers.try_recv().inspect(|_| self.awaiting = false).unwrap_or_default()
    }

    /// A failed attempt for each source.
    pub fn overdue(&self) -> Vec<ReadAttempt> {
        let failed = |observer: &String| ReadAttempt {
            observer: observer.clone(),
            at: Instant::now(),
            result: Err("reading /proc and /sys does not finish".to_owned()),
        };
        self.observers.iter().map(failed).collect()
    }
}
