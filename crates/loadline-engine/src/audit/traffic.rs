//! Steady triggers that go on whatever the sender does, and the wait for all that they left owing.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream};
use tokio_util::sync::CancellationToken;

use super::{case::Open, session::Session};

impl Session<'_> {
    /// Triggers `open`'s job at --trigger-rate for as long as `work` takes.
    pub async fn under_traffic<T>(&self, open: &Open, work: impl Future<Output = T>) -> T {
        let (began, done) = (self.clock.now(), CancellationToken::new());
        let due = async |number: u32| {
            let after = Duration::from_secs_f64(f64::from(number - 1) / self.options.trigger_rate.get());
            self.clock.sleep_until(began + after).await;
            number
        };
        let numbers = stream::iter(1..).then(due).take_until(done.cancelled());
        let traffic = numbers.for_each_concurrent(None, async |number| _ = self.trigger(open, number, u32::MAX).await);
        let work = async {
            let _stops = done.drop_guard_ref();
            work.await
        };
        tokio::join!(traffic, work).1
    }

    /// Waits until each of a case's executions has ended or is overdue, and closes it.
    pub async fn drain(&self, open: &Open) {
        // Statuses are read long after the callbacks, and so say nothing of the sender's lag.
        open.polled.set(false);
        self.await_owed(open).await;
        self.close(open);
    }

    pub async fn await_owed(&self, open: &Open) {
        self.settle_statuses(open).await;
        let members = open.members.borrow().clone();
        let owed = members.into_iter().filter(|position| self.is_owed(*position));
        join_all(owed.map(|position| self.follow(open, position, None))).await;
    }
}
