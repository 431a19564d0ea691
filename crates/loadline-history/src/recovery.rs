//! How long the sender took to get over each fault.

use loadline_core::{fault::FaultRecord, moment::Moment};
use serde::{Deserialize, Serialize};

use crate::{History, Index, LeaderPoll, TriggerOutcome};

/// A sender has recovered once this many polls in a row find it whole.
pub const STEADY_POLLS: usize = 3;

/// A time is absent if it does not apply, or was not seen before the next fault or the end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FaultRecovery {
    /// Whether the fault hit the instance that led.
    pub hit_leader: bool,
    /// From when that instance was last seen to lead, or the fault's start if later, until another led.
    pub failover_ms: Option<f64>,
    /// From the start of its undoing until every instance answered, and one led.
    pub recovery_ms: Option<f64>,
    /// From the start of its undoing until all that was triggered by its end had been delivered.
    pub drain_ms: Option<f64>,
}

pub(super) fn of_each(history: &History, index: &Index) -> Vec<FaultRecovery> {
    let of = |(number, fault): (usize, &FaultRecord)| {
        let next = history.faults.get(number + 1).map_or(history.watched_until, |next| next.began_at);
        let polls = &history.polls[..history.polls.partition_point(|poll| poll.at <= next)];
        let (before, after) = polls.split_at(polls.partition_point(|poll| poll.at <= fault.began_at));
        let hit_leader = before.last().is_some_and(|poll| poll.leaders().contains(&fault.service));
        let undone = fault.lifted_at.zip(fault.ended_at);
        FaultRecovery {
            hit_leader,
            failover_ms: failover(after, fault).filter(|_| hit_leader),
            recovery_ms: undone.and_then(|(lifted, _)| Some(recovered(after, lifted)?.millis_since(lifted))),
            drain_ms: undone
                .and_then(|(lifted, ended)| Some(drained(index, fault, ended)?.millis_since(lifted).max(0.0))),
        }
    };
    history.faults.iter().enumerate().map(|it| if it.1.landed { of(it) } else { FaultRecovery::default() }).collect()
}

/// A fault takes time to land, through Docker most of all, and the polls show that its victim still leads.
fn failover(polls: &[LeaderPoll], fault: &FaultRecord) -> Option<f64> {
    let successor = polls.iter().position(|poll| poll.leaders().iter().any(|it| *it != fault.service))?;
    let still_leading = polls[..successor].iter().take_while(|poll| !poll.leaders().is_empty()).last();
    Some(polls[successor].at.millis_since(still_leading.map_or(fault.began_at, |poll| poll.at)))
}

fn recovered(polls: &[LeaderPoll], lifted: Moment) -> Option<Moment> {
    let is_whole = |poll: &LeaderPoll| poll.at >= lifted && poll.is_in_service() && poll.leaders().len() < 2;
    polls.windows(STEADY_POLLS).find(|polls| polls.iter().all(is_whole)).map(|polls| polls[0].at)
}

/// `None` if something that was owed never came.
fn drained(index: &Index, fault: &FaultRecord, ended: Moment) -> Option<Moment> {
    let mut owed = index.deliveries().filter(|it| {
        let was_taken = it.outcome() == TriggerOutcome::Accepted || it.accepted().is_some();
        it.case.scenario == fault.scenario && was_taken && it.began_at() <= ended
    });
    owed.try_fold(fault.began_at, |last, it| Some(last.max(it.callbacks[it.accepted()?].arrived_at)))
}
