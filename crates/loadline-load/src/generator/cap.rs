//! A search's cap on the requests that one thread has at the target. The rest wait here in order, as they would in the
//! target's own queue, so their latency is the same and the target is not buried.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Instant,
};

use loadline_core::schedule::Shard;
use loadline_net::{Failure, Trace};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// With a smaller share, one thread's requests would wait while the target had room.
const LEAST_SHARE: u64 = 3;

#[derive(Default)]
pub struct Cap {
    places: RefCell<Option<Arc<Semaphore>>>,
    is_withdrawing: Cell<bool>,
}

impl Cap {
    pub fn begin_stage(&self, cap: Option<u64>, shard: Shard) {
        let share = cap.map(|cap| cap.div_ceil(shard.of).clamp(LEAST_SHARE, Semaphore::MAX_PERMITS as u64));
        self.places.replace(share.map(|share| Arc::new(Semaphore::new(share as usize))));
        self.is_withdrawing.set(false);
    }

    /// Operations that have sent nothing yet are given up. Flows that have begun go on.
    pub fn withdraw(&self) {
        self.is_withdrawing.set(true);
    }

    /// A place at the target, until it is dropped.
    pub async fn enter(
        &self,
        is_first_step: bool,
        deadline: Instant,
        trace: &Trace,
    ) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        let Some(places) = self.places.borrow().clone() else { return Ok(None) };
        if let Ok(place) = places.clone().try_acquire_owned() {
            return Ok(Some(place));
        }
        // Each place is given back within its request's timeout, so this wait is bounded.
        let place = Box::pin(places.acquire_owned()).await.ok();
        if is_first_step && self.is_withdrawing.get() {
            return Err(Failure::Withdrawn);
        }
        trace.held_back();
        let now = Instant::now();
        if now >= deadline {
            trace.stop(now);
            return Err(Failure::Timeout);
        }
        Ok(place)
    }
}
