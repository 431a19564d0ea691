//! One attempt at one execution, and what follows from the receiver's answer.

use std::{
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{
    Scheduler,
    defect::{Defect, Defects, WINDOW},
    new_id,
    store::{Attempt, Claim, Outcome, Status},
    webhook::{Answer, Callback, Payload},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Next {
    Finish(Status),
    Retry(Duration),
}

/// `attempt` counts from 1.
fn decide(answer: &Answer, attempt: usize, backoff: &[Duration], defects: &Defects) -> Next {
    let retryable = match answer {
        Answer::Status(200..300) => return Next::Finish(Status::Delivered),
        Answer::Status(429 | 500..) | Answer::Timeout | Answer::Broken(_) => true,
        Answer::Status(400..500) => defects.has(Defect::Retry4xx),
        Answer::Status(_) | Answer::Forbidden => false,
    };
    let extra = backoff.last().filter(|_| defects.has(Defect::ExtraRetry));
    match backoff.iter().chain(extra).nth(attempt - 1).filter(|_| retryable && !defects.has(Defect::MissingRetry)) {
        Some(&wait) if defects.has(Defect::EarlyRetry) => Next::Retry(wait / 10),
        Some(&wait) => Next::Retry(wait),
        None => Next::Finish(Status::Failed),
    }
}

pub struct Delivery {
    scheduler: Arc<Scheduler>,
    claim: Claim,
    /// No later than the start of the lease.
    leased: Instant,
}

impl Delivery {
    pub(super) fn new(scheduler: Arc<Scheduler>, claim: Claim, leased: Instant) -> Self {
        Self { scheduler, claim, leased }
    }

    pub async fn run(mut self, worker: OwnedSemaphorePermit) {
        let mut worker = Some(worker);
        if self.hit(Defect::Drop) {
            return self.report(Status::Emitted, None, None);
        }
        if self.hit(Defect::FalseDelivered) {
            return self.report(Status::Delivered, None, None);
        }
        if self.has(Defect::MarkBeforeSend) || self.has(Defect::NoReconciler) {
            worker = None;
            if !self.survives_window().await {
                return self.scheduler.ledger.forget(&self.claim.lease);
            }
        }

        let (id, started_at) = (new_id(), Timestamp::now());
        let Some(answer) = self.scheduler.out_of_time.run_until_cancelled(self.attempt(&id)).await.flatten() else {
            return self.report(Status::Emitted, Some(self.claim.fired_at), None);
        };
        let (number, finished_at) = (self.claim.attempts + 1, Timestamp::now());
        let next = decide(&answer, number, &self.scheduler.args.backoff, &self.scheduler.defects);
        self.scheduler.metrics.attempted(number, &answer, finished_at.duration_since(started_at));
        let (status_code, error) = answer.code_and_error();
        let attempt = Attempt { id, number, status_code, error, started_at, finished_at };
        worker.take_if(|_| !(self.has(Defect::BlockingBackoff) && matches!(next, Next::Retry(_))));
        match next {
            Next::Finish(status) => {
                self.scheduler.metrics.finished(status, finished_at.duration_since(self.claim.fired_at));
                self.finish(status, attempt).await;
            }
            Next::Retry(wait) => {
                self.scheduler.metrics.retrying();
                self.report(Status::InProgress, Some(finished_at + wait), Some(attempt));
                // The retry is in the database, for any instance to take. This only makes it punctual.
                sleep(wait).await;
                self.scheduler.work.notify_one();
            }
        }
    }

    /// `None` if nothing was sent, because too much of the lease had passed.
    async fn attempt(&self, id: &str) -> Option<Answer> {
        let mut callback = self.callback(id);
        if self.hit(Defect::BadSignature) {
            callback.secret = "not the secret";
        }
        if self.hit(Defect::MismatchedIds) {
            callback.execution_id = new_id();
        }
        if self.has(Defect::RepeatAttemptId) {
            callback.attempt_id = self.claim.job_id.clone();
        }
        if self.has(Defect::ChangePayload) {
            callback.payload.fired_at += Duration::from_secs(self.claim.attempts as u64);
        }
        if self.hit(Defect::UnknownExecution) {
            let mut stray = self.callback(&new_id());
            stray.execution_id = new_id();
            stray.payload.execution_id = stray.execution_id.clone();
            self.send(stray).await;
        }
        if self.hit(Defect::ConcurrentDuplicate) {
            // With its body held back, the twin overlaps even at a receiver that answers at once.
            let twin = Callback { body_delay: WINDOW / 4, ..self.callback(&new_id()) };
            let original = async {
                sleep(WINDOW / 20).await;
                self.send(callback).await
            };
            return tokio::join!(self.send(twin), original).1;
        }
        self.send(callback).await
    }

    async fn finish(mut self, mut status: Status, attempt: Attempt) {
        let delivered = status == Status::Delivered;
        if delivered && self.hit(Defect::Duplicate) {
            self.send_again().await;
        }
        if delivered && self.has(Defect::ForgetSuccessAfterOutage) && !self.survives_window().await {
            return self.report(Status::InProgress, None, None);
        }
        if self.scheduler.defects.provoked(Defect::NoLeaseRenewal) && self.hit(Defect::NoLeaseRenewal) {
            // Stands in for a slow receiver, so that quick ones also see the lease run out.
            sleep(self.scheduler.args.lease + self.scheduler.args.reconcile_interval + WINDOW).await;
        }
        if self.hit(Defect::Stuck) {
            status = Status::InProgress;
        } else if self.hit(Defect::FalseFailed) {
            status = Status::Failed;
        } else if self.hit(Defect::StatusMismatch) {
            status = if delivered { Status::Failed } else { Status::Delivered };
        }
        self.report(status, None, Some(attempt));
        if delivered && self.hit(Defect::LateDuplicate) {
            sleep(2 * WINDOW).await;
            self.send_again().await;
        }
    }

    fn callback(&self, attempt_id: &str) -> Callback<'_> {
        let claim = &self.claim;
        Callback {
            url: &claim.webhook_url,
            secret: &claim.secret,
            timeout: claim.timeout,
            execution_id: claim.lease.execution_id.clone(),
            attempt_id: attempt_id.into(),
            payload: Payload {
                job_id: &claim.job_id,
                job_name: &claim.job_name,
                execution_id: claim.lease.execution_id.clone(),
                scheduled_at: claim.scheduled_at,
                fired_at: claim.fired_at,
            },
            // The other half leaves time for the ledger's next renewal.
            send_by: self.leased + self.scheduler.args.lease / 2,
            body_delay: Duration::ZERO,
        }
    }

    async fn send(&self, callback: Callback<'_>) -> Option<Answer> {
        let _counted = self.scheduler.metrics.in_flight();
        self.scheduler.courier.send(callback).await
    }

    async fn send_again(&mut self) {
        self.leased = Instant::now();
        self.send(self.callback(&new_id())).await;
    }

    /// For defects: waits, then tells whether the database still answers and the claim is still ours.
    async fn survives_window(&mut self) -> bool {
        sleep(WINDOW).await;
        self.leased = Instant::now();
        let Scheduler { store, args, .. } = &*self.scheduler;
        matches!(store.renew(slice::from_ref(&self.claim.lease), args.lease, WINDOW / 2).await, Ok(1))
    }

    fn report(&self, status: Status, due_at: Option<Timestamp>, attempt: Option<Attempt>) {
        self.scheduler.ledger.report(Outcome { lease: self.claim.lease.clone(), status, due_at, attempt });
    }

    fn has(&self, defect: Defect) -> bool {
        self.scheduler.defects.has(defect)
    }

    fn hit(&self, defect: Defect) -> bool {
        self.scheduler.defects.hits(defect, self.claim.ordinal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_server_errors_throttling_and_silence_are_retried() {
        let backoff = [30, 120, 600].map(Duration::from_secs);
        let chain = |answer: &Answer| [1, 2, 3, 4].map(|attempt| decide(answer, attempt, &backoff, &Defects::new(&[])));
        let ([a, b, c], failed) = (backoff.map(Next::Retry), Next::Finish(Status::Failed));
        for answer in [Answer::Status(500), Answer::Status(429), Answer::Timeout, Answer::Broken("reset".into())] {
            assert_eq!(chain(&answer), [a, b, c, failed], "{answer:?}");
        }
        for answer in [Answer::Status(302), Answer::Status(400), Answer::Status(408), Answer::Forbidden] {
            assert_eq!(chain(&answer), [failed; 4], "{answer:?}");
        }
        assert_eq!(chain(&Answer::Status(204)), [Next::Finish(Status::Delivered); 4]);
    }
}
