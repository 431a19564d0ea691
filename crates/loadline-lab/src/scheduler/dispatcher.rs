//! Claims as many due executions as there are idle workers.

use std::{iter, sync::Arc, time::Instant};

use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{RETRY_PAUSE, Scheduler, delivery::Delivery, new_id};

pub(super) async fn dispatch(scheduler: Arc<Scheduler>) {
    let Scheduler { args, store, draining, .. } = &*scheduler;
    let workers = Arc::new(Semaphore::new(args.workers.into()));
    while let Some(Ok(first)) = draining.run_until_cancelled(workers.clone().acquire_owned()).await {
        let mut idle: Vec<_> = iter::from_fn(|| workers.clone().try_acquire_owned().ok()).chain([first]).collect();
        let (token, claimed) = (new_id(), Instant::now());
        let Ok(claims) = store.claim(&token, idle.len(), args.lease).await else {
            // The claim may have been committed although its answer was lost.
            while store.release(&token).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
            sleep(RETRY_PAUSE).await;
            continue;
        };
        let more_may_be_due = claims.len() == idle.len();
        for (claim, worker) in claims.into_iter().zip(idle.drain(..)) {
            scheduler.ledger.hold(&claim.lease);
            tokio::spawn(Delivery::new(scheduler.clone(), claim, claimed).run(worker));
        }
        if !more_may_be_due {
            draining.run_until_cancelled(timeout(args.poll_interval, scheduler.work.notified())).await;
        }
    }
}
