//! Idle sessions: the last step of an operation opens one, and it is held to the end of the stage.

use std::time::Instant;

use loadline_core::failure;
use loadline_net::{Failure, Trace};
use tokio_util::sync::CancellationToken;

use super::{Executor, OperationRun};
use crate::{Step, protocol::Held};

/// A stage of idle sessions.
#[derive(Clone)]
pub struct Holding {
    /// A session that is not open by now was never held with the others, and has timed out.
    pub until: Instant,
    pub release: CancellationToken,
}

impl Executor {
    pub fn is_held(&self, step: &Step, run: &OperationRun<'_>) -> bool {
        self.workload.idle && run.operation.steps.last().is_some_and(|last| std::ptr::eq(last, step))
    }

    /// Outside a stage, as in a probe, the session is closed at once.
    pub(super) async fn hold(&self, mut held: Box<dyn Held>, trace: &Trace) -> Result<(), Failure> {
        let holding = self.holding.borrow().clone();
        let result = match holding {
            None => Ok(()),
            Some(Holding { until, .. }) if trace.last_byte().is_some_and(|opened| opened >= until) => {
                Err(Failure::Timeout)
            }
            Some(Holding { release, .. }) => tokio::select! {
                biased;
                () = release.cancelled() => Ok(()),
                how = held.lost() => Err(Failure::because(failure::SESSION_DROPPED, how.cause())),
            },
        };
        // The next stage should find the target with none of this one's sessions.
        held.close().await;
        result
    }
}
