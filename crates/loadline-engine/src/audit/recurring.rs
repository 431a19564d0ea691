//! The `recurring` scenario: a job that fires by the sender's own clock.

use std::{collections::HashSet, time::Duration};

use futures_util::future::join_all;
use loadline_core::delivery::{Execution, Id, Moment, Recurrence, ScenarioStatus, SenderTimes};

use super::{
    case::{Open, Opening},
    session::Session,
};

const LISTING_PERIOD: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub async fn recurring(&self) -> Result<(), String> {
        let (sender, api) = (&self.remote.sender, self.remote.api());
        let (Some(every), Some(stop)) = (sender.fires_every, &api.recurring_stop) else {
            self.mark(ScenarioStatus::Skipped, "the sender file has no `recurring`");
            return Ok(());
        };
        let open =
            self.open(Opening { setup: api.recurring_setup.as_ref(), ..Opening::accepting("recurring") }).await?;
        let (from, count) = (self.clock.now(), self.options.sample_count);
        let recurrence = Recurrence { every, from, until: from.floor(every) + every * count };
        self.history.borrow_mut().cases[open.number()].recurrence = Some(recurrence);

        for (number, due) in (1..).zip(recurrence.due()) {
            (self.progress)(&format!("recurring: fire {number} of {count} is due at {}", due.timestamp()));
            // The first listing comes late, so that it does not compete with the fire that it looks for.
            while !self.has_fired(&open, due) && self.clock.now() < due + sender.promises.timeout {
                self.clock.sleep_until(self.clock.now().max(due) + LISTING_PERIOD.min(every / 4)).await;
                self.find_fires(&open).await;
            }
            if let Some(why) = open.status_error.take().filter(|_| !self.has_fired(&open, due)) {
                return Err(format!("the job's executions could not be listed: {why}"));
            }
        }
        self.require("stop", &self.call(stop, &open.job).await)?;
        self.find_fires(&open).await;
        // Statuses are read long after the callbacks, and so say nothing of the sender's lag.
        open.polled.set(false);
        let members = open.members.borrow().clone();
        join_all(members.into_iter().map(|position| self.follow(&open, position, None))).await;
        self.settle_statuses(&open).await;
        self.close(&open);
        Ok(())
    }

    fn has_fired(&self, open: &Open, due: Moment) -> bool {
        let executions = &self.history.borrow().executions;
        open.members.borrow().iter().any(|position| executions[*position].times.scheduled_at == Some(due))
    }

    /// Adds the executions that are new: from the sender's list, or with none from the callbacks.
    pub async fn find_fires(&self, open: &Open) {
        let sender = &self.remote.sender;
        let members = open.members.borrow().clone();
        let mut known: HashSet<_> = members.into_iter().filter_map(|position| self.id_at(position)).collect();
        let mut add = |id: Id, times| {
            if known.insert(id.clone()) {
                let sample = known.len() as u32;
                self.add_execution(open, Execution { sample, id: Some(id), times, ..Execution::default() });
            }
        };
        let lists_times = sender.status.as_ref().is_some_and(|shape| shape.scheduled_at.is_some());
        if lists_times && sender.instances[0].list.is_some() {
            open.status_error.take();
            let visit = |looked: loadline_delivery::Looked, _: &_| {
                looked.id.into_iter().for_each(|id| add(id, looked.times));
                true
            };
            self.list(open, visit).await;
        } else {
            for (id, arrived) in self.receiver.arrivals(open.hook.case) {
                let scheduled_at = sender.fires_every.map(|every| arrived.floor(every));
                add(id, SenderTimes { scheduled_at, ..SenderTimes::default() });
            }
        }
    }
}
