//! A cgroup that a plan names.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use loadline_core::tracker::Reading;

use super::{Group, tightest};
use crate::{ObserveError, machine};

const MOUNT: &str = "/sys/fs/cgroup";
const V1_DIRECTORIES: [&str; 7] = ["cpu", "cpuacct", "cpu,cpuacct", "cpuacct,cpu", "cpuset", "memory", "blkio"];

/// The group under each controller that has it. On v2 they are all the same directory.
#[derive(Debug)]
pub(crate) struct CgroupProbe {
    /// The directory whose end is the group's end.
    anchor: PathBuf,
    /// The anchor's inode, which a group made anew under the same name does not share.
    instance: String,
    accounting: Option<Group>,
    cpu_lineage: Vec<Group>,
    memory_lineage: Vec<Group>,
    block: Option<Group>,
    available_cores: f64,
}

impl CgroupProbe {
    pub fn new(path: &Path) -> Result<Self, ObserveError> {
        let by_name = || Path::new(MOUNT).join(path.strip_prefix("/").unwrap_or(path));
        let probe = Self::among(&candidates(path)).or_else(|| Self::among(&candidates(&by_name())));
        probe.ok_or_else(|| ObserveError::NoSuchCgroup { path: path.to_owned() })
    }

    fn among(groups: &[Group]) -> Option<Self> {
        let with = |has: fn(&Group) -> bool| groups.iter().find(|group| has(group));
        let accounting = with(|group| group.cpu_seconds().is_some());
        let memory = with(|group| group.working_set().is_some());
        let cpu = with(|group| group.directory.join("cpu.cfs_quota_us").exists()).or(accounting);
        Some(Self {
            anchor: accounting.or(memory)?.directory.clone(),
            instance: String::new(),
            accounting: accounting.cloned(),
            cpu_lineage: cpu.map(Group::lineage).unwrap_or_default(),
            memory_lineage: memory.map(Group::lineage).unwrap_or_default(),
            block: with(|group| group.block_bytes().is_some()).cloned(),
            available_cores: groups.iter().find_map(Group::cpuset_cores).unwrap_or_else(|| machine().cpus.into()),
        })
    }

    pub fn read(&mut self) -> Result<Reading, String> {
        let Ok(anchor) = fs::metadata(&self.anchor) else {
            return Ok(Reading { instance: self.instance.clone(), stopped: true, ..Reading::default() });
        };
        self.instance = anchor.ino().to_string();
        let quota = tightest(&self.cpu_lineage, Group::quota_cores);
        let (cpu_periods, throttled_periods) = quota.and_then(|(group, _)| group.periods()).unzip();
        let (block_read_bytes, block_write_bytes) = self.block.as_ref().and_then(Group::block_bytes).unzip();
        let memory = self.memory_lineage.first();
        let reading = Reading {
            instance: self.instance.clone(),
            cpu_seconds: self.accounting.as_ref().and_then(Group::cpu_seconds),
            cpu_quota_cores: quota.map(|(_, cores)| cores.min(self.available_cores)),
            cpu_available_cores: Some(self.available_cores),
            cpu_periods,
            throttled_periods,
            working_set_bytes: memory.and_then(Group::working_set),
            memory_limit_bytes: tightest(&self.memory_lineage, Group::memory_limit).map(|(_, bytes)| bytes),
            block_read_bytes,
            block_write_bytes,
            oom_events: memory.and_then(Group::oom_kills),
            ..Reading::default()
        };
        let is_whole = reading.cpu_seconds.is_some() == self.accounting.is_some()
            && reading.working_set_bytes.is_some() == memory.is_some();
        if is_whole { Ok(reading) } else { Err("the cgroup's files cannot be read".to_owned()) }
    }
}

/// The directory itself, then the group of that name under each v1 controller: those mounted beside one that the path
/// runs through, or else those of the usual mount.
fn candidates(directory: &Path) -> Vec<Group> {
    let is_controller = |path: &&Path| V1_DIRECTORIES.iter().any(|controller| path.ends_with(controller));
    let controller = directory.ancestors().filter(is_controller).last();
    let (top, mount) = match controller {
        Some(controller) => (controller, controller.parent().unwrap_or(controller)),
        None => (Path::new(MOUNT), Path::new(MOUNT)),
    };
    let under_controllers = directory.strip_prefix(top).into_iter().flat_map(|name| {
        V1_DIRECTORIES.map(|controller| Group { name: name.to_owned(), directory: mount.join(controller).join(name) })
    });
    [Group { name: directory.to_owned(), directory: directory.to_owned() }]
        .into_iter()
        .chain(under_controllers)
        .collect()
}
