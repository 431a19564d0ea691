//! The one open loop: gives each slot of a schedule when it is due, whatever became of the earlier ones.

use std::{
    io,
    time::{Duration, Instant},
};

use loadline_core::schedule::Schedule;
use tokio::task::yield_now;

use super::timer::Timer;

/// A slot that is reached later than this is missed: sending it would only make a burst.
const TOO_LATE: Duration = Duration::from_millis(100);
/// At high rates, slots this close together share a wake-up. A wake-up costs as much as a request.
const COALESCE: Duration = Duration::from_micros(200);
/// When catching up, replies are read after this many slots, so that their connections serve the next ones.
const BATCH: u32 = 32;

/// Serves one task at a time.
pub struct Pacer(Timer);

#[derive(Debug, Clone, Copy)]
pub struct Due {
    /// In the schedule.
    pub number: u64,
    pub at: Instant,
    /// If it was reached too late to be sent: how many more slots were, which have been passed over.
    pub missed_with: Option<u64>,
}

impl Pacer {
    pub fn new() -> io::Result<Self> {
        Timer::new().map(Self)
    }

    /// Due times count from `start`. Dropping it ends the schedule early.
    pub async fn run(&self, mut schedule: Schedule, start: Instant, mut begin: impl FnMut(Due)) {
        let (mut now, mut batch) = (Instant::now(), 0);
        while let Some(slot) = schedule.next() {
            let at = start + slot.due;
            if at > now || batch == BATCH {
                if at > now {
                    self.0.sleep_until(at.max(now + COALESCE)).await;
                } else {
                    yield_now().await;
                }
                (now, batch) = (Instant::now(), 0);
                while at > now {
                    self.0.sleep_until(at).await;
                    now = Instant::now();
                }
            }
            batch += 1;
            let missed_with = (now - at > TOO_LATE).then(|| schedule.skip_to(now - TOO_LATE - start));
            begin(Due { number: slot.number, at, missed_with });
        }
    }

    pub(super) async fn sleep_until(&self, deadline: Instant) {
        while Instant::now() < deadline {
            self.0.sleep_until(deadline).await;
        }
    }
}
