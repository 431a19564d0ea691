//! Turns SIGINT, SIGTERM, SIGQUIT and SIGHUP into a request to stop, so that a run can still write its report.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::Fatal;

pub fn interruption() -> Result<CancellationToken, Fatal> {
    let interrupt = CancellationToken::new();
    let hangup = (!ignores_hangup()).then(SignalKind::hangup);
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()].into_iter().chain(hangup) {
        let (mut signal, interrupt) = (signal(kind).map_err(Fatal::setup)?, interrupt.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupt.cancel();
        });
    }
    Ok(interrupt)
}

/// Under `nohup` a run must go on. Only Linux says which signals are ignored, so elsewhere SIGHUP is left as it is.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_none_or(|mask| mask & 1 != 0)
}
