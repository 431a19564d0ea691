//! How long the sender took to get over each fault.

use loadline_core::{fault::FaultRecord, moment::Moment};
use serde::{Deserialize, Serialize};

use crate::{History, Index, LeaderPoll, Outcome};

/// A sender has recovered once this many roll calls in a row find it whole.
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
        let rolls = &history.rolls[..history.rolls.partition_point(|roll| roll.at <= next)];
        let (before, after) = rolls.split_at(rolls.partition_point(|roll| roll.at <= fault.began_at));
        let hit_leader = before.last().is_some_and(|roll| roll.leaders().contains(&fault.service));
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

/// A fault takes time to land, through Docker most of all, and the roll calls show that its victim still leads.
fn failover(rolls: &[LeaderPoll], fault: &FaultRecord) -> Option<f64> {
    let successor = rolls.iter().position(|roll| roll.leaders().iter().any(|it| *it != fault.service))?;
    let still_leading = rolls[..successor].iter().take_while(|roll| !roll.leaders().is_empty()).last();
    Some(rolls[successor].at.millis_since(still_leading.map_or(fault.began_at, |roll| roll.at)))
}

fn recovered(rolls: &[LeaderPoll], lifted: Moment) -> Option<Moment> {
    let is_whole = |roll: &LeaderPoll| roll.at >= lifted && roll.is_in_service() && roll.leaders().len() < 2;
    rolls.windows(STEADY_POLLS).find(|rolls| rolls.iter().all(is_whole)).map(|rolls| rolls[0].at)
}

/// `None` if something that was owed never came.
fn drained(index: &Index, fault: &FaultRecord, ended: Moment) -> Option<Moment> {
    let mut owed = index.deliveries().filter(|it| {
        let was_taken = it.outcome() == Outcome::Accepted || it.accepted().is_some();
        it.case.scenario == fault.scenario && was_taken && it.began_at() <= ended
    });
    owed.try_fold(fault.began_at, |last, it| Some(last.max(it.callbacks[it.accepted()?].arrived_at)))
}
