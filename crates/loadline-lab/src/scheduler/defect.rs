//! The faults that can be planted, and which executions they hit. Each takes effect in a branch that names it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Scheduler, every};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Defect {
    /// Accepted, never sent, and left `emitted`. Finding: lost
    Drop,
    /// Sent, but left `in_progress`. Finding: stuck
    Stuck,
    /// Sent again straight after a 2xx. Finding: duplicate
    Duplicate,
    /// Sent again 2 s after a 2xx. Finding: late duplicate
    LateDuplicate,
    /// Sent twice at once. Finding: overlapping deliveries
    ConcurrentDuplicate,
    /// Signed with another key. Finding: invalid signature
    BadSignature,
    /// The execution id in the header is not the body's. Finding: ids that differ
    MismatchedIds,
    /// Also sends a signed callback for an execution that does not exist. Finding: unknown execution
    UnknownExecution,
    /// Never sent, yet `delivered`. Finding: missing callback
    FalseDelivered,
    /// `failed` after a 2xx. Finding: a status that contradicts the receiver
    FalseFailed,
    /// The database holds the opposite of the API's final status. Finding: API and database mismatch
    StatusMismatch,
    /// A cron fire is left out. Finding: missed fire
    SkipFire,
    /// A cron fire makes two executions. Finding: extra fire
    DoubleFire,
    /// All of a job's attempts carry one id. Finding: repeated attempt id
    RepeatAttemptId,
    /// A retry has another `fired_at`. Finding: changed payload
    ChangePayload,
    /// One retry too many. Finding: wrong retry count
    ExtraRetry,
    /// Never retries. Finding: wrong retry count
    MissingRetry,
    /// Retries after a tenth of the backoff. Finding: wrong retry timing
    EarlyRetry,
    /// Retries a 4xx. Finding: wrong retry count
    #[value(name = "retry-4xx")]
    Retry4xx,
    /// A retry's wait holds its worker. Finding: a healthy neighbour is delayed
    BlockingBackoff,
    /// A claim counts as a delivery, a second before the send. Finding, after a crash or outage: missing callback
    MarkBeforeSend,
    /// Leases are not renewed. Finding, with a slow receiver or after a crash or outage: overlap or duplicate
    NoLeaseRenewal,
    /// Abandoned claims are never requeued. Finding, after a crash or outage: lost or stuck
    NoReconciler,
    /// Every instance that notices a fault takes the lead. Finding, after a crash or outage: two leaders
    TwoLeaders,
    /// A new leader skips overdue fires and its first minute's. Finding, after a failover: missed fire
    SkipFiresAtFailover,
    /// A 2xx that cannot be recorded at the first try never is. Finding, after an outage: stuck
    ForgetSuccessAfterOutage,
}

/// How long a defect holds open the gap that a fault must land in.
pub const WINDOW: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Defects {
    planted: Vec<Defect>,
    fault_seen: AtomicBool,
}

impl Defects {
    pub fn new(planted: &[Defect]) -> Self {
        let mut planted = planted.to_vec();
        planted.sort();
        planted.dedup();
        Self { planted, fault_seen: AtomicBool::new(false) }
    }

    pub fn has(&self, defect: Defect) -> bool {
        self.planted.contains(&defect)
    }

    /// Whether `defect` hits a job's `ordinal`th execution or fire, counted from 1.
    pub fn hits(&self, defect: Defect, ordinal: i64) -> bool {
        self.turn(defect).is_some_and(|(turn, period)| (ordinal - 1) % period == turn)
    }

    /// Defects take turns, so that one does not hide another.
    fn turn(&self, defect: Defect) -> Option<(i64, i64)> {
        let turn = self.planted.iter().position(|&planted| planted == defect)?;
        Some((turn as i64, self.planted.len().max(5) as i64))
    }

    pub fn provoked(&self, defect: Defect) -> bool {
        self.has(defect) && self.fault_seen.load(Relaxed)
    }

    /// The SQL for the status that the API shows of the execution `e`.
    pub fn status_column(&self) -> String {
        match self.turn(Defect::StatusMismatch) {
            None => "e.status".into(),
            Some((turn, period)) => format!(
                "CASE WHEN (e.ordinal - 1) % {period} <> {turn} THEN e.status WHEN e.status = 'failed' THEN 'delivered'
                 WHEN e.status = 'delivered' THEN 'failed' ELSE e.status END"
            ),
        }
    }
}

/// A fault shows as a restart on a database in use, or as a break in the leadership.
pub(super) async fn watch_for_faults(scheduler: Arc<Scheduler>) {
    let Scheduler { defects, store, .. } = &*scheduler;
    if !defects.has(Defect::TwoLeaders) && !defects.has(Defect::NoLeaseRenewal) {
        return;
    }
    if !store.has_executions().await.unwrap_or(true) {
        let (mut ticks, mut first) = (every(Duration::from_millis(100)), None);
        loop {
            ticks.tick().await;
            match store.term().await {
                Ok(term) if term == 0 || *first.get_or_insert(term) == term => {}
                _ => break,
            }
        }
    }
    defects.fault_seen.store(true, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::{Defect::*, *};

    #[test]
    fn defects_take_turns_from_a_jobs_first_execution() {
        let hit = |planted, defect| (1..=11).filter(|&n| Defects::new(planted).hits(defect, n)).collect::<Vec<_>>();
        assert_eq!(hit(&[Stuck], Stuck), [1, 6, 11]);
        assert_eq!(hit(&[Stuck, Drop, Drop], Stuck), [2, 7]);
        assert_eq!(hit(&[Stuck], Drop), [0; 0]);
    }
}
