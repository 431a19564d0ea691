//! Leader election, by a lease in the database, and the reconciler that only the leader runs.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::sleep_until;

use super::{Scheduler, defect::Defect, every, new_id, store::Status};

/// After an outage every lease looks abandoned. Live instances get at least this long to record and renew.
const MIN_GRACE: Duration = Duration::from_secs(1);

/// An unbroken spell as leader.
#[derive(Debug, Clone, Copy)]
pub struct Office {
    /// Counts the spells of all instances, from 1.
    pub term: i64,
    pub since: Timestamp,
    until: Instant,
}

#[derive(Default)]
pub struct Leadership(Mutex<Option<Office>>);

impl Leadership {
    /// Asks the clock each time, so that a process that was stopped knows at once that it no longer leads.
    pub fn office(&self) -> Option<Office> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).filter(|office| Instant::now() < office.until)
    }

    fn set(&self, office: Option<Office>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = office;
    }
}

pub(super) async fn campaign(scheduler: Arc<Scheduler>) {
    let Scheduler { args, store, leadership, .. } = &*scheduler;
    let (candidate, heartbeat) = (new_id(), args.leader_heartbeat_interval);
    while !scheduler.draining.is_cancelled() {
        let (asked, now) = (Instant::now(), Timestamp::now());
        let mut result = store.campaign(&candidate, now, now + 4 * heartbeat, 2 * heartbeat).await;
        if scheduler.defects.provoked(Defect::TwoLeaders) {
            result = result.map(|term| term.or(Some(1)));
        }
        let pause = match result {
            Ok(Some(term)) => {
                let since = leadership.office().map(|office| office.since).unwrap_or_else(|| {
                    scheduler.metrics.acquisitions.inc();
                    Timestamp::now()
                });
                // Ends half a heartbeat before anyone else may take over.
                leadership.set(Some(Office { term, since, until: asked + heartbeat * 7 / 2 }));
                heartbeat
            }
            Ok(None) => {
                leadership.set(None);
                args.leader_retry_interval
            }
            Err(_) => heartbeat,
        };
        scheduler.draining.run_until_cancelled(sleep_until((asked + pause).into())).await;
    }
    leadership.set(None);
    // If this fails, the office runs out by itself.
    let _ = store.resign(&candidate, heartbeat).await;
}

pub(super) async fn reconcile(scheduler: Arc<Scheduler>) {
    let Scheduler { args, store, defects, .. } = &*scheduler;
    if !args.reconcile || defects.has(Defect::NoReconciler) {
        return;
    }
    let status = if defects.has(Defect::MarkBeforeSend) { Status::Delivered } else { Status::Emitted };
    let (mut ticks, grace) = (every(args.reconcile_interval), MIN_GRACE.max(args.lease / 3));
    loop {
        ticks.tick().await;
        let now = Timestamp::now();
        if scheduler.leadership.office().is_some_and(|office| office.since + grace <= now)
            && let Ok(count @ 1..) = store.take_back_expired(now, status).await
        {
            scheduler.metrics.requeued.inc_by(count as u64);
            scheduler.work.notify_one();
        }
    }
}
