//! Holds a recurring job's executions to the times at which it was due.

use std::collections::BTreeSet;

use loadline_core::moment::Moment;

use super::Checker;
use crate::{Code, Delivery, Execution, SenderTimes};

/// The cases and scheduled times that have an execution.
pub(super) type Fires = BTreeSet<(u32, Moment)>;

impl Checker<'_> {
    pub(super) fn scheduled(&mut self, Delivery { execution, case, .. }: Delivery, fires: &mut Fires) {
        let (Some(recurrence), None, Some(at)) = (case.recurrence, &execution.trigger, execution.times.scheduled_at)
        else {
            return;
        };
        if at.floor(recurrence.every) != at {
            self.breach(Code::ExtraFire, format!("it is scheduled for {}, which is not a due time", at.timestamp()));
        } else if at < case.began_at {
            self.breach(Code::ExtraFire, format!("it is scheduled for {}, before its job existed", at.timestamp()));
        } else if !fires.insert((execution.case, at)) {
            self.breach(Code::ExtraFire, format!("another execution is also scheduled for {}", at.timestamp()));
        }
    }

    pub(super) fn missed_fires(&mut self, fires: &Fires) {
        for (number, case) in (0..).zip(&self.history.cases) {
            // Fires are looked for until the case ends, and no longer.
            let (Some(recurrence), Some(ended)) = (case.recurrence, case.ended_at) else { continue };
            for due in recurrence.due().filter(|due| !fires.contains(&(number, *due))) {
                if ended >= self.history.deadline(self.promises, due, due) {
                    self.breach(Code::MissedFire, format!("no execution is scheduled for {}", due.timestamp()));
                    let times = SenderTimes { scheduled_at: Some(due), ..SenderTimes::default() };
                    let execution = Execution { case: number, times, ..Execution::default() };
                    self.file(Delivery { execution: &execution, case, callbacks: &[] });
                }
            }
        }
    }
}
