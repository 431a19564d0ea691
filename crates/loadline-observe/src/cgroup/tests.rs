//! Directories of files written to the kernel's documented formats.

use std::{fs, path::Path};

use procfs_core::{FromRead, ProcessCGroups, process::MountInfos};
use tempfile::TempDir;

use super::*;

fn hierarchy(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

/// `pod/api` may use two cores and 1,000 bytes, but `pod` holds it to half a core.
fn v2() -> TempDir {
    hierarchy(&[
        ("pod/cpu.max", "50000 100000\n"),
        ("pod/cpu.stat", "usage_usec 9000000\nuser_usec 1\nnr_periods 40\nnr_throttled 4\nthrottled_usec 7\n"),
        ("pod/memory.max", "max\n"),
        ("pod/api/cpu.max", "200000 100000\n"),
        ("pod/api/cpu.stat", "usage_usec 2500000\nnr_periods 40\nnr_throttled 0\n"),
        ("pod/api/cpuset.cpus.effective", "0-3,7\n"),
        ("pod/api/memory.max", "1000\n"),
        ("pod/api/memory.current", "900\n"),
        ("pod/api/memory.stat", "anon 5\nactive_file 1\ninactive_file 300\n"),
        ("pod/api/memory.events", "low 0\nmax 70\noom 3\noom_kill 2\noom_group_kill 0\n"),
        ("pod/api/io.stat", "8:0 rbytes=10 wbytes=20 rios=1 wios=1\n8:16 rbytes=1 wbytes=2 rios=1 wios=1\n"),
    ])
}

/// The same as [`v2`].
fn v1() -> TempDir {
    hierarchy(&[
        ("cpu/cpu.cfs_quota_us", "-1\n"),
        ("cpu/cpu.cfs_period_us", "100000\n"),
        ("cpu/pod/cpu.cfs_quota_us", "25000\n"),
        ("cpu/pod/cpu.cfs_period_us", "50000\n"),
        ("cpu/pod/cpu.stat", "nr_periods 40\nnr_throttled 4\nthrottled_time 7000\n"),
        ("cpu/pod/api/cpu.cfs_quota_us", "-1\n"),
        ("cpu/pod/api/cpu.cfs_period_us", "100000\n"),
        ("cpuacct/pod/cpuacct.usage", "9000000000\n"),
        ("cpuacct/pod/api/cpuacct.usage", "2500000000\n"),
        ("cpuset/pod/api/cpuset.effective_cpus", "0-3,7\n"),
        ("memory/pod/memory.limit_in_bytes", "9223372036854771712\n"),
        ("memory/pod/api/memory.limit_in_bytes", "1000\n"),
        ("memory/pod/api/memory.usage_in_bytes", "900\n"),
        ("memory/pod/api/memory.stat", "cache 400\ninactive_file 1\ntotal_inactive_file 300\n"),
        ("memory/pod/api/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"),
        ("blkio/pod/api/blkio.throttle.io_service_bytes", "8:0 Read 11\n8:0 Write 22\n8:0 Total 33\nTotal 33\n"),
    ])
}

fn limited() -> Reading {
    Reading {
        cpu_quota_cores: Some(0.5),
        cpu_periods: Some(40),
        throttled_periods: Some(4),
        working_set_bytes: Some(600),
        memory_limit_bytes: Some(1000),
        oom_events: Some(2),
        ..Reading::default()
    }
}

#[test]
fn a_named_group_reads_the_same_on_v1_and_v2() {
    for (root, path) in [(v2(), "pod/api"), (v1(), "memory/pod/api"), (v1(), "cpu/pod/api/")] {
        let reading = CgroupProbe::new(&root.path().join(path)).unwrap().read().unwrap();
        let expected = Reading {
            instance: reading.instance.clone(),
            cpu_seconds: Some(2.5),
            cpu_available_cores: Some(5.0),
            block_read_bytes: Some(11),
            block_write_bytes: Some(22),
            ..limited()
        };
        assert_eq!(reading, expected, "{path}");
    }
}

#[test]
fn a_named_group_must_exist_and_stops_when_removed() {
    let root = v2();
    let error = CgroupProbe::new(&root.path().join("pod/typo")).unwrap_err();
    assert!(error.to_string().contains("pod/typo` is not a cgroup"), "{error}");
    let path = root.path().join("pod/api");
    let mut probe = CgroupProbe::new(&path).unwrap();
    let instance = probe.read().unwrap().instance;
    fs::remove_file(path.join("memory.current")).unwrap();
    assert!(probe.read().is_err());
    fs::remove_dir_all(path).unwrap();
    assert_eq!(probe.read().unwrap(), Reading { instance, stopped: true, ..Reading::default() });
}

/// What a process on four cores reads as, given its and Loadline's /proc/PID/cgroup.
fn confined(mounts: &str, target: &str, loadline: &str) -> Reading {
    let placement = |groups: &str| Membership {
        groups: ProcessCGroups::from_read(groups.as_bytes()).unwrap(),
        mounts: MountInfos::from_read(mounts.as_bytes()).unwrap(),
    };
    let mut reading = Reading { cpu_available_cores: Some(4.0), ..Reading::default() };
    Confinement::between(&placement(target), &placement(loadline)).apply(&mut reading).unwrap();
    reading
}

fn v2_mount(top: &str, directory: &Path) -> String {
    format!("30 20 0:26 {top} {} rw - cgroup2 cgroup2 rw\n", directory.display())
}

#[test]
fn limits_are_the_targets_own_only_with_loadline_outside_them() {
    let (v2, v1) = (v2(), v1());
    let v1_mount = |name| format!("31 20 0:27 / {}/{name} rw - cgroup cgroup rw,{name}\n", v1.path().display());
    let hybrid = ["cpu", "cpuacct", "memory"].map(v1_mount).concat() + &v2_mount("/", &v1.path().join("unified"));
    let in_v2: fn(&str) -> String = |name| format!("0::{name}\n");
    let in_v1: fn(&str) -> String = |name| format!("3:memory:{name}\n2:cpuacct:{name}\n1:cpu:{name}\n0::/\n");
    for (mounts, groups) in [(v2_mount("/", v2.path()), in_v2), (hybrid, in_v1)] {
        let beside = |loadline| confined(&mounts, &groups("/pod/api"), &groups(loadline));
        assert_eq!(beside("/user"), Reading { cpu_seconds: Some(9.0), cpu_available_cores: Some(4.0), ..limited() });
        assert_eq!(beside("/pod/api"), Reading { cpu_available_cores: Some(0.5), ..Reading::default() });
        let sibling = beside("/pod/loadline");
        assert_eq!((sibling.cpu_available_cores, sibling.memory_limit_bytes), (Some(0.5), Some(1000)));
    }
}

#[test]
fn a_mount_of_part_of_the_hierarchy_is_followed_and_never_left() {
    let root = v2();
    let mounts = v2_mount("/host/pod", &root.path().join("pod"));
    assert_eq!(confined(&mounts, "0::/host/pod/api\n", "0::/host/other\n").cpu_quota_cores, Some(0.5));
    assert_eq!(confined(&mounts, "0::/host/pod/../pod/api\n", "0::/host/other\n").cpu_quota_cores, None);
}
