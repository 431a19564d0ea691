//! Control groups, v1 and v2: which of their limits are a target's own, and the counters that go with those.

mod group;
mod placement;
mod probe;
#[cfg(test)]
mod tests;

use loadline_core::tracker::Reading;

pub(crate) use self::probe::CgroupProbe;
use self::{group::Group, placement::Membership};

/// The groups that limit a process. A limit is its own only if Loadline is not under it too.
#[derive(Debug, Default)]
pub(crate) struct Confinement {
    /// The group with the tightest quota of its own, and the one that counts that group's CPU time.
    cpu: Option<(Group, Option<Group>)>,
    /// The group with the tightest memory limit of its own.
    memory: Option<Group>,
    /// Where the process itself is, if that is apart from Loadline. On v1, OOM kills are counted only there.
    memory_leaf: Option<Group>,
    shared_cores: Option<f64>,
    shared_memory_bytes: Option<u64>,
}

impl Confinement {
    pub fn of(pid: u32) -> Self {
        let placements = Membership::of(pid).zip(Membership::of(std::process::id()));
        placements.map(|(target, loadline)| Self::between(&target, &loadline)).unwrap_or_default()
    }

    fn between(target: &Membership, loadline: &Membership) -> Self {
        let split = |controller| -> (Vec<_>, Vec<_>) {
            let loadlines = loadline.lineage(controller);
            target.lineage(controller).into_iter().partition(|group| !loadlines.contains(group))
        };
        let ((own_cpu, shared_cpu), (own_memory, shared_memory)) = (split("cpu"), split("memory"));
        let accounting = |group: &Group| target.lineage("cpuacct").into_iter().find(|other| other.name == group.name);
        let memory = tightest(&own_memory, Group::memory_limit).map(|(group, _)| group.clone());
        Self {
            cpu: tightest(&own_cpu, Group::quota_cores).map(|(group, _)| (group.clone(), accounting(group))),
            memory_leaf: own_memory.first().filter(|_| memory.is_some()).cloned(),
            memory,
            shared_cores: tightest(&shared_cpu, Group::quota_cores).map(|(_, cores)| cores),
            shared_memory_bytes: tightest(&shared_memory, Group::memory_limit).map(|(_, bytes)| bytes),
        }
    }

    pub fn is_limited(&self) -> bool {
        self.cpu.is_some() || self.memory.is_some()
    }

    /// Adds the limits to a reading, and puts in the counters of the groups that set them.
    pub fn apply(&self, reading: &mut Reading) -> Result<(), String> {
        let available = [reading.cpu_available_cores, self.shared_cores].into_iter().flatten().reduce(f64::min);
        reading.cpu_available_cores = available;
        if let Some((group, accounting)) = &self.cpu {
            reading.cpu_quota_cores =
                group.quota_cores().map(|quota| available.map_or(quota, |cores| cores.min(quota)));
            (reading.cpu_periods, reading.throttled_periods) = group.periods().unzip();
            if let Some(accounting) = accounting {
                reading.cpu_seconds = Some(accounting.cpu_seconds().ok_or("its CPU time cannot be read")?);
            }
        }
        if let Some(group) = &self.memory {
            let shared = self.shared_memory_bytes.unwrap_or(u64::MAX);
            reading.memory_limit_bytes = group.memory_limit().map(|limit| limit.min(shared));
            reading.working_set_bytes = Some(group.working_set().ok_or("its memory use cannot be read")?);
        }
        reading.oom_events = self.oom_kills();
        Ok(())
    }

    pub fn oom_kills(&self) -> Option<u64> {
        [&self.memory_leaf, &self.memory].into_iter().flatten().filter_map(Group::oom_kills).max()
    }
}

/// Of groups with equal limits, the outermost: it holds the others' use, and so gives out first.
fn tightest<T: PartialOrd>(lineage: &[Group], limit: fn(&Group) -> Option<T>) -> Option<(&Group, T)> {
    let limited = lineage.iter().filter_map(|group| Some((group, limit(group)?)));
    limited.reduce(|inner, outer| if outer.1 <= inner.1 { outer } else { inner })
}
