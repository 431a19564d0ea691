//! Owning a renderer's processes and files, so that none outlives its page.

use std::io;

use rustix::{
    io::retry_on_intr,
    process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid},
};
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// Dropping it kills and reaps every process, then removes their directory. Reaping is what adds a process's CPU time
/// to the worker's, where an observer finds it.
pub struct ProcessTree {
    group: Pid,
    home: TempDir,
}

impl ProcessTree {
    pub fn spawn(mut command: Command, home: TempDir) -> io::Result<(Child, Self)> {
        // Orphans then come to this process instead of to init.
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        for name in ["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
            command.env(name, home.path());
        }
        let child = command.process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        Ok((child, Self { group, home }))
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| {
            // Each call fails once nothing is left to kill, to reap or to remove.
            let _ = kill_process_group(self.group, Signal::KILL);
            while retry_on_intr(|| waitpgid(self.group, WaitOptions::empty())).is_ok() {}
            #[cfg(target_os = "linux")]
            while strays::end(self.home.path()) > 0 {}
            let _ = std::fs::remove_dir_all(self.home.path());
        });
    }
}

/// Processes that left the group, as Chromium's crash handlers do.
#[cfg(target_os = "linux")]
mod strays {
    use std::{ffi::OsStr, path::Path};

    use procfs::process::{Process, StatFlags, all_processes};
    use rustix::{
        io::retry_on_intr,
        process::{Pid, Signal, WaitOptions, kill_process, waitpid},
    };

    /// Ends those that are by now this process's children, and counts them. Their own children are adopted in turn.
    pub fn end(home: &Path) -> usize {
        let (Ok(me), Ok(processes)) = (Process::myself().and_then(|me| me.stat()), all_processes()) else { return 0 };
        let is_stray = |process: &Process| {
            let child = process.stat().is_ok_and(|stat| stat.ppid == me.pid);
            let marked = || process.environ().is_ok_and(|all| all.get(OsStr::new("HOME")).is_some_and(|it| it == home));
            // One that is exiting has lost its environment. Children that we start ourselves stay in our session.
            let exiting = || {
                process.stat().is_ok_and(|it| it.session != me.session && it.flags & StatFlags::PF_EXITING.bits() != 0)
            };
            child && (marked() || exiting())
        };
        let strays = processes.flatten().filter(is_stray).filter_map(|process| Pid::from_raw(process.pid));
        strays
            .filter(|&stray| {
                kill_process(stray, Signal::KILL).is_ok()
                    && retry_on_intr(|| waitpid(Some(stray), WaitOptions::empty())).is_ok()
            })
            .count()
    }
}
