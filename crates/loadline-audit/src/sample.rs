//! A sample: trigger one execution, and wait for as long as the sender still owes something for it.

use std::time::Duration;

use futures_util::{StreamExt, future::ready, stream};
use loadline_core::moment::Moment;
use loadline_history::{Execution, Id, Next, ReceiverReply, ScenarioStatus, Trigger, TriggerOutcome};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    CallbackProgress,
    case::ActiveCase,
    session::{RATE_LIMIT_TRIES, Session},
};

/// A scenario with more executions than this settles its statuses in bulk, so that polling does not become the load.
pub(super) const MOST_POLLED: u32 = 100;
/// While a callback is owed, the status is read this rarely, only to learn early that none will come.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the receiver still expects of one execution.
pub(super) struct Expectation {
    pub owes_callback: bool,
    /// Its last sign of life.
    pub since: Moment,
    /// When that callback, or else a terminal status, is overdue.
    pub deadline: Moment,
}

pub(super) fn new_correlation_id() -> Id {
    uuid::Uuid::new_v4().to_string().into()
}

impl Session<'_> {
    /// Runs `count` samples with at most `level` awaiting a callback, and closes the case.
    pub async fn samples(&self, open: &ActiveCase, count: u32, level: u32) {
        self.history.borrow_mut().cases[open.number()].concurrency = level;
        let slots = Semaphore::new(level as usize);
        let numbers = stream::iter(1..=count).take_while(|_| ready(!open.halted.get()));
        // A sample gives up its slot before its status is polled.
        let room = level + if open.polled.get() { MOST_POLLED } else { 0 };
        let sample = async |number| self.sample(open, number, level, slots.acquire().await.ok()).await;
        numbers.for_each_concurrent(room as usize, sample).await;
        if !open.polled.get() {
            self.settle_statuses(open).await;
        }
        self.close(open);
    }

    /// Number 0 is a warm-up.
    pub async fn sample(&self, open: &ActiveCase, number: u32, level: u32, slot: Option<SemaphorePermit<'_>>) {
        if let Some(position) = self.trigger(open, number, level).await {
            self.follow(open, position, slot).await;
        }
    }

    /// Returns the execution's position in the history, if the trigger was accepted.
    pub async fn trigger(&self, open: &ActiveCase, number: u32, level: u32) -> Option<usize> {
        for tries in 1.. {
            self.respect_rate_limit().await;
            if open.halted.get() {
                break;
            }
            let correlation_id = new_correlation_id();
            let own_id = self.remote.sender.takes_ids.then(|| correlation_id.clone());
            own_id.iter().for_each(|id| self.receiver.expect(id, open.hook.clone()));
            // Recorded before it is sent, so that an interruption leaves it as unknown.
            let now = self.clock.now();
            let sent = Trigger {
                started_at: now,
                ended_at: now,
                outcome: TriggerOutcome::Unknown,
                status_code: None,
                error: None,
            };
            let execution = Execution {
                sample: number,
                warmup: number == 0,
                correlation_id: Some(correlation_id.clone()),
                id: own_id,
                trigger: Some(sent),
                ..Execution::default()
            };
            let position = self.add_execution(open, execution);
            let triggered = self.remote.trigger(&open.job, &correlation_id, number).await;
            {
                let execution = &mut self.history.borrow_mut().executions[position];
                (execution.id, execution.trigger) = (triggered.id, Some(triggered.trigger));
            }

            let Some(why) = self.remote.explain(&triggered.reply) else { return Some(position) };
            if !self.met_rate_limit(&triggered.reply) {
                // Not even a 401 is final then: some senders say that when their database is down.
                if self.may_have_met_fault(now) {
                    break;
                }
                open.failures.borrow_mut().get_or_insert((why, 0)).1 += 1;
                open.halted.update(|halted| halted || matches!(triggered.reply.status, Some(401 | 403)));
                break;
            }
            // Concurrent samples that wait out a limit would measure the limit.
            if (level > 1 || tries == RATE_LIMIT_TRIES) && !open.halted.replace(true) {
                self.mark(ScenarioStatus::Inconclusive, format!("a trigger was not sent again: {why}"));
            }
        }
        None
    }

    pub fn add_execution(&self, open: &ActiveCase, execution: Execution) -> usize {
        let executions = &mut self.history.borrow_mut().executions;
        open.members.borrow_mut().push(executions.len());
        executions.push(Execution { case: open.hook.case, ..execution });
        executions.len() - 1
    }

    pub fn id_at(&self, position: usize) -> Option<Id> {
        self.history.borrow().executions[position].id.clone()
    }

    pub fn expectation(&self, open: &ActiveCase, position: usize, progress: CallbackProgress) -> Expectation {
        let promises = &self.remote.sender.promises;
        let history = self.history.borrow();
        let began = history.executions[position].owed_from(&history.cases[open.number()]);
        let (owes_callback, since, wait) = match progress {
            CallbackProgress { attempts: 0, .. } => {
                let wait = if open.hook.script.is_empty() { promises.closed_port_wait() } else { Duration::ZERO };
                (true, began, wait)
            }
            CallbackProgress { accepted: true, at, .. } => (false, at, Duration::ZERO),
            CallbackProgress { reply: ReceiverReply::Open, at, .. } => {
                (true, at, open.hook.script.iter().map(|reply| reply.delay).fold(promises.reply_timeout, Duration::max))
            }
            CallbackProgress { reply, attempts, at, .. } => match promises.after(reply, attempts as usize) {
                Next::Retry { latest, .. } => (true, at, latest),
                Next::GiveUp | Next::Unpromised => (false, at, Duration::ZERO),
            },
        };
        Expectation { owes_callback, since, deadline: history.deadline(promises, began, since + wait) }
    }

    /// Returns when the execution has ended or is overdue. The checker, not this, says which.
    pub async fn follow(&self, open: &ActiveCase, position: usize, mut slot: Option<SemaphorePermit<'_>>) {
        let Some(id) = self.id_at(position) else { return };
        let polled = open.polled.get() && self.remote.sender.status.is_some();
        loop {
            let progress = self.receiver.progress(&id);
            let Expectation { owes_callback, since, deadline } = self.expectation(open, position, progress);
            let now = self.clock.now();
            let (silence, is_overdue) = (now.since(since), now >= deadline);
            if !owes_callback {
                drop(slot.take());
            }
            let is_held = progress.attempts > 0 && progress.reply == ReceiverReply::Open;
            let should_look = polled && !is_held && (!owes_callback || is_overdue || silence >= PATIENCE);
            if (should_look && self.look(open, &[position]).await.is_empty())
                || is_overdue
                || !(polled || owes_callback)
            {
                return;
            }
            let pause = (silence / 10).max(if owes_callback { PATIENCE } else { self.options.poll_interval });
            let wake = if polled { deadline.min(self.clock.now() + pause) } else { deadline };
            let _ = tokio::time::timeout_at(self.clock.instant(wake), self.receiver.changed(&id, progress)).await;
        }
    }
}
