//! The files of one cgroup directory. Each figure is looked for under its v2 name and then its v1 name.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::keyed::keyed;

/// v1 writes "no limit" as the largest multiple of the page size.
const UNLIMITED_FROM: u64 = 1 << 62;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Group {
    /// Its path within the hierarchy, which is what v1's controllers have in common.
    pub name: PathBuf,
    pub directory: PathBuf,
}

impl Group {
    pub fn quota_cores(&self) -> Option<f64> {
        let (quota, period): (u64, u64) = match self.text("cpu.max") {
            Some(text) => {
                let (quota, period) = text.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            None => (self.number("cpu.cfs_quota_us")?, self.number("cpu.cfs_period_us")?),
        };
        (period > 0).then(|| quota as f64 / period as f64)
    }

    pub fn cpu_seconds(&self) -> Option<f64> {
        let v2 = self.value("cpu.stat", "usage_usec").map(|micros| micros as f64 / 1e6);
        v2.or_else(|| Some(self.number("cpuacct.usage")? as f64 / 1e9))
    }

    /// All periods, and the throttled ones.
    pub fn periods(&self) -> Option<(u64, u64)> {
        let text = self.text("cpu.stat")?;
        keyed(&text, "nr_periods").zip(keyed(&text, "nr_throttled"))
    }

    pub fn memory_limit(&self) -> Option<u64> {
        self.number("memory.max")
            .or_else(|| self.number("memory.limit_in_bytes"))
            .filter(|bytes| *bytes < UNLIMITED_FROM)
    }

    /// Memory in use, less the file cache that the kernel would give up first.
    pub fn working_set(&self) -> Option<u64> {
        let (used, inactive) = match self.number("memory.current") {
            Some(used) => (used, "inactive_file"),
            None => (self.number("memory.usage_in_bytes")?, "total_inactive_file"),
        };
        Some(used.saturating_sub(self.value("memory.stat", inactive)?))
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.value("memory.events", "oom_kill").or_else(|| self.value("memory.oom_control", "oom_kill"))
    }

    /// Bytes read and written, over all devices.
    pub fn block_bytes(&self) -> Option<(u64, u64)> {
        if let Some(text) = self.text("io.stat") {
            let total =
                |key| text.split_whitespace().filter_map(|word| word.strip_prefix(key)?.parse::<u64>().ok()).sum();
            return Some((total("rbytes="), total("wbytes=")));
        }
        let text = self.text("blkio.throttle.io_service_bytes")?;
        let total = |key| text.lines().filter_map(|line| keyed(line.split_once(' ')?.1, key)).sum();
        Some((total("Read"), total("Write")))
    }

    /// The number of CPUs in its cpuset, which is a list such as `0-3,7`.
    pub fn cpuset_cores(&self) -> Option<f64> {
        let text = self.text("cpuset.cpus.effective").or_else(|| self.text("cpuset.effective_cpus"))?;
        let size = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(last.parse::<f64>().ok()? - first.parse::<f64>().ok()? + 1.0)
        };
        text.trim().split(',').map(size).sum()
    }

    /// This group and the directories above it.
    pub fn lineage(&self) -> Vec<Self> {
        let group = |(name, directory): (&Path, &Path)| Self { name: name.to_owned(), directory: directory.to_owned() };
        self.name.ancestors().zip(self.directory.ancestors()).map(group).collect()
    }

    fn text(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.directory.join(file)).ok()
    }

    /// `None` also for `max` and `-1`, which mean no limit.
    fn number(&self, file: &str) -> Option<u64> {
        self.text(file)?.trim().parse().ok()
    }

    fn value(&self, file: &str, key: &str) -> Option<u64> {
        keyed(&self.text(file)?, key)
    }
}
