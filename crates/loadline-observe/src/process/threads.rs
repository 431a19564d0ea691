//! The busiest thread of a tree, at a bounded cost however many threads there are.

use std::{cmp::Reverse, collections::HashMap, fs, time::Instant};

use super::{
    numbered_entries,
    tree::{Member, Tree},
};

/// Threads read per refresh: those that were busiest before, and then the others in turn.
const READS: usize = 128;
const BUSIEST_READS: usize = 16;

#[derive(Debug, Clone, Copy)]
struct Thread {
    read_at: Instant,
    cpu_seconds: f64,
    /// Its share of a core between its last two reads.
    share: f64,
}

#[derive(Debug, Default)]
pub(super) struct Threads {
    by_process: HashMap<u32, HashMap<u32, Thread>>,
    refreshed_at: Option<Instant>,
    busiest_seconds: f64,
}

impl Threads {
    /// A counter that grows by the CPU time of whichever thread was busiest since the previous call.
    pub fn busiest_seconds(&mut self, tree: &Tree) -> f64 {
        let now = Instant::now();
        let span = self.refreshed_at.replace(now).map_or(0.0, |before| (now - before).as_secs_f64());
        let mut members: Vec<_> = tree.members().collect();
        members.sort_by_key(|member| Reverse(member.ran));
        let mut known = std::mem::take(&mut self.by_process);
        let (mut busiest, mut reads) = (0.0_f64, READS);
        for member in members {
            let ran = member.ran.as_secs_f64();
            let mut threads = known.remove(&member.pid).unwrap_or_default();
            // No thread ran for longer than its process, and one of them ran for at least an even share.
            if member.threads > 1 && ran > busiest && reads > 0 {
                busiest = busiest.max((busiest_share(member, &mut threads, &mut reads) * span).min(ran));
            }
            busiest = busiest.max(ran / f64::from(member.threads));
            self.by_process.insert(member.pid, threads);
        }
        self.busiest_seconds += busiest.min(span);
        self.busiest_seconds
    }
}

fn busiest_share(member: &Member, threads: &mut HashMap<u32, Thread>, reads: &mut usize) -> f64 {
    let listed = numbered_entries(format!("/proc/{}/task", member.pid)).into_iter().flatten();
    let mut queue: Vec<_> = listed.map(|(id, _)| (id, threads.get(&id).copied())).collect();
    *threads = queue.iter().filter_map(|(id, thread)| Some((*id, (*thread)?))).collect();
    let share = |thread: &Option<Thread>| thread.map_or(0.0, |thread| thread.share);
    queue.sort_by(|(_, a), (_, b)| share(b).total_cmp(&share(a)));
    if let Some(others) = queue.get_mut(BUSIEST_READS..) {
        others.sort_by_key(|(_, thread)| thread.map(|thread| thread.read_at));
    }
    queue.truncate(*reads);
    *reads -= queue.len();
    let read = |(id, before): (u32, Option<Thread>)| {
        let (cpu_seconds, read_at) = (thread_cpu_seconds(member.pid, id)?, Instant::now());
        let share = |before: Thread| (cpu_seconds - before.cpu_seconds) / (read_at - before.read_at).as_secs_f64();
        let share = before.map_or(0.0, share);
        threads.insert(id, Thread { read_at, cpu_seconds, share });
        Some(share)
    };
    queue.into_iter().filter_map(read).fold(0.0, f64::max)
}

fn thread_cpu_seconds(pid: u32, thread: u32) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
    Some(text.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}
