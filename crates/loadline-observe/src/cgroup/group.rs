//! The files of one cgroup directory. Each figure is looked for under its v2 name and then its v1 name.

use std::{fs, path::PathBuf};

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
