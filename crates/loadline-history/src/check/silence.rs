//! What else in a history can account for an execution that has no callback.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use crate::{History, Index, Promises, TriggerOutcome};

#[derive(Default)]
pub(super) struct Silence {
    /// A sender that is slow is not one that loses. It is behind if, near the end, long-awaited callbacks still came.
    pub draining: bool,
    /// The longest that a first callback took with no fault about it. A later fault cannot have caused a loss.
    pub slowest: Duration,
    /// The positions of the executions whose callbacks may be the requests that could not be read.
    pub unread: HashSet<usize>,
}

impl Silence {
    pub fn of(history: &History, index: &Index, promises: &Promises) -> Self {
        let (mut silence, long) = (Self::default(), promises.timeout / 2);
        let mut suspects = BTreeMap::new();
        // Which trigger with a lost reply a callback answers is a guess, so its wait says nothing.
        for (position, delivery) in
            index.deliveries().enumerate().filter(|(_, it)| it.outcome() == TriggerOutcome::Accepted)
        {
            if let Some(first) = delivery.callbacks.first() {
                let (owed, arrived) = (delivery.owed_from(), first.arrived_at);
                let waited = arrived.since(owed);
                silence.draining |= waited > long && history.watched_until.since(arrived) < long;
                if waited > silence.slowest && history.fault_during(owed, arrived).is_none() {
                    silence.slowest = waited;
                }
            } else if let Some(unreadable) = history.unreadable(delivery.case)
                && delivery.began_at() <= unreadable.last_at
                && !delivery.case.script.is_empty()
            {
                let room = if unreadable.are_batches { usize::MAX } else { unreadable.requests as usize };
                let has_ended = delivery.execution.status.as_ref().is_some_and(|status| status.state.is_terminal());
                suspects.entry(delivery.case.inbox).or_insert((room, Vec::new())).1.push((has_ended, position));
            }
        }
        for (room, mut silent) in suspects.into_values() {
            // The likeliest are those that the sender has finished with, and then the latest.
            silent.sort_unstable_by_key(|suspect| Reverse(*suspect));
            silence.unread.extend(silent.into_iter().take(room).map(|(_, position)| position));
        }
        silence
    }
}
