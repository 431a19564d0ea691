//! The busiest thread of a tree and the time that its threads wait for a core, at a bounded cost however many threads there are.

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
    waiting_seconds: f64,
    /// Its share of a core between its last two reads.
    share: f64,
}

#[derive(Debug, Default)]
pub(super) struct Threads {
    by_process: HashMap<u32, HashMap<u32, Thread>>,
    refreshed_at: Option<Instant>,
    busiest_seconds: f64,
    /// A counter of the time for which the threads that were read had been ready to run, and had no core.
    pub waiting_seconds: f64,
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
            if ran > 0.0 && reads > 0 {
                let (share, waiting) = read_threads(member, &mut threads, &mut reads);
                busiest = busiest.max((share * span).min(ran));
                self.waiting_seconds += waiting * span;
            }
            busiest = busiest.max(ran / f64::from(member.threads));
            self.by_process.insert(member.pid, threads);
        }
        self.busiest_seconds += busiest.min(span);
        self.busiest_seconds
    }
}

/// The busiest thread's share of a core, and the sum of the shares for which threads waited.
fn read_threads(member: &Member, threads: &mut HashMap<u32, Thread>, reads: &mut usize) -> (f64, f64) {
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
        let ((cpu_seconds, waiting_seconds), read_at) = (thread_seconds(member.pid, id)?, Instant::now());
        let (share, waiting) = before.map_or((0.0, 0.0), |before| {
            let span = (read_at - before.read_at).as_secs_f64();
            ((cpu_seconds - before.cpu_seconds) / span, (waiting_seconds - before.waiting_seconds) / span)
        });
        threads.insert(id, Thread { read_at, cpu_seconds, waiting_seconds, share });
        Some((share, waiting))
    };
    queue.into_iter().filter_map(read).fold((0.0, 0.0), |all, one| (one.0.max(all.0), all.1 + one.1))
}

/// The time that a thread has run, and the time that it has waited to.
fn thread_seconds(pid: u32, thread: u32) -> Option<(f64, f64)> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
    let mut seconds = text.split(' ').map(|nanos| Some(nanos.parse::<f64>().ok()? / 1e9));
    seconds.next()?.zip(seconds.next()?)
}
