//! Status look-ups: one at a time at low volume, and by the page otherwise.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream};
use loadline_config::template::Value;
use loadline_history::{Id, ScenarioStatus, SenderTimes, State, Status, TriggerOutcome};
use loadline_plan::sender::{Api, Given, SenderOperation};

use crate::{ApiReply, Looked, case::ActiveCase, session::Session};

/// At volume and with no list, one execution in this many is looked up, and every one that was not delivered.
const SAMPLING: usize = 25;
const LOOK_UPS_AT_ONCE: usize = 8;

impl Session<'_> {
    /// Looks at widening intervals, until every status is terminal or overdue.
    pub async fn settle_statuses(&self, open: &ActiveCase) {
        let (mut pending, mut pause) = (self.unsettled(open), self.options.poll_interval);
        // Many pages are slow to read, and so are read more rarely.
        let longest_pause = pause.max(Duration::from_millis(1000 + open.members.borrow().len() as u64));
        let deadline = |position: &usize| {
            let progress = self.id_at(*position).map(|id| self.receiver.progress(&id)).unwrap_or_default();
            self.expectation(open, *position, progress).deadline
        };
        while let Some(deadline) = pending.iter().map(deadline).max() {
            self.clock.sleep_until(deadline.min(self.clock.now() + pause)).await;
            let is_last = self.clock.now() >= deadline;
            (pending, pause) = (self.look(open, &pending).await, (pause * 4).min(longest_pause));
            if is_last {
                break;
            }
        }
    }

    /// After the quiet period, reads what has not settled, and then the database.
    pub async fn last_look(&self) {
        let cases = self.cases.borrow().clone();
        for open in cases.iter().filter(|open| self.history.borrow().cases[open.number()].recurrence.is_some()) {
            self.current.set(open.scenario);
            self.find_fires(open).await.unwrap_or_else(|why| self.mark(ScenarioStatus::Inconclusive, why));
        }
        self.receiver.with_callbacks(|callbacks| self.history.borrow_mut().settle_unknown_triggers(callbacks));
        for open in cases {
            self.current.set(open.scenario);
            // Nothing has followed these yet, and one may have only just arrived.
            if open.members.borrow().iter().any(|at| self.outcome(*at) == TriggerOutcome::Unknown && self.is_owed(*at))
            {
                self.await_owed(&open).await;
            }
            let pending = self.look(&open, &self.unsettled(&open)).await;
            if let Some(why) = open.status_error.take().filter(|_| !pending.is_empty()) {
                self.mark(ScenarioStatus::Inconclusive, format!("statuses could not be read: {why}"));
            }
            if let Err(why) = self.read_database(&open).await {
                self.mark(ScenarioStatus::Inconclusive, why);
            }
        }
    }

    /// The executions whose status is wanted and not yet terminal.
    fn unsettled(&self, open: &ActiveCase) -> Vec<usize> {
        let (history, members) = (self.history.borrow(), open.members.borrow());
        let wants_all = open.polled.get() || self.remote.sender.instances[0].list.is_some();
        let is_wanted = |(number, position): &(usize, &usize)| {
            let execution = &history.executions[**position];
            let is_delivered = || execution.id.as_ref().is_some_and(|id| self.receiver.progress(id).accepted);
            let is_unusual = || self.outcome(**position) == TriggerOutcome::Unknown || !is_delivered();
            self.is_owed(**position) && (wants_all || number % SAMPLING == 0 || is_unusual())
        };
        let members = members.iter().enumerate().filter(|_| self.remote.sender.status.is_some());
        members.filter(is_wanted).map(|(_, position)| *position).collect()
    }

    fn outcome(&self, position: usize) -> TriggerOutcome {
        self.history.borrow().executions[position].outcome()
    }

    /// Whether the sender has taken it, as its reply or a callback shows, and has not been seen to finish with it.
    pub fn is_owed(&self, position: usize) -> bool {
        let is_taken = match self.outcome(position) {
            TriggerOutcome::Accepted => true,
            TriggerOutcome::Unknown => self.id_at(position).is_some_and(|id| self.receiver.progress(&id).attempts > 0),
            TriggerOutcome::Refused => false,
        };
        is_taken && !self.is_settled(position)
    }

    fn is_settled(&self, position: usize) -> bool {
        self.history.borrow().executions[position].status.as_ref().is_some_and(|status| status.state.is_terminal())
    }

    /// Reads the statuses of `wanted` in the fewest requests. Returns those that are still not terminal.
    pub async fn look(&self, open: &ActiveCase, wanted: &[usize]) -> Vec<usize> {
        let (api, Some(shape)) = (&self.remote.sender.instances[0], &self.remote.sender.status) else {
            return Vec::new();
        };
        let pages = open.members.borrow().len().div_ceil(shape.page_size as usize);
        let mut unseen: HashMap<_, _> = wanted.iter().filter_map(|at| Some((self.id_at(*at)?, *at))).collect();
        open.status_error.take();
        if api.list.is_some() && unseen.len() > if api.status.is_some() { pages } else { 0 } {
            let note = |looked: Looked, reply: &ApiReply| {
                if let Some(position) = looked.id.as_ref().and_then(|id| unseen.remove(id)) {
                    self.note(position, looked, reply, open.polled.get());
                }
                !unseen.is_empty()
            };
            open.status_error.replace(self.list(open, note).await.err());
        }
        // Pages can shift under a reader, so what they left out is asked for by its id.
        if open.status_error.borrow().is_none() {
            let look = async |(id, position): (Id, usize)| {
                let given = [("execution_id", Value::text(&*id))];
                let Some(reply) = self.ask(|api| &api.status, open, &given).await else { return };
                match self.remote.one(&reply) {
                    Ok(looked) => self.note(position, looked, &reply, open.polled.get()),
                    Err(why) => drop(open.status_error.replace(Some(why))),
                }
            };
            stream::iter(unseen).for_each_concurrent(LOOK_UPS_AT_ONCE, look).await;
        }
        wanted.iter().copied().filter(|position| !self.is_settled(*position)).collect()
    }

    /// Shows each of a job's executions to `visit`, for as long as it returns true.
    pub async fn list(
        &self,
        open: &ActiveCase,
        mut visit: impl FnMut(Looked, &ApiReply) -> bool,
    ) -> Result<(), String> {
        let sender = &self.remote.sender;
        let (Some(list), Some(shape)) = (&sender.instances[0].list, &sender.status) else { return Ok(()) };
        let size = shape.page_size;
        // Bounded, in case the sender ignores the offset.
        let most_pages = if list.uses("offset") { open.members.borrow().len() as u32 / size + 10 } else { 1 };
        for page in 0..most_pages {
            let paging = [("limit", Value::number(size)), ("offset", Value::number(page * size))];
            let Some(reply) = self.ask(|api| &api.list, open, &paging).await else { break };
            let items = self.remote.page(&reply)?;
            let is_full = items.len() >= size as usize;
            if !(items.into_iter().all(|looked| visit(looked, &reply)) && is_full) {
                break;
            }
        }
        Ok(())
    }

    /// `None` if the sender has no such operation.
    async fn ask(
        &self,
        pick: fn(&Api) -> &Option<SenderOperation>,
        open: &ActiveCase,
        more: Given<'_>,
    ) -> Option<ApiReply> {
        let count = |_: &ApiReply| self.observations.borrow_mut().status_requests += 1;
        self.remote.at_any(async |api| Some(self.retry_on_429(pick(api).as_ref()?, &open.job, more, count).await)).await
    }

    fn note(&self, position: usize, Looked { state, text, times, .. }: Looked, reply: &ApiReply, polled: bool) {
        let execution = &mut self.history.borrow_mut().executions[position];
        let earlier = execution.status.as_ref();
        let pending_at = earlier.filter(|status| status.state == State::Pending).map(|status| status.seen_at);
        // Each time is the one that cannot wrong the sender: it was terminal by the reply, or pending at the request.
        let seen_at = if state.is_terminal() { reply.ended_at } else { reply.started_at };
        execution.status = Some(Status { state, text, seen_at, pending_at, polled });
        fill(&mut execution.times, times);
    }
}

pub(super) fn fill(known: &mut SenderTimes, more: SenderTimes) {
    known.scheduled_at = known.scheduled_at.or(more.scheduled_at);
    known.fired_at = known.fired_at.or(more.fired_at);
    known.created_at = known.created_at.or(more.created_at);
}
