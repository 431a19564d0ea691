//! A tree's resident memory, with the pages that its processes share counted once.
//!
//! The kernel finds shared pages by walking a process's page tables, at up to 10 ms per GiB. So the walks are rationed,
//! and between two of them a process's resident size is corrected by the amount last found.

use std::{collections::HashMap, fs, time::Instant};

use super::tree::Tree;
use crate::keyed::keyed;

const MIB: f64 = 1024.0 * 1024.0;

/// Resident bytes that may be walked per second, and in one go. A larger process is never walked.
const RATION: f64 = 128.0 * MIB;
const MAX_RATION: f64 = 2048.0 * MIB;

/// The fixed cost of a walk, as the bytes that would take as long.
const WALK_OVERHEAD: f64 = 16.0 * MIB;

#[derive(Debug, Clone, Copy)]
struct Walk {
    at: Instant,
    /// Resident bytes that are other processes' share.
    surplus: u64,
}

#[derive(Debug, Default)]
pub(super) struct SharedPages {
    walks: HashMap<u32, Walk>,
    /// Bytes walked that the ration has not yet paid off, and when that was.
    debt: Option<(f64, Instant)>,
}

impl SharedPages {
    pub fn working_set(&mut self, tree: &Tree) -> u64 {
        let mut members: Vec<_> = tree.members().map(|member| (member, self.walks.get(&member.pid).copied())).collect();
        if let [(only, _)] = members[..] {
            return only.resident_bytes;
        }
        let now = Instant::now();
        let mut debt = self.debt.map_or(0.0, |(debt, at)| (debt - RATION * (now - at).as_secs_f64()).max(0.0));
        members.sort_by_key(|(_, walk)| walk.map(|walk| walk.at));
        for (member, walk) in &mut members {
            let cost = member.resident_bytes as f64 + WALK_OVERHEAD;
            if cost > MAX_RATION {
                continue;
            }
            // Half is kept back for new processes, of which nothing is known yet.
            if debt + cost > MAX_RATION || (walk.is_some() && debt > MAX_RATION / 2.0) {
                break;
            }
            debt += cost;
            // Not the walk's own resident size: the one that is corrected is a cheaper count, which runs low.
            let surplus = proportional_bytes(member.pid).map_or(0, |share| member.resident_bytes.saturating_sub(share));
            *walk = Some(Walk { at: now, surplus });
        }
        self.debt = Some((debt, now));
        self.walks = members.iter().filter_map(|(member, walk)| Some((member.pid, (*walk)?))).collect();
        corrected_sum(
            members
                .iter()
                .map(|(member, walk)| (member.name.as_str(), member.resident_bytes, walk.map(|walk| walk.surplus))),
        )
    }
}

/// Sums resident sizes less their surplus. A process not yet walked is taken to have its namesakes' mean surplus.
fn corrected_sum<'a>(processes: impl Iterator<Item = (&'a str, u64, Option<u64>)> + Clone) -> u64 {
    let mut walked: HashMap<_, (u64, u64)> = HashMap::new();
    for (name, surplus) in processes.clone().filter_map(|(name, _, surplus)| Some((name, surplus?))) {
        let (sum, count) = walked.entry(name).or_default();
        (*sum, *count) = (*sum + surplus, *count + 1);
    }
    let usual = |name| walked.get(name).map_or(0, |(sum, count)| sum / count);
    processes.map(|(name, resident, surplus)| resident.saturating_sub(surplus.unwrap_or_else(|| usual(name)))).sum()
}

/// Resident bytes, each page divided among those that map it. Unknown for another user's process.
fn proportional_bytes(pid: u32) -> Option<u64> {
    Some(keyed(&fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?, "Pss:")? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_not_yet_walked_is_corrected_like_its_namesakes() {
        let processes = [("web", 100, Some(70)), ("web", 100, Some(90)), ("web", 500, None), ("browser", 1000, None)];
        assert_eq!(corrected_sum(processes.into_iter()), 30 + 10 + 420 + 1000);
    }
}
