//! Injects a scenario's faults into its stack while a stage runs.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use loadline_core::fault::{Fault, FaultRecord};
use loadline_stack::Stack;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Times count from this call. Once `over` is cancelled nothing more is begun, and removing the stack ends
/// what is still in force. A fault whose time never came has no record.
pub async fn inject(stack: &Stack, faults: &[(Duration, Fault)], over: &CancellationToken) -> Vec<FaultRecord> {
    let one = async |(at, fault): &(Duration, Fault)| {
        over.run_until_cancelled(sleep(*at)).await?;
        let (service, began_at) = (fault.target.name(), Timestamp::now().into());
        let mut record = FaultRecord { kind: fault.kind, service: service.to_owned(), began_at, ..Default::default() };
        record.landed = stack.inject(service, fault.kind).await.is_ok();
        let undo = async {
            sleep(fault.length?).await;
            record.lifted_at = Some(Timestamp::now().into());
            stack.heal(service).await.ok().map(|()| Timestamp::now().into())
        };
        record.ended_at = over.run_until_cancelled(undo).await.flatten();
        Some(record)
    };
    join_all(faults.iter().map(one)).await.into_iter().flatten().collect()
}
