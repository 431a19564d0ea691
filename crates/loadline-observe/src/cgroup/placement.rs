//! Where a process sits in each cgroup hierarchy, and where that is in the file system.

use std::path::{Component, Path};

use procfs_core::{FromRead, ProcessCGroups, process::MountInfos};

use super::Group;

pub(super) struct Membership {
    pub groups: ProcessCGroups,
    pub mounts: MountInfos,
}

impl Membership {
    pub fn of(pid: u32) -> Option<Self> {
        let groups = ProcessCGroups::from_file(format!("/proc/{pid}/cgroup")).ok()?;
        Some(Self { groups, mounts: MountInfos::from_file("/proc/self/mountinfo").ok()? })
    }

    /// The process's group for a controller, followed by every ancestor that is visible from here.
    pub fn lineage(&self, controller: &str) -> Vec<Group> {
        // A hybrid host has a v2 line too, but a controller that v1 has taken is not there.
        let v1 = self.groups.0.iter().find(|group| group.controllers.iter().any(|name| name == controller));
        let Some(group) = v1.or_else(|| self.groups.0.iter().find(|group| group.hierarchy == 0)) else {
            return Vec::new();
        };
        let name = Path::new(&group.pathname);
        // `..` leads out of our cgroup namespace, to groups that we cannot read.
        let visible = !name.components().any(|part| part == Component::ParentDir);
        let mount = self.mounts.iter().find(|mount| {
            let serves = match v1 {
                Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
                None => mount.fs_type == "cgroup2",
            };
            serves && visible && name.starts_with(&mount.root)
        });
        let group = |name: &Path| {
            let directory = mount?.mount_point.join(name.strip_prefix(&mount?.root).ok()?);
            Some(Group { name: name.to_owned(), directory })
        };
        name.ancestors().map_while(group).collect()
    }
}
