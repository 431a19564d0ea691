//! The members of a process tree, and a CPU count for it that never goes down.
//!
//! When a parent reaps a child, the kernel adds all the child's CPU time to the parent's count of reaped time. That is
//! how children too short-lived to be seen are counted, and it is why time already counted must be taken off again.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    time::Duration,
};

use procfs_core::process::Stat;
use rustix::param::{clock_ticks_per_second, page_size};

use super::{ProcessTable, allowed_cpus, cpu_clock, stat};

#[derive(Debug)]
pub(super) struct Member {
    pub pid: u32,
    pub name: String,
    /// Its own CPU time since the previous refresh, or since its birth if it is new.
    pub ran: Duration,
    pub threads: u32,
    pub resident_bytes: u64,
    parent: u32,
    born: u64,
    /// A zombie, whose time its parent has yet to reap.
    exited: bool,
    /// The top of a subtree that is left out. It is followed only to learn when it is reaped.
    foreign: bool,
    own: Duration,
    reaped: Duration,
    /// Reaped time that was counted already, and so far has not shown up.
    expected: Duration,
}

impl Member {
    fn new(pid: u32, foreign: bool) -> Option<Self> {
        let own = cpu_clock(pid)?;
        let stat = stat(pid)?;
        let zero = Duration::ZERO;
        let mut member = Self {
            pid,
            name: String::new(),
            ran: own,
            threads: 0,
            resident_bytes: 0,
            parent: 0,
            born: stat.starttime,
            exited: false,
            foreign,
            own,
            reaped: zero,
            expected: zero,
        };
        member.note(&stat);
        Some(member)
    }

    /// The growth of its reaped time, or `None` if it is gone.
    fn update(&mut self, orphaned: bool) -> Option<Duration> {
        let own = cpu_clock(self.pid)?;
        // A process that has not run has neither grown nor reaped, which makes a thousand idle ones cheap.
        if own == self.own && !orphaned {
            self.ran = Duration::ZERO;
            return Some(Duration::ZERO);
        }
        let stat = stat(self.pid).filter(|stat| stat.starttime == self.born)?;
        self.ran = own.saturating_sub(mem::replace(&mut self.own, own));
        let before = self.reaped;
        self.note(&stat);
        Some(self.reaped.saturating_sub(before))
    }

    fn note(&mut self, stat: &Stat) {
        self.name.clone_from(&stat.comm);
        self.parent = stat.ppid as u32;
        self.threads = stat.num_threads.max(1) as u32;
        // A main thread that ends before the others shows as a zombie too.
        self.exited = matches!(stat.state, 'Z' | 'X') && self.threads == 1;
        self.resident_bytes = stat.rss * page_size() as u64;
        self.reaped = ticks((stat.cutime + stat.cstime) as u64);
    }
}

fn ticks(count: u64) -> Duration {
    Duration::from_secs(count) / clock_ticks_per_second() as u32
}

#[derive(Debug)]
pub(super) struct Tree {
    root: u32,
    /// Parents come before their children, and are read first: a child reaped in between is then late, not counted twice.
    members: Vec<Member>,
    cpu: Duration,
}

impl Tree {
    /// `None` unless the process is running.
    pub fn new(root: u32) -> Option<Self> {
        let member = Member::new(root, false).filter(|member| !member.exited)?;
        Some(Self { root, cpu: member.own + member.reaped, members: vec![member] })
    }

    pub fn cpu(&self) -> Duration {
        self.cpu
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.foreign && !member.exited)
    }

    /// The cores that the root and the members at work may run on. Workers are often pinned to one each.
    pub fn available_cores(&self) -> Option<f64> {
        let at_work = self.members().filter(|member| member.pid == self.root || !member.ran.is_zero());
        let cpus: BTreeSet<_> = at_work.flat_map(|member| allowed_cpus(member.pid)).collect();
        (!cpus.is_empty()).then_some(cpus.len() as f64)
    }

    /// Brings the tree up to date, and says whether its root still runs. An orphan stays a member.
    pub fn refresh(&mut self, table: &ProcessTable, is_foreign: impl Fn(u32) -> bool) -> bool {
        self.update_members();
        if !self.members.first().is_some_and(|first| first.pid == self.root && !first.exited) {
            self.members.clear();
            return false;
        }
        let mut known: HashSet<_> = self.members.iter().map(|member| member.pid).collect();
        let mut next = 0;
        while let Some(parent) = self.members.get(next) {
            next += 1;
            let children = if parent.foreign { &[] } else { table.new_children(parent.pid) };
            for child in children.iter().filter(|pid| known.insert(**pid)) {
                let Some(member) = Member::new(*child, is_foreign(*child)) else { continue };
                if !member.foreign {
                    self.cpu += member.own + member.reaped;
                }
                self.members.push(member);
            }
        }
        true
    }

    fn update_members(&mut self) {
        // For each member that is gone, its nearest ancestor that may not be.
        let mut heirs = HashMap::new();
        let mut inherited: HashMap<u32, Duration> = HashMap::new();
        let mut survivors = Vec::with_capacity(self.members.len());
        for mut member in mem::take(&mut self.members) {
            let heir = heirs.get(&member.parent).copied();
            if let Some(reaped) = member.update(heir.is_some()) {
                survivors.push((member, reaped));
                continue;
            }
            let heir = heir.unwrap_or(member.parent);
            heirs.insert(member.pid, heir);
            // How much a foreign subtree brings is unknown, so all that is reaped along with it is dropped.
            let counted = if member.foreign { Duration::MAX } else { member.own + member.reaped };
            let total = inherited.entry(heir).or_default();
            *total = total.saturating_add(counted);
        }
        for (mut member, reaped) in survivors {
            let inherited = inherited.remove(&member.pid).unwrap_or_default();
            let expected = member.expected.saturating_add(inherited);
            if !member.foreign {
                self.cpu += member.ran + reaped.saturating_sub(expected);
            }
            // Time that has not shown up by the next refresh never will, as when a parent ignores its children.
            // The exception is what /proc rounds off the user and the system part.
            member.expected = expected.saturating_sub(reaped).min(inherited.max(ticks(2)));
            self.members.push(member);
        }
    }
}
