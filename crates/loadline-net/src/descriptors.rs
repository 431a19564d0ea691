//! This process's file descriptors, of which every connection takes one.

use std::{
    io,
    os::fd::{AsRawFd, RawFd},
    sync::LazyLock,
};

use loadline_core::tally::MOST_IN_FLIGHT;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Kept back from connections, so that observers can still read and the report can still be written.
const RESERVE: u64 = 64;

/// The most descriptors that this process may have. The first call raises the soft limit to the hard one. It is made before
/// any service is started, so that they all inherit the same.
pub fn descriptor_limit() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let mut limit = getrlimit(Resource::Nofile);
        // macOS reports no hard limit, and refuses more than this.
        limit.current = limit.maximum.or(limit.current.max(Some(10_240)));
        // If it cannot be raised, running out is reported as the generator's limit.
        let _ = setrlimit(Resource::Nofile, limit);
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // Linux stalls a threaded process for some 10 ms whenever its descriptor table doubles. This has it grow once,
        // before any request could be kept waiting, and costs nothing if there is no other thread yet.
        let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), (limit.min(MOST_IN_FLIGHT) - 1) as RawFd);
        limit
    });
    *LIMIT
}

/// Descriptors are handed out lowest first, so a high number means that few are left.
pub(crate) fn is_reserved(socket: &impl AsRawFd) -> bool {
    let limit = descriptor_limit();
    socket.as_raw_fd() as u64 >= limit - RESERVE.min(limit / 4)
}
