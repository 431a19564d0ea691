//! Inflicts a scenario's faults on its stack while a stage runs.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use loadline_core::record::{FaultKind, FaultRecord};
use loadline_plan::PlannedFault;
use loadline_stack::{Condition, Fault, Stack};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const TAKING_HOLD: Duration = Duration::from_secs(5);

/// Times count from this call. Once `over` is cancelled nothing more is begun, and removing the stack ends
/// what is still in force. A fault whose time never came has no record.
pub async fn inflict(stack: &Stack, faults: &[PlannedFault], over: &CancellationToken) -> Vec<FaultRecord> {
    let one = async |planned: &PlannedFault| {
        over.run_until_cancelled(sleep(planned.at)).await?;
        let (service, began_at) = (&planned.service, Timestamp::now());
        let landed = land(stack, service, planned.kind).await.is_ok();
        let undo = async {
            sleep(planned.lasts?).await;
            stack.heal(service).await.ok().map(|()| Timestamp::now())
        };
        let ended_at = over.run_until_cancelled(undo).await.flatten();
        Some(FaultRecord { kind: planned.kind, service: service.clone(), landed, began_at, ended_at })
    };
    join_all(faults.iter().map(one)).await.into_iter().flatten().collect()
}

/// The proof that a fault has landed is what the kernel or the engine says of the service, before and after.
pub async fn land(stack: &Stack, service: &str, kind: FaultKind) -> Result<(), String> {
    let (fault, result) = match kind {
        FaultKind::Kill => (Fault::Kill, Condition::Ended),
        FaultKind::Stop | FaultKind::Restart => (Fault::Stop, Condition::Ended),
        FaultKind::Pause => (Fault::Pause, Condition::Paused),
    };
    let expect = async |wanted, when| match stack.condition(service).await {
        Ok(found) if found == wanted => Ok(()),
        Ok(found) => Err(format!("{when}, the service was {found:?}").to_lowercase()),
        Err(error) => Err(error.to_string()),
    };
    expect(Condition::Running, "beforehand").await?;
    stack.fault(service, fault).await.map_err(|error| error.to_string())?;
    // A killed process counts as running until its last thread has ended.
    let deadline = Instant::now() + TAKING_HOLD;
    while expect(result, "afterwards").await.is_err() && Instant::now() < deadline {
        sleep(TAKING_HOLD / 500).await;
    }
    expect(result, "afterwards").await
}
