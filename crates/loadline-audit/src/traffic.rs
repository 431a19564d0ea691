//! Steady triggers that go on whatever the sender does, and the wait for all that they left owing.

use std::time::{Duration, Instant};

use futures_channel::mpsc;
use futures_util::{StreamExt, future::join_all};
use loadline_core::schedule::{Arrivals, Schedule, Shard};
use tokio_util::sync::CancellationToken;

use crate::{case::ActiveCase, session::Session};

/// Longer than any scenario.
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

impl Session<'_> {
    /// Triggers `open`'s job at --trigger-rate for as long as `work` takes.
    pub async fn under_traffic<T>(&self, open: &ActiveCase, work: impl Future<Output = T>) -> T {
        let (done, (due, numbers)) = (CancellationToken::new(), mpsc::unbounded());
        let schedule = Schedule::new(self.options.trigger_rate, LONGEST, Arrivals::Even, 0, Shard::WHOLE);
        // What is passed over in a stall is not sent, since the audit judges each trigger and not their rate.
        let pace = self.pacer.run(schedule, Instant::now(), move |slot| _ = due.unbounded_send(slot.number as u32 + 1));
        let traffic = numbers.for_each_concurrent(None, async |number| _ = self.trigger(open, number, u32::MAX).await);
        let work = async {
            let _stops = done.drop_guard_ref();
            work.await
        };
        tokio::join!(done.run_until_cancelled(pace), traffic, work).2
    }

    /// Waits until each of a case's executions has ended or is overdue, and closes it.
    pub async fn drain(&self, open: &ActiveCase) {
        // Statuses are read long after the callbacks, and so say nothing of the sender's lag.
        open.polled.set(false);
        self.await_owed(open).await;
        self.close(open);
    }

    pub async fn await_owed(&self, open: &ActiveCase) {
        self.settle_statuses(open).await;
        let members = open.members.borrow().clone();
        let owed = members.into_iter().filter(|position| self.is_owed(*position));
        join_all(owed.map(|position| self.follow(open, position, None))).await;
    }
}
