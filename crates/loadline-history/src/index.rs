//! Joins each execution to its callbacks, once, for the checker and for every view.

use std::collections::HashMap;

use loadline_core::moment::Moment;

use crate::{Callback, Case, Execution, History, PREFLIGHT, ReceiverReply, StoredAttempt, TriggerOutcome};

pub struct Index<'a> {
    history: &'a History,
    /// Grouped by execution, each group in order of arrival. Those of no known execution come last, grouped by id.
    callbacks: Vec<&'a Callback>,
    /// Where each execution's group begins, and then where the unknown ones do.
    starts: Vec<usize>,
    /// In order, the executions whose id an earlier one has. That one gets all the callbacks.
    namesakes: Vec<usize>,
}

/// An execution and its callbacks.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub execution: &'a Execution,
    pub case: &'a Case,
    pub callbacks: &'a [&'a Callback],
}

/// An attempt as the receiver saw it, as the database has it, or both.
#[derive(Clone, Copy, Default)]
pub struct Attempt<'a> {
    /// From 1.
    pub number: usize,
    pub callback: Option<&'a Callback>,
    pub stored: Option<&'a StoredAttempt>,
    /// An earlier attempt had been accepted.
    pub duplicate: bool,
}

impl<'a> Index<'a> {
    pub fn new(history: &'a History) -> Self {
        let count = history.executions.len();
        let (mut owners, mut namesakes) = (HashMap::with_capacity(count), Vec::new());
        for (position, execution) in history.executions.iter().enumerate() {
            if execution.id.as_ref().is_some_and(|id| *owners.entry(&**id).or_insert(position) != position) {
                namesakes.push(position);
            }
        }
        let owner = |callback: &Callback| {
            let other = || owners.get(callback.other_id.as_deref()?);
            owners.get(&*callback.execution_id).or_else(other).copied().unwrap_or(count)
        };
        let mut owned: Vec<_> = history.callbacks.iter().map(|callback| (owner(callback), callback)).collect();
        owned.sort_by_key(|(owner, _)| *owner);
        let mut starts = vec![0; count + 1];
        owned.iter().filter(|(owner, _)| *owner < count).for_each(|(owner, _)| starts[owner + 1] += 1);
        (0..count).for_each(|position| starts[position + 1] += starts[position]);
        let mut callbacks: Vec<_> = owned.into_iter().map(|(_, callback)| callback).collect();
        callbacks[starts[count]..].sort_by_key(|callback| &callback.execution_id);
        Self { history, callbacks, starts, namesakes }
    }

    pub fn repeats_an_id(&self, position: usize) -> bool {
        self.namesakes.binary_search(&position).is_ok()
    }

    pub fn deliveries(&self) -> impl Iterator<Item = Delivery<'_>> {
        self.history.executions.iter().zip(self.starts.windows(2)).map(|(execution, group)| Delivery {
            execution,
            case: &self.history.cases[execution.case as usize],
            callbacks: &self.callbacks[group[0]..group[1]],
        })
    }

    /// The preflight's executions are judged, but are no samples.
    pub fn samples(&self) -> impl Iterator<Item = Delivery<'_>> {
        self.deliveries().filter(|delivery| delivery.case.scenario != PREFLIGHT)
    }

    /// The callbacks of each id that no execution has.
    pub fn unknown(&self) -> impl Iterator<Item = &[&'a Callback]> {
        self.callbacks[self.starts[self.starts.len() - 1]..].chunk_by(|a, b| a.execution_id == b.execution_id)
    }
}

impl<'a> Delivery<'a> {
    pub fn outcome(&self) -> TriggerOutcome {
        self.execution.outcome()
    }

    pub fn owed_from(&self) -> Moment {
        self.execution.owed_from(self.case)
    }

    /// When it was triggered, or due.
    pub fn began_at(&self) -> Moment {
        self.execution.trigger.as_ref().map_or(self.owed_from(), |trigger| trigger.started_at)
    }

    /// The position of the first callback that was answered with a 2xx.
    pub fn accepted(&self) -> Option<usize> {
        self.callbacks.iter().position(|callback| callback.reply.is_success())
    }

    pub fn attempts(&self) -> Vec<Attempt<'a>> {
        let stored = self.execution.stored.as_ref().map_or(&[][..], |stored| &stored.attempts);
        let mut unmatched: Vec<_> = stored.iter().collect();
        let mut attempts = Vec::with_capacity(self.callbacks.len());
        for callback in self.callbacks {
            // Where either side has no attempt ids, order is all that there is to go by.
            let same = |stored: &&StoredAttempt| match (&stored.attempt_id, &callback.attempt_id) {
                (Some(stored), Some(received)) => stored == received,
                _ => true,
            };
            let stored = unmatched.iter().position(same).map(|position| unmatched.remove(position));
            attempts.push(Attempt { callback: Some(callback), stored, ..Attempt::default() });
        }
        if !unmatched.is_empty() {
            attempts.extend(unmatched.into_iter().map(|stored| Attempt { stored: Some(stored), ..Attempt::default() }));
            attempts.sort_by_key(Attempt::began_at);
        }
        let mut accepted = false;
        for (number, attempt) in (1..).zip(&mut attempts) {
            (attempt.number, attempt.duplicate) = (number, accepted);
            accepted |= attempt.callback.is_some_and(|callback| callback.reply.is_success());
        }
        attempts
    }
}

impl Attempt<'_> {
    pub(super) fn began_at(&self) -> Option<Moment> {
        self.callback.map(|it| it.arrived_at).or(self.stored.and_then(|it| it.started_at))
    }

    pub fn status_code(&self) -> Option<u16> {
        match self.callback.map(|callback| callback.reply) {
            Some(ReceiverReply::Answered(status)) => Some(status),
            Some(_) => None,
            None => self.stored?.status_code.filter(|status| *status != 0),
        }
    }

    pub fn error_class(&self) -> Option<&'static str> {
        match self.status_code() {
            None if self.callback.is_some_and(|callback| callback.reply == ReceiverReply::Open) => None,
            None => (self.number > 0).then_some("network_error"),
            Some(429) => Some("retryable_429"),
            Some(500..) => Some("retryable_5xx"),
            Some(400..) => Some("non_retryable_4xx"),
            Some(_) => None,
        }
    }
}
