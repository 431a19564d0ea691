//! The process observer: a process tree, held to its own cgroup's limits or else to the cores that it may use.

mod memory;
mod table;
mod threads;
mod tree;

use std::{fs, time::Duration};

use loadline_core::tracker::Reading;
use procfs_core::{FromRead, process::Stat};
pub(crate) use table::{ProcessTable, numbered_entries};

use self::{memory::SharedPages, threads::Threads, tree::Tree};
use crate::{ObserveError, cgroup::Confinement};

#[derive(Debug)]
pub(crate) struct ProcessProbe {
    pid: u32,
    tree: Tree,
    threads: Threads,
    shared_pages: SharedPages,
    confinement: Confinement,
}

impl ProcessProbe {
    pub fn new(pid: u32) -> Result<Self, ObserveError> {
        let tree = Tree::new(pid).ok_or(ObserveError::NoSuchProcess { pid })?;
        let confinement = Confinement::of(pid);
        Ok(Self { pid, tree, threads: Threads::default(), shared_pages: SharedPages::default(), confinement })
    }

    pub fn kind(&self) -> &'static str {
        if self.confinement.is_limited() { "process and its cgroup" } else { "process" }
    }

    /// Reads the tree, leaving out Loadline, the processes in `others`, and their descendants.
    pub fn read(&mut self, table: &ProcessTable, others: &[u32]) -> Result<Reading, String> {
        if !self.tree.refresh(table, |pid| pid == std::process::id() || others.contains(&pid)) {
            return Ok(Reading { stopped: true, oom_events: self.confinement.oom_kills(), ..Reading::default() });
        }
        let mut reading = Reading {
            cpu_seconds: Some(self.tree.cpu().as_secs_f64()),
            cpu_available_cores: self.tree.available_cores(),
            ..Reading::default()
        };
        self.confinement.apply(&mut reading).map_err(|cause| format!("the cgroup of process {}: {cause}", self.pid))?;
        reading.busiest_thread_seconds = Some(self.threads.busiest_seconds(&self.tree));
        reading.cpu_waiting_seconds = Some(self.threads.waiting_seconds);
        reading.working_set_bytes.get_or_insert_with(|| self.shared_pages.working_set(&self.tree));
        Ok(reading)
    }
}

/// `None` once the process is gone.
pub(crate) fn stat(pid: u32) -> Option<Stat> {
    Stat::from_read(&*fs::read(format!("/proc/{pid}/stat")).ok()?).ok()
}

/// The CPU time of all the threads that a process has had, in nanoseconds rather than /proc's 10 ms ticks.
#[cfg(target_os = "linux")]
fn cpu_clock(pid: u32) -> Option<Duration> {
    let pid = nix::unistd::Pid::from_raw(i32::try_from(pid).ok().filter(|pid| *pid > 0)?);
    nix::time::clock_getcpuclockid(pid).and_then(|clock| clock.now()).ok().map(Duration::from)
}

/// The numbers of the CPUs on which a process may run.
#[cfg(target_os = "linux")]
fn allowed_cpus(pid: u32) -> Vec<usize> {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity};
    let set = Pid::from_raw(pid as i32).and_then(|pid| sched_getaffinity(Some(pid)).ok());
    set.map_or_else(Vec::new, |set| {
        (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).take(set.count() as usize).collect()
    })
}

#[cfg(not(target_os = "linux"))]
fn cpu_clock(_: u32) -> Option<Duration> {
    None
}

#[cfg(not(target_os = "linux"))]
fn allowed_cpus(_: u32) -> Vec<usize> {
    Vec::new()
}
