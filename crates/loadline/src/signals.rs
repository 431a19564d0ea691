//! Turns SIGINT and SIGTERM into a request to stop, so that a run can still write its report.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::Fatal;

pub fn interruption() -> Result<CancellationToken, Fatal> {
    let interrupt = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, interrupt) = (signal(kind).map_err(Fatal::setup)?, interrupt.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupt.cancel();
        });
    }
    Ok(interrupt)
}
