//! The scenarios that break the sender under traffic.

use std::{rc::Rc, time::Duration};

use futures_util::future::{join, join_all};
use loadline_core::{
    fault::{Fault, FaultKind, FaultTarget},
    moment::Moment,
};
use loadline_history::{Act, CALM, Id, LeaderPoll, Next, ReceiverReply, ScenarioStatus, Scripted};
use tokio::time::{sleep, timeout};

use crate::{
    CallbackProgress,
    case::{ActiveCase, Opening},
    session::Session,
};

/// How long a callback is held for a fault to land on it.
const HOLD: Duration = Duration::from_secs(3);
/// How long after a kill the receiver may take to see the connection close.
const HANG_UP: Duration = Duration::from_secs(1);
/// The leader is looked for this long before a fire is due, and killed as soon as it is found.
const BEFORE_FIRE: Duration = Duration::from_secs(1);
/// Senders cap the reply timeout that a job may ask for.
const LONGEST_HOLD: Duration = Duration::from_secs(27);

fn held_for(delay: Duration) -> Vec<Scripted> {
    vec![Scripted { delay, ..Scripted::ACCEPT }, Scripted::ACCEPT]
}

impl Session<'_> {
    /// Keeps one delivery unfinished for longer than its lease: by a slow reply if possible, or else by failures.
    pub async fn duplicate_race(&self) -> Result<(), String> {
        let promises = &self.remote.sender.promises;
        let hold = promises.lease + promises.reconcile_interval + Duration::from_secs(1);
        let failures = (1..=promises.waits().unwrap_or_default().len())
            .filter(|_| matches!(promises.after(ReceiverReply::Answered(500), 1), Next::Retry { .. }))
            .find(|count| (1..=*count).filter_map(|it| promises.wait_after(it)).sum::<Duration>() >= hold);
        let script = match failures {
            _ if hold < promises.reply_timeout || (hold <= LONGEST_HOLD && self.sets_reply_timeout()) => held_for(hold),
            Some(count) => [vec![Scripted::at_once(Act::Answer(500)); count], vec![Scripted::ACCEPT]].concat(),
            None => {
                let why = "neither a slow reply nor the retries can outlast the lease; lower --requeue-threshold";
                self.mark(ScenarioStatus::Skipped, why);
                return Ok(());
            }
        };
        let raced = self.open(Opening::new("outlasting its lease", &script)).await?;
        let traffic = self.open(Opening::accepting("traffic")).await?;
        // If the delivery is taken over and ends early, the worker that had it first is still to be heard from.
        let waits = (1..script.len()).filter(|_| script[0].delay.is_zero()).filter_map(|it| promises.wait_after(it));
        let first_worker = sleep(script[0].delay + waits.sum::<Duration>());
        self.under_traffic(&traffic, join(self.samples(&raced, 1, 1), first_worker)).await;
        self.drain(&traffic).await;
        Ok(())
    }

    pub async fn one_fault(&self, kind: FaultKind, target: FaultTarget) -> Result<(), String> {
        self.run_faults(&[Fault { kind, target, length: None }], None).await
    }

    /// Kills the leader just before a fire is due, when a gap in the leadership costs most.
    pub async fn leader_failover(&self) -> Result<(), String> {
        if self.remote.sender.leader_gauge.is_none() || self.remote.sender.instances.len() < 2 {
            self.mark(ScenarioStatus::Skipped, "it needs two instances, and `metrics.leader` in the sender file");
            return Ok(());
        }
        let cron = self.open_cron().await?;
        let every = self.remote.sender.fires_every.filter(|_| cron.is_some());
        let due = every.map(|every| (self.clock.now() + 2 * CALM).floor(every) + every);
        if let Some(due) = due {
            (self.progress)(&format!("leader-failover: waiting for the fire at {}", due.timestamp()));
            sleep(due.since(self.clock.now() + 2 * CALM)).await;
        }
        let kill = Fault { kind: FaultKind::Kill, target: FaultTarget::Leader, length: None };
        let endured = self.run_faults(&[kill], due).await;
        let killed_at = self.history.borrow().faults.last().map(|fault| fault.began_at);
        if due.is_some() && killed_at > due {
            self.mark(ScenarioStatus::Inconclusive, "the leader was killed only after the fire; use a quieter machine");
        }
        endured.and(self.close_cron(cron).await)
    }

    pub async fn chaos(&self) -> Result<(), String> {
        let cron = self.open_cron().await?;
        let endured = self.run_faults(&self.options.faults, None).await;
        endured.and(self.close_cron(cron).await)
    }

    async fn open_cron(&self) -> Result<Option<Rc<ActiveCase>>, String> {
        // With one URL for all and no list, a fire's callback could not be told from the traffic's.
        let can_see_fires = self.remote.sender.takes_url || self.lists_fires();
        if can_see_fires && !self.options.no_cron { self.open_recurring().await } else { Ok(None) }
    }

    async fn close_cron(&self, cron: Option<Rc<ActiveCase>>) -> Result<(), String> {
        let Some(cron) = cron else { return Ok(()) };
        self.follow_fires(&cron, self.clock.now()).await
    }

    /// One fault at a time, each on a sender that has recovered from the last.
    async fn run_faults(&self, faults: &[Fault], fire: Option<Moment>) -> Result<(), String> {
        let held = self.open(Opening::new("held", &held_for(self.hold_time()))).await?;
        // Opened last: with one URL for all, callbacks go to the latest case.
        let traffic = self.open(Opening::accepting("traffic")).await?;
        let work = async {
            for injection in faults {
                self.await_recovery().await?;
                sleep(fire.map_or(CALM, |due| due.since(self.clock.now() + BEFORE_FIRE))).await;
                let struck = self.inject_planned(injection, &held).await;
                self.undo_fault().await.and(struck)?;
            }
            self.await_recovery().await?;
            // Triggers may fail for CALM after a fault, so each instance must get some after that.
            let turns = 2 * self.remote.sender.instances.len() + 1;
            sleep(CALM + Duration::from_secs_f64(turns as f64 / self.options.trigger_rate.get())).await;
            Ok(())
        };
        let endured = tokio::select! {
            endured = self.under_traffic(&traffic, work) => endured,
            () = self.call_rolls(&traffic) => Ok(()),
        };
        join_all([&held, &traffic].map(|open| self.drain(open))).await;
        endured
    }

    fn hold_time(&self) -> Duration {
        if self.sets_reply_timeout() { HOLD } else { HOLD.min(self.remote.sender.promises.reply_timeout * 3 / 4) }
    }

    /// Returns when the fault is to be undone.
    async fn inject_planned(&self, Fault { kind, target, length }: &Fault, held: &ActiveCase) -> Result<(), String> {
        let began = self.history.borrow().faults.len();
        let landed = match target {
            FaultTarget::Service(service) => self.fault_service(service, *kind, "by name").await?,
            FaultTarget::Holder => self.fault_holder(*kind, held).await?,
            FaultTarget::Database => {
                // Its 2xx comes in the outage, when the sender cannot record it.
                if self.hold_callback(held).await.is_none() {
                    self.mark(ScenarioStatus::Inconclusive, "no delivery was under way when the database failed");
                }
                self.fault_database(*kind).await?
            }
            FaultTarget::Leader | FaultTarget::Follower => {
                let poll = self.await_polls(1, |poll| !poll.leaders().is_empty()).await.ok_or("no instance leads")?;
                let instances = self.managed_stack()?.managed.instances.iter().map(|(name, _)| name);
                let fitting: Vec<_> = instances
                    .filter(|name| poll.leaders().contains(name) == (*target == FaultTarget::Leader))
                    .collect();
                let service = fitting.get(began % fitting.len().max(1)).ok_or("no instance follows")?;
                self.fault_service(service, *kind, target.name()).await?
            }
        };
        let is_lock = self.history.borrow().faults.last().is_some_and(|fault| fault.kind == FaultKind::Lock);
        if !landed || (*kind == FaultKind::Restart && !is_lock) {
            return Ok(());
        }
        let until = self.clock.now() + length.unwrap_or(self.options.fault_duration);
        if (*kind, target, length) == (FaultKind::Kill, &FaultTarget::Leader, &None)
            && self.remote.sender.instances.len() > 1
        {
            let has_leader = |poll: &LeaderPoll| !poll.leaders().is_empty();
            // The first poll may have begun before the kill.
            self.await_polls(2, has_leader).await.ok_or("no other instance took the lead within --timeout")?;
        }
        self.clock.sleep_until(until).await;
        Ok(())
    }

    /// Without a gauge to point at the holder, each instance is tried in turn.
    async fn fault_holder(&self, kind: FaultKind, held: &ActiveCase) -> Result<bool, String> {
        for (guess, _) in &self.managed_stack()?.managed.instances {
            let Some((id, progress)) = self.hold_callback(held).await else { break };
            let holder = self.find_holder().await;
            let is_held = self.receiver.progress(&id) == progress;
            if !self.fault_service(holder.as_ref().unwrap_or(guess), kind, FaultTarget::Holder.name()).await? {
                return Ok(false);
            }
            // Only a kill is certain to cut the callback, which is the best of proofs.
            let is_proved = match kind {
                FaultKind::Kill => {
                    let ended = timeout(HANG_UP, self.receiver.changed(&id, progress)).await;
                    ended.is_ok_and(|ended| ended.reply == ReceiverReply::HungUp)
                }
                _ => holder.is_some() && is_held,
            };
            if is_proved {
                return Ok(true);
            }
            self.undo_fault().await?;
            self.await_recovery().await?;
            self.clock.sleep_until(progress.at + self.hold_time()).await;
        }
        self.mark(ScenarioStatus::Inconclusive, "no fault was seen to land on an instance that held a delivery");
        Ok(false)
    }

    /// Returns once the receiver is holding a new execution's callback.
    async fn hold_callback(&self, held: &ActiveCase) -> Option<(Id, CallbackProgress)> {
        let number = held.members.borrow().len() as u32 + 1;
        let id = self.id_at(self.trigger(held, number, 1).await?)?;
        let arrival = self.receiver.changed(&id, CallbackProgress::default());
        let progress = timeout(self.remote.sender.promises.timeout, arrival).await.ok()?;
        (progress.reply == ReceiverReply::Open).then_some((id, progress))
    }
}
