//! Finds and signals every process of a service, including those that left its group or outlived their parent.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{getpgid, getsid},
};
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// The variable that a service's processes inherit.
pub const MARK: &str = "LOADLINE_SERVICE";
/// How long processes get to end by themselves.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

/// A process's id and start time. Ids are reused, so one alone may name a stranger.
type Identity = (u32, u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessSet {
    leader: Option<Identity>,
    session: Option<i32>,
    /// Members have this path, or one under it, in [`MARK`].
    mark: PathBuf,
}

fn look(which: ProcessesToUpdate<'_>) -> System {
    let mut system = System::new().expect("Linux and macOS both list their processes");
    system.refresh_processes_specifics(
        which,
        true,
        ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always),
    );
    system
}

fn identity(process: &Process) -> Identity {
    (process.pid().as_u32(), process.start_time())
}

fn raw(pid: u32) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid as i32)
}

impl ProcessSet {
    pub fn of(pid: u32, mark: String) -> Self {
        let pid = Pid::from_u32(pid);
        Self {
            leader: look(ProcessesToUpdate::Some(&[pid])).process(pid).map(identity),
            session: getsid(None).ok().map(nix::unistd::Pid::as_raw),
            mark: mark.into(),
        }
    }

    pub fn marked_under(directory: &Path) -> Self {
        Self { leader: None, session: None, mark: directory.to_owned() }
    }

    pub fn is_paused(&self) -> bool {
        let Some(pid) = self.leader.map(|(pid, _)| Pid::from_u32(pid)) else { return false };
        look(ProcessesToUpdate::Some(&[pid])).process(pid).is_some_and(|leader| leader.status() == ProcessStatus::Stop)
    }

    /// A server may overwrite its environment, and a daemon leaves its group, so either one proves membership.
    fn includes(&self, process: &Process, system: &System) -> bool {
        let marks = process.environ().iter().filter_map(|entry| entry.to_str()?.strip_prefix(MARK)?.strip_prefix('='));
        let group = || getpgid(Some(raw(process.pid().as_u32())));
        // A group's id can be reused once it is empty. With the leader gone, the session tells ours from a stranger's.
        let in_session =
            || getsid(Some(raw(process.pid().as_u32()))).ok().map(nix::unistd::Pid::as_raw) == self.session;
        let in_group = self.leader.is_some_and(|leader @ (pid, _)| {
            group() == Ok(raw(pid))
                && system.process(Pid::from_u32(pid)).map_or_else(in_session, |found| identity(found) == leader)
        });
        in_group || marks.into_iter().any(|mark| Path::new(mark).starts_with(&self.mark))
    }
}

/// The living members and their descendants. `known` are members seen before, which may since have been orphaned.
fn members(sets: &[ProcessSet], known: &BTreeSet<Identity>) -> BTreeSet<Identity> {
    let system = look(ProcessesToUpdate::All);
    let is_member =
        |process: &Process| known.contains(&identity(process)) || sets.iter().any(|set| set.includes(process, &system));
    let line =
        |process| std::iter::successors(Some(process), |child: &&Process| system.process(child.parent()?)).take(64);
    let living = system
        .processes()
        .values()
        .filter(|process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead));
    living
        .filter(|process| line(process).any(is_member))
        .map(identity)
        .filter(|(pid, _)| *pid != std::process::id())
        .collect()
}

fn send(members: &BTreeSet<Identity>, signal: Signal) {
    // One that has just ended needs no signal.
    for (pid, _) in members {
        let _ = kill(raw(*pid), signal);
    }
}

pub fn signal(sets: &[ProcessSet], signal: Signal) {
    send(&members(sets, &BTreeSet::new()), signal);
}

pub fn pause(sets: &[ProcessSet]) {
    signal(sets, Signal::SIGSTOP);
    let start = Instant::now();
    while !sets.iter().all(ProcessSet::is_paused) && start.elapsed() < GRACE {
        sleep(POLL);
    }
}

/// Sends `first`, then kills whatever is left after the grace period. Returns how many processes there were.
pub fn end(sets: &[ProcessSet], first: Signal) -> usize {
    let mut left = members(sets, &BTreeSet::new());
    let (count, start) = (left.len(), Instant::now());
    send(&left, first);
    // A paused process acts on nothing but SIGKILL.
    send(&left, Signal::SIGCONT);
    while !left.is_empty() && start.elapsed() < 2 * GRACE {
        sleep(POLL.max(start.elapsed() / 10));
        left = members(sets, &left);
        if first == Signal::SIGKILL || start.elapsed() > GRACE {
            send(&left, Signal::SIGKILL);
        }
    }
    count
}
