//! Stores manual triggers. Those that arrive during one commit share the next.

use std::sync::Arc;

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Scheduler, store::NewExecution};

const MAX_BATCH: usize = 512;

pub struct Intake {
    scheduler: Arc<Scheduler>,
    queue: mpsc::Sender<(NewExecution, oneshot::Sender<bool>)>,
}

impl Intake {
    pub(super) fn start(scheduler: Arc<Scheduler>) -> Self {
        let (queue, mut waiting) = mpsc::channel(MAX_BATCH);
        let intake = Self { scheduler: scheduler.clone(), queue };
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, MAX_BATCH).await > 0 {
                // A caller that has given up must not be surprised by a callback.
                let (executions, replies): (Vec<_>, Vec<_>) =
                    batch.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip();
                if let Ok(stored) = scheduler.store.emit(&executions).await {
                    scheduler.work.notify_one();
                    for (execution, reply) in executions.iter().zip(replies) {
                        let _ = reply.send(stored.contains(&execution.id));
                    }
                }
            }
        });
        intake
    }

    /// `Some(true)` once it is committed, `Some(false)` if its job is paused or absent, `None` if the database failed.
    pub async fn submit(&self, execution: NewExecution) -> Option<bool> {
        let (reply, stored) = oneshot::channel();
        timeout(self.scheduler.args.db_timeout, self.queue.send((execution, reply))).await.ok()?.ok()?;
        // The store bounds this wait. Leaving sooner would report a failure for a trigger that may yet be committed.
        stored.await.ok()
    }
}
