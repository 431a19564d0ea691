//! Holds the polls to there being one leader.

use std::time::Duration;

use loadline_core::{moment::Moment, units::show_duration};

use super::Checker;
use crate::{Code, Delivery, Execution, LeaderPoll};

/// Instances are not asked at the same instant, and one that is deposed learns of it at its next heartbeat.
const HANDOVER: Duration = Duration::from_secs(1);

impl Checker<'_> {
    pub(super) fn leadership(&mut self) {
        let history = self.history;
        for polls in history.polls.chunk_by(|a, b| a.case == b.case) {
            for spell in polls.chunk_by(|a, b| (&a.leaders, a.silent.is_empty()) == (&b.leaders, b.silent.is_empty())) {
                let (first, last) = (&spell[0], &spell[spell.len() - 1]);
                let lasted = show_duration(last.at.since(first.at));
                match first.leaders.as_deref() {
                    Some(all @ [_, _, ..]) if last.at >= first.at + HANDOVER => {
                        let names = all.join(" and ");
                        self.breach(Code::TwoLeaders, format!("{names} each claimed to lead for {lasted}"));
                    }
                    Some([]) if first.silent.is_empty() && last.at >= self.leader_due(first, last) => {
                        self.breach(Code::NoLeader, format!("every instance answered, and none led, for {lasted}"));
                    }
                    _ => {}
                }
            }
            let execution = Execution { case: polls[0].case, ..Execution::default() };
            self.file(Delivery { execution: &execution, case: &history.cases[polls[0].case as usize], callbacks: &[] });
        }
    }

    /// An election cannot be expected while a fault is in force.
    fn leader_due(&self, first: &LeaderPoll, last: &LeaderPoll) -> Moment {
        let fault = self.history.fault_during(first.at, last.at).map(|fault| &self.history.faults[fault]);
        fault.map_or(first.at, |fault| fault.ended_at.unwrap_or(self.history.watched_until)) + self.promises.timeout
    }
}
