//! The claims that this instance holds. It renews each until its outcome is in the database, however long that takes.

use std::{
    collections::HashSet,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::{
    sync::Notify,
    time::{sleep, timeout_at},
};

use super::{
    RETRY_PAUSE, Scheduler,
    defect::Defect,
    store::{Lease, Outcome},
};

/// Outcomes that end within this time share a commit.
const GATHER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Ledger {
    entries: Mutex<Entries>,
    reported: Notify,
}

#[derive(Default)]
struct Entries {
    held: HashSet<Lease>,
    unrecorded: Vec<Outcome>,
}

impl Ledger {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hold(&self, lease: &Lease) {
        self.entries().held.insert(lease.clone());
    }

    pub fn forget(&self, lease: &Lease) {
        self.entries().held.remove(lease);
    }

    pub fn report(&self, outcome: Outcome) {
        self.entries().unrecorded.push(outcome);
        self.reported.notify_one();
    }

    pub async fn settled(&self) {
        while !self.entries().held.is_empty() {
            sleep(GATHER).await;
        }
    }
}

/// One task both renews and records, because two could deadlock on each other's rows.
pub(super) async fn keep(scheduler: Arc<Scheduler>) {
    let Scheduler { args, store, ledger, defects, .. } = &*scheduler;
    let (mut renew_at, mut outcomes) = (Instant::now(), Vec::new());
    loop {
        let now = Instant::now();
        if now >= renew_at {
            let held: Vec<_> = ledger.entries().held.iter().cloned().collect();
            let needless = held.is_empty() || defects.has(Defect::NoLeaseRenewal);
            let renewed = needless || store.renew(&held, args.lease, args.db_timeout).await.is_ok();
            renew_at = now + if renewed { args.lease / 3 } else { RETRY_PAUSE };
        }
        outcomes.append(&mut mem::take(&mut ledger.entries().unrecorded));
        if outcomes.is_empty() {
            let _ = timeout_at(renew_at.into(), ledger.reported.notified()).await;
            sleep(GATHER).await;
        } else if store.record(&outcomes).await.is_ok() {
            for outcome in outcomes.drain(..) {
                ledger.forget(&outcome.lease);
            }
            sleep(GATHER).await;
        } else {
            sleep(RETRY_PAUSE).await;
        }
    }
}
