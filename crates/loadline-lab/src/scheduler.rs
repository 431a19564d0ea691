//! `serve scheduler`: a stand-in for CronLite, which turns cron fires and manual triggers into signed callbacks.
//!
//! All state is in the database. An instance only borrows work from it, under leases that run out if it dies.

mod api;
mod args;
mod cron;
mod defect;
mod delivery;
mod dispatcher;
mod intake;
mod job;
mod leader;
mod ledger;
mod metrics;
mod store;
mod webhook;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Interval, MissedTickBehavior, interval, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{Drain, ServeError, listen::Listener};
pub use args::SchedulerArgs;
pub use defect::Defect;
use defect::Defects;
use leader::Leadership;
use ledger::Ledger;
use metrics::Metrics;
pub use store::OpenError;
use store::Store;
use webhook::Courier;

/// How soon a write that must succeed is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a stopping instance spends handing back the deliveries that it cut short.
const HAND_BACK: Duration = Duration::from_secs(1);

struct Scheduler {
    args: SchedulerArgs,
    store: Store,
    defects: Defects,
    metrics: Metrics,
    courier: Courier,
    ledger: Ledger,
    leadership: Leadership,
    /// An execution may have become due.
    work: Notify,
    /// Take on nothing new.
    draining: CancellationToken,
    /// Hang up on the callbacks still in flight.
    out_of_time: CancellationToken,
}

pub(crate) async fn start(args: SchedulerArgs, listener: Listener) -> Result<Drain, ServeError> {
    if args.api_key.is_none() && !listener.address.ip().is_loopback() {
        return Err(ServeError::NoKey(listener.address));
    }
    let defects = Defects::new(&args.defects);
    let scheduler = Arc::new(Scheduler {
        store: Store::open(&args.database_url, args.db_timeout, defects.status_column()).await?,
        defects,
        metrics: Metrics::new(),
        courier: Courier::new(args.workers.into()),
        ledger: Ledger::default(),
        leadership: Leadership::default(),
        work: Notify::new(),
        draining: CancellationToken::new(),
        out_of_time: CancellationToken::new(),
        args,
    });
    tokio::spawn(defect::watch_for_faults(scheduler.clone()));
    tokio::spawn(ledger::keep(scheduler.clone()));
    tokio::spawn(cron::tick(scheduler.clone()));
    tokio::spawn(leader::reconcile(scheduler.clone()));
    let campaign = tokio::spawn(leader::campaign(scheduler.clone()));
    let dispatcher = tokio::spawn(dispatcher::dispatch(scheduler.clone()));
    tokio::spawn(listener.route(api::router(scheduler.clone())));

    Ok(Box::pin(async move {
        scheduler.draining.cancel();
        let finished = async {
            let _ = tokio::join!(campaign, dispatcher);
            scheduler.ledger.settled().await;
        };
        if timeout(scheduler.args.drain_timeout, finished).await.is_err() {
            scheduler.out_of_time.cancel();
            // What cannot be handed back now is requeued when its lease runs out.
            let _ = timeout(HAND_BACK, scheduler.ledger.settled()).await;
        }
    }))
}

/// Ticks at once, and does not make up for the ticks that a pause took.
fn every(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
