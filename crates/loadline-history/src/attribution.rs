//! Whose a request may be, when its id is not that of any execution.
//!
//! A request is placed only by its URL, so all of this goes by [`Case::inbox`], and never by the case itself.

use std::collections::{BTreeMap, HashSet};

use crate::{Callback, Case, Execution, History, Id, TriggerOutcome, Unreadable};

impl History {
    /// Gives each trigger whose reply was lost the id of a callback that no other trigger accounts for. No trigger
    /// may be in flight.
    pub fn settle_unknown_triggers(&mut self, callbacks: &[Callback]) {
        let is_open = |execution: &Execution| {
            execution.id.is_none() && execution.trigger.as_ref().is_some_and(|it| it.outcome == TriggerOutcome::Unknown)
        };
        if !self.executions.iter().any(is_open) {
            return;
        }
        let inbox = |case: u32| self.cases[case as usize].inbox;
        let mut known: HashSet<Id> = self.executions.iter().filter_map(|execution| execution.id.clone()).collect();
        let mut waiting = BTreeMap::<u32, Vec<&mut Execution>>::new();
        for execution in self.executions.iter_mut().rev().filter(|execution| is_open(execution)) {
            waiting.entry(inbox(execution.case)).or_default().push(execution);
        }
        for callback in callbacks {
            let is_earlier = |execution: &mut &mut Execution| {
                execution.trigger.as_ref().is_some_and(|trigger| trigger.started_at <= callback.arrived_at)
            };
            if !known.contains(&callback.execution_id)
                && let Some(execution) = waiting.get_mut(&inbox(callback.case)).and_then(|it| it.pop_if(is_earlier))
            {
                known.insert(callback.execution_id.clone());
                execution.id = Some(callback.execution_id.clone());
            }
        }
    }

    /// Whether a recurring job delivers to this callback's URL, and its executions were not looked up after it came.
    pub(super) fn may_be_unlisted_fire(&self, callback: &Callback) -> bool {
        let inbox = self.cases[callback.case as usize].inbox;
        let mut jobs = self.cases.iter().filter(|case| case.inbox == inbox).filter_map(|case| case.recurrence);
        jobs.any(|job| job.listed_at < callback.arrived_at)
    }

    pub(super) fn unreadable(&self, case: &Case) -> Option<Unreadable> {
        let own = self.strays.unreadable.iter().filter(|(other, _)| self.cases[**other as usize].inbox == case.inbox);
        own.map(|(_, unreadable)| *unreadable).reduce(Unreadable::and)
    }
}
