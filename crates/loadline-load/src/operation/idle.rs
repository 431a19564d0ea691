//! Idle sessions: the last step of an operation opens one, and it is held to the end of the stage.

use std::time::Instant;

use loadline_plan::Step;
use tokio_util::sync::CancellationToken;

use super::{Performer, Run};
use crate::{Failure, Trace, mcp::Session, sse::Events};

pub enum Held {
    Stream(Box<Events>),
    Mcp(Session),
}

/// A stage of idle sessions.
#[derive(Clone)]
pub struct Holding {
    /// A session that is not open by now was never held with the others, and has timed out.
    pub until: Instant,
    pub release: CancellationToken,
}

impl Performer {
    pub(super) fn is_held(&self, step: &Step, run: &Run<'_>) -> bool {
        self.scenario.idle && run.operation.steps.last().is_some_and(|last| std::ptr::eq(last, step))
    }

    /// Outside a stage, as in a probe, the session is closed at once.
    pub(super) async fn hold(&self, mut held: Held, trace: &Trace) -> Result<(), Failure> {
        let holding = self.holding.borrow().clone();
        let result = match holding {
            None => Ok(()),
            Some(Holding { until, .. }) if trace.last_byte().is_some_and(|opened| opened >= until) => {
                Err(Failure::Timeout)
            }
            Some(Holding { release, .. }) => tokio::select! {
                biased;
                () = release.cancelled() => Ok(()),
                how = held.dropped() => Err(Failure::because("session_dropped", how.cause())),
            },
        };
        // The next stage should find the target with none of this one's sessions.
        if let Held::Mcp(session) = held {
            session.close().await;
        }
        result
    }
}

impl Held {
    async fn dropped(&mut self) -> Failure {
        match self {
            Self::Stream(events) => events.exhaust().await,
            Self::Mcp(session) => session.lost().await,
        }
    }
}
