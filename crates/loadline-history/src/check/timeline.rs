//! All that is known of one execution, in order of time.

use crate::{Delivery, Happening, History, ReceiverReply, State, TriggerOutcome};

/// A sender that repeats itself without end would otherwise fill the report.
const MOST_CALLBACKS: usize = 12;

pub(super) fn of(Delivery { execution, callbacks, case }: Delivery, history: &History) -> Vec<Happening> {
    let mut timeline = Vec::new();
    let mut add = |at, what: String| timeline.push(Happening { at, what });
    match (&execution.trigger, execution.times.scheduled_at) {
        (Some(trigger), _) => {
            add(trigger.started_at, "trigger sent".to_owned());
            let outcome = match trigger.outcome {
                TriggerOutcome::Accepted => "trigger accepted",
                TriggerOutcome::Refused => "trigger refused",
                TriggerOutcome::Unknown => "trigger's outcome unknown",
            };
            add(trigger.ended_at, trigger.error.as_ref().map_or(outcome.into(), |error| format!("{outcome}: {error}")));
        }
        (None, Some(due)) => add(due, "due".to_owned()),
        (None, None) => {}
    }
    for (number, callback) in (1..).zip(callbacks).take(MOST_CALLBACKS) {
        let attempt = callback.attempt_id.as_ref().map(|id| format!(", attempt id {id}")).unwrap_or_default();
        add(callback.arrived_at, format!("callback {number} arrived{attempt}"));
        let reply = match callback.reply {
            ReceiverReply::Open => continue,
            ReceiverReply::Answered(status) => format!("answered with {status}"),
            ReceiverReply::Dropped => "dropped by the receiver".to_owned(),
            ReceiverReply::HungUp => "abandoned by the sender".to_owned(),
        };
        add(callback.ended_at.unwrap_or(callback.arrived_at), format!("callback {number} {reply}"));
    }
    if let Some(last) = callbacks.last().filter(|_| callbacks.len() > MOST_CALLBACKS) {
        add(last.arrived_at, format!("callback {} arrived, the last", callbacks.len()));
    }
    match &execution.status {
        Some(status) if status.state == State::Missing => add(status.seen_at, "status not found".to_owned()),
        Some(status) => add(status.seen_at, format!("status read as {}", status.text)),
        None => {}
    }
    let began = timeline.iter().map(|happening| happening.at).min().unwrap_or(case.began_at);
    let last =
        callbacks.last().filter(|last| last.reply.is_success()).map_or(history.watched_until, |it| it.arrived_at);
    let faults = history.faults.iter().filter(|fault| fault.landed && fault.began_at <= last);
    for fault in faults.filter(|fault| fault.ended_at.is_none_or(|ended| ended >= began)) {
        let name = format!("{} of {}", fault.kind, fault.service);
        timeline.push(Happening { at: fault.began_at, what: format!("fault: {name}") });
        timeline.extend(fault.ended_at.map(|at| Happening { at, what: format!("fault undone: {name}") }));
    }
    timeline.push(Happening { at: history.watched_until, what: "watch ended".to_owned() });
    timeline.sort_by_key(|happening| happening.at);
    timeline
}
