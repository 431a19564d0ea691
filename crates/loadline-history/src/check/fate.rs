//! Whether an execution that the sender took ended as promised: delivered, or retried by the policy and then given up.

use std::time::Duration;

use loadline_core::units::show_duration;

use super::Checker;
use crate::{Code, Delivery, Guarantee, Next, ReceiverReply, State, TriggerOutcome};

/// Beyond the promised jitter. The receiver sees an attempt end a little after the sender does,
const EARLY_SLACK: Duration = Duration::from_millis(100);
/// and a due retry may wait for a poll or a free worker.
const LATE_SLACK: Duration = Duration::from_secs(1);

impl Checker<'_> {
    /// False if the watch ended before the execution was either settled or overdue.
    pub(super) fn fate(&mut self, delivery: Delivery, position: usize) -> bool {
        let Delivery { execution, case, callbacks } = delivery;
        let status = execution.status.as_ref();
        let state = status.map(|status| status.state);
        let says = status.map_or("", |status| &*status.text);
        self.database(delivery);
        let owed_retry = self.retries(delivery);
        if let Some((first, patience)) = callbacks.first().zip(case.patience)
            && delivery.outcome() == TriggerOutcome::Accepted
            && first.arrived_at > delivery.owed_from() + patience
        {
            let [waited, patience] = [first.arrived_at.since(delivery.owed_from()), patience].map(show_duration);
            self.breach(Code::NeighbourDelay, format!("it waited {waited}, where {patience} is allowed"));
        }

        let last_end = callbacks.iter().map(|callback| callback.ended_at.unwrap_or(self.history.watched_until)).max();
        let unreachable = case.script.is_empty();
        let wait = if unreachable { self.promises.closed_port_wait() } else { owed_retry.unwrap_or_default() };
        let since = last_end.unwrap_or(delivery.owed_from());
        let deadline = self.history.deadline(self.promises, delivery.owed_from(), since + wait);
        let overdue = self.history.watched_until >= deadline;
        let waited = || show_duration(self.history.watched_until.since(since));
        let accepted = delivery.accepted().is_some();

        if callbacks.is_empty() && !unreachable {
            let is_final = state.is_some_and(State::is_terminal);
            if self.silence.unread.contains(&position) || !(is_final || (overdue && !self.silence.draining)) {
                return false;
            }
            let (code, claim) = match state {
                Some(State::Delivered) => (Code::MissingCallback, format!("the status is `{says}`")),
                Some(State::Pending) => (Code::Lost, format!("the status is still `{says}`")),
                Some(State::Failed) => (Code::Lost, format!("the sender gave it up as `{says}`")),
                Some(State::Missing) => (Code::Lost, "the sender no longer knows its id".to_owned()),
                None => (Code::Lost, "the sender accepted it".to_owned()),
            };
            let in_hand_until = delivery.owed_from() + self.silence.slowest + LATE_SLACK;
            let excuse = self.excuse(Guarantee::AtMostOnce, delivery.began_at(), in_hand_until);
            let doubt = match self.history.unreadable(case).filter(|it| delivery.began_at() <= it.last_at) {
                Some(_) => ", unless it could not be read, but more are missing than were unreadable",
                None => "",
            };
            self.breach_unless(excuse, code, format!("no callback arrived in {}{doubt}; {claim}", waited()));
            return true;
        }

        match status.map(|status| (status.state, status.seen_at)) {
            Some((State::Delivered, _)) if !accepted => {
                let evidence = format!("the status is `{says}`, but no callback was answered with a 2xx");
                self.breach(Code::StatusContradiction, evidence);
            }
            Some((State::Failed, _)) if accepted => {
                let evidence = format!("the status is `{says}`, but a callback was answered with a 2xx");
                self.breach(Code::StatusContradiction, evidence);
            }
            Some((State::Missing, seen)) if seen >= deadline => {
                self.breach(Code::StatusContradiction, "the sender accepted it, but does not know its id");
            }
            Some((State::Pending, seen)) if seen >= deadline => {
                let age = show_duration(seen.since(since));
                self.breach(Code::Stuck, format!("the status is still `{says}`, {age} after its last sign of life"));
            }
            Some((State::Pending | State::Missing, _)) => return false,
            Some((State::Failed, seen)) if unreachable => {
                let (lasted, least) = (seen.since(delivery.owed_from()), self.promises.retry_window().0);
                if lasted + EARLY_SLACK < least {
                    let (lasted, least) = (show_duration(lasted), show_duration(least));
                    self.breach(Code::RetryCount, format!("given up within {lasted}; the promised waits take {least}"));
                }
            }
            _ => {}
        }
        // Where nothing listens, only the database has seen the attempts.
        if let (true, Some(stored), Some(waits)) = (unreachable, &execution.stored, self.promises.waits())
            && stored.attempts.len() > waits.len() + 1
        {
            let (count, most) = (stored.attempts.len(), waits.len() + 1);
            self.breach(Code::RetryCount, format!("the database has {count} attempts, where {most} are promised"));
        }
        if owed_retry.is_some() {
            if !overdue && !state.is_some_and(State::is_terminal) {
                return false;
            }
            let evidence = format!("attempt {} failed, and no retry followed in {}", callbacks.len(), waited());
            self.breach(Code::RetryCount, evidence);
        }
        accepted || callbacks.last().map_or(state.is_some(), |last| last.reply != ReceiverReply::Open)
    }

    /// Holds the attempts up to the first success to the policy. Returns the longest wait for a retry still owed.
    fn retries(&mut self, delivery: Delivery) -> Option<Duration> {
        let failures = &delivery.callbacks[..delivery.accepted().unwrap_or(delivery.callbacks.len())];
        for (number, failure) in (1..).zip(failures) {
            let promised = self.promises.after(failure.reply, number);
            let (Some(retry), Some(ended)) = (delivery.callbacks.get(number), failure.ended_at) else {
                return match promised {
                    Next::Retry { latest, .. } if number == delivery.callbacks.len() => Some(latest),
                    _ => None,
                };
            };
            // A fault may cut an attempt short or restart the count, and so voids the schedule from there on.
            if self.history.fault_during(failures[0].arrived_at, retry.arrived_at).is_some() {
                continue;
            }
            let gap = retry.arrived_at.since(ended);
            match promised {
                Next::GiveUp => {
                    let count = delivery.callbacks.len();
                    self.breach(
                        Code::RetryCount,
                        format!("{count} attempts; attempt {number} should have been the last"),
                    );
                }
                Next::Retry { earliest, latest } if gap + EARLY_SLACK < earliest || gap > latest + LATE_SLACK => {
                    let [gap, earliest, latest] = [gap, earliest, latest].map(show_duration);
                    let span = if earliest == latest { earliest } else { format!("{earliest} to {latest}") };
                    let evidence = format!("the wait after attempt {number} was {gap}, not {span}");
                    self.breach(Code::RetryTiming, evidence);
                }
                Next::Retry { .. } | Next::Unpromised => {}
            }
        }
        None
    }

    /// Only a terminal status that was read before the row is compared: any other may have changed in between.
    fn database(&mut self, Delivery { execution, .. }: Delivery) {
        if let (Some(status), Some(stored)) = (&execution.status, &execution.stored)
            && status.state.is_terminal()
            && stored.read_at >= status.seen_at
            && let Some(text) = stored.status.as_ref().filter(|text| **text != status.text)
        {
            self.breach(Code::DatabaseMismatch, format!("the API says `{}`, and the database `{text}`", status.text));
        }
    }
}
