//! The `recurring` scenario: a job that fires by the sender's own clock.

use std::{collections::HashSet, rc::Rc, time::Duration};

use loadline_core::moment::Moment;
use loadline_history::{Execution, Id, Recurrence, ScenarioStatus, SenderTimes};
use loadline_plan::sender::Api;

use crate::{
    Looked,
    case::{ActiveCase, Opening},
    sample::new_correlation_id,
    session::Session,
};

const LISTING_PERIOD: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub async fn recurring(&self) -> Result<(), String> {
        let (Some(open), Some(every)) = (self.open_recurring().await?, self.remote.sender.fires_every) else {
            self.mark(ScenarioStatus::Skipped, "the sender file has no `recurring`");
            return Ok(());
        };
        self.follow_fires(&open, self.clock.now().floor(every) + every * self.options.sample_count).await
    }

    /// `None` if the sender has no jobs that fire by themselves.
    pub async fn open_recurring(&self) -> Result<Option<Rc<ActiveCase>>, String> {
        let (Some(every), Some(setup)) = (self.remote.sender.fires_every, &self.remote.api().recurring_setup) else {
            return Ok(None);
        };
        let open = self.open(Opening { setup: Some(setup), ..Opening::accepting("recurring") }).await?;
        let from = self.clock.now();
        self.history.borrow_mut().cases[open.number()].recurrence =
            Some(Recurrence { every, from, until: from, listed_at: from });
        Ok(Some(open))
    }

    /// Waits for each fire that is due by `until` and for its delivery, stops the job and closes the case.
    pub async fn follow_fires(&self, open: &ActiveCase, until: Moment) -> Result<(), String> {
        let extend = |recurrence: &mut Recurrence| {
            recurrence.until = until;
            *recurrence
        };
        let recurrence = self.history.borrow_mut().cases[open.number()].recurrence.as_mut().map(extend);
        let Some(recurrence) = recurrence else { return Ok(()) };
        let (count, period) = (recurrence.due().count(), LISTING_PERIOD.min(recurrence.every / 4));
        for (number, due) in (1..).zip(recurrence.due()) {
            if due > self.clock.now() {
                (self.progress)(&format!("recurring: fire {number} of {count} is due at {}", due.timestamp()));
            }
            let deadline = self.history.borrow().deadline(&self.remote.sender.promises, due, due);
            let mut listed = Ok(());
            // The first listing comes late, so that it does not compete with the fire that it looks for.
            while !self.has_fired(open, due) && self.clock.now() < deadline {
                self.clock.sleep_until(self.clock.now().max(due) + period).await;
                listed = self.find_fires(open).await;
            }
            if !self.has_fired(open, due) {
                listed?;
            }
        }
        let stop = async |api: &Api| Some(self.call(api.recurring_stop.as_ref()?, &open.job).await);
        self.remote.at_any(stop).await.iter().try_for_each(|reply| self.require("stop", reply))?;
        // The case stays open after a failure, so that a fire that could not be seen is not called missed.
        self.find_fires(open).await?;
        self.drain(open).await;
        Ok(())
    }

    fn has_fired(&self, open: &ActiveCase, due: Moment) -> bool {
        let executions = &self.history.borrow().executions;
        open.members.borrow().iter().any(|position| executions[*position].times.scheduled_at == Some(due))
    }

    /// Adds the executions that are new: from the sender's list, or with none from the callbacks.
    pub async fn find_fires(&self, open: &ActiveCase) -> Result<(), String> {
        let asked_at = self.clock.now();
        let members = open.members.borrow().clone();
        let mut known: HashSet<_> = members.into_iter().filter_map(|position| self.id_at(position)).collect();
        let mut add = |id: Id, times| {
            if known.insert(id.clone()) {
                let (sample, correlation_id) = (known.len() as u32, Some(new_correlation_id()));
                self.add_execution(
                    open,
                    Execution { sample, correlation_id, id: Some(id), times, ..Execution::default() },
                );
            }
        };
        if self.lists_fires() {
            let visit = |looked: Looked, _: &_| {
                looked.id.into_iter().for_each(|id| add(id, looked.times));
                true
            };
            self.list(open, visit).await.map_err(|why| format!("the job's executions could not be listed: {why}"))?;
        } else {
            self.receiver.with_callbacks(|callbacks| {
                for callback in callbacks.iter().filter(|it| it.case == open.hook.case && it.is_authentic()) {
                    let scheduled_at = self.remote.sender.fires_every.map(|every| callback.arrived_at.floor(every));
                    add(callback.execution_id.clone(), SenderTimes { scheduled_at, ..SenderTimes::default() });
                }
            });
        }
        self.history.borrow_mut().cases[open.number()].recurrence.iter_mut().for_each(|it| it.listed_at = asked_at);
        Ok(())
    }

    pub fn lists_fires(&self) -> bool {
        let sender = &self.remote.sender;
        sender.instances[0].list.is_some() && sender.status.as_ref().is_some_and(|shape| shape.scheduled_at.is_some())
    }
}
