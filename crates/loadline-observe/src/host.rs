//! This machine: its size, its load, and Loadline's own share of it.

use std::{fs, process::Command, thread, time::Duration};

use loadline_core::{tracker::Reading, wire::Host};
use procfs_core::{ExplicitSystemInfo, FromRead, FromReadSI, KernelStats, Meminfo};
use rustix::{
    param::{clock_ticks_per_second, page_size},
    time::{ClockId, clock_gettime},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    pub cpus: u32,
    /// 0 where the system does not say.
    pub memory_bytes: u64,
}

/// The size of the whole machine, whatever share of it this process may use.
pub fn machine() -> Machine {
    let cpus = kernel_stats().map(|stats| stats.cpu_time.len());
    let cpus = cpus.unwrap_or_else(|_| thread::available_parallelism().map_or(1, usize::from));
    Machine { cpus: cpus as u32, memory_bytes: memory_bytes().unwrap_or(0) }
}

/// Where this process runs.
pub fn this_host() -> Host {
    let name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    Host {
        machine: fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .map_or_else(|_| name(), |id| id.trim().to_owned()),
        network: fs::read_link("/proc/self/ns/net").unwrap_or_default().display().to_string(),
        cores: thread::available_parallelism().map_or(1, usize::from) as u32,
        descriptor_limit: loadline_net::descriptor_limit(),
    }
}

fn memory_bytes() -> Option<u64> {
    if cfg!(target_os = "macos") {
        let output = Command::new("/usr/sbin/sysctl").args(["-n", "hw.memsize"]).output().ok()?;
        return String::from_utf8_lossy(&output.stdout).trim().parse().ok();
    }
    Some(Meminfo::from_file("/proc/meminfo").ok()?.mem_total)
}

/// The CPU time of all this process's threads so far.
pub fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn kernel_stats() -> Result<KernelStats, String> {
    let system = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: clock_ticks_per_second(),
        page_size: page_size() as u64,
        is_little_endian: cfg!(target_endian = "little"),
    };
    KernelStats::from_file("/proc/stat", &system).map_err(|error| error.to_string())
}

#[derive(Debug, Default)]
pub(crate) struct HostProbe {
    /// The kernel's steal time can step back, which is no reset.
    busy_ticks: u64,
}

impl HostProbe {
    pub fn read(&mut self) -> Result<Reading, String> {
        let KernelStats { total, cpu_time, .. } = kernel_stats()?;
        let memory = Meminfo::from_file("/proc/meminfo").map_err(|error| error.to_string())?;
        let elsewhere: u64 = [total.irq, total.softirq, total.steal].into_iter().flatten().sum();
        self.busy_ticks = self.busy_ticks.max(total.user + total.nice + total.system + elsewhere);
        Ok(Reading {
            cpu_seconds: Some(self.busy_ticks as f64 / clock_ticks_per_second() as f64),
            cpu_available_cores: Some(cpu_time.len() as f64),
            working_set_bytes: memory.mem_available.map(|available| memory.mem_total.saturating_sub(available)),
            memory_limit_bytes: Some(memory.mem_total),
            ..Reading::default()
        })
    }
}
