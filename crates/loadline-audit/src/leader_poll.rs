//! Polls: which instances answer, which lead, and which has a callback in flight.

use std::time::Duration;

use futures_util::future::join_all;
use loadline_history::{LeaderPoll, STEADY_POLLS};
use loadline_observe::series_values;
use loadline_plan::sender::Api;
use loadline_stack::Condition;
use tokio::time::{sleep, timeout};

use crate::{Job, case::ActiveCase, fault::ManagedStack, session::Session};

const PERIOD: Duration = Duration::from_millis(150);
/// An instance that is slower than this counts as silent, so that a paused one holds up no poll for long.
const PATIENCE: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(20);

impl Session<'_> {
    /// Each instance's service, and its value of `gauge` (0 without one) if it gave one.
    async fn ask_all(&self, gauge: Option<&str>) -> Vec<(String, Option<f64>)> {
        let ask = async |api: &Api| {
            let Some(operation) = gauge.and(api.metrics.as_ref()).or(api.health.as_ref()) else { return Some(0.0) };
            let reply = timeout(PATIENCE, self.remote.call(operation, &Job::default(), &[])).await.ok()?;
            let page = reply.failure.is_none().then(|| String::from_utf8_lossy(&reply.body).into_owned())?;
            gauge.map_or(Some(0.0), |gauge| series_values(page, &[gauge]).into_values().reduce(f64::max))
        };
        let services = self
            .managed_stack
            .iter()
            .flat_map(|managed_stack| &managed_stack.managed.instances)
            .map(|(name, _)| name.clone());
        services.zip(join_all(self.remote.sender.instances.iter().map(ask)).await).collect()
    }

    /// Never returns.
    pub async fn call_rolls(&self, open: &ActiveCase) {
        if self.managed_stack.is_none() {
            return std::future::pending().await;
        }
        let gauge = self.remote.sender.leader_gauge.as_deref();
        loop {
            let answers = self.ask_all(gauge).await;
            let names = |wanted: fn(Option<f64>) -> bool| {
                answers.iter().filter(|(_, value)| wanted(*value)).map(|(name, _)| name.clone()).collect()
            };
            self.history.borrow_mut().polls.push(LeaderPoll {
                case: open.hook.case,
                at: self.clock.now(),
                leaders: gauge.map(|_| names(|value| value.is_some_and(|value| value > 0.0))),
                silent: names(|value| value.is_none()),
            });
            sleep(PERIOD).await;
        }
    }

    /// Waits for `count` new polls in a row that are as `wanted`, and gives the last. `None` after the timeout.
    pub async fn await_polls(&self, count: usize, wanted: impl Fn(&LeaderPoll) -> bool) -> Option<LeaderPoll> {
        // A little beyond the timeout, so that the history shows that it ran out.
        let deadline = self.clock.now() + self.remote.sender.promises.timeout + 2 * (PERIOD + PATIENCE);
        let known = self.history.borrow().polls.len();
        while self.clock.now() < deadline {
            sleep(GLANCE).await;
            let new = &self.history.borrow().polls[known..];
            if new.iter().rev().take_while(|poll| wanted(poll)).count() >= count {
                return new.last().cloned();
            }
        }
        None
    }

    pub async fn await_recovery(&self) -> Result<(), String> {
        let steady = self.await_polls(STEADY_POLLS, LeaderPoll::is_in_service).await;
        steady.ok_or("within --timeout, not every instance answered with its `metrics.leader`, or none led")?;
        // An instance's port is free for anyone while a fault keeps it down.
        let ManagedStack { stack, managed, .. } = self.managed_stack()?;
        for (name, _) in &managed.instances {
            if stack.condition(name).await.is_ok_and(|condition| condition == Condition::Ended) {
                // What that program has said of the leadership is not the sender's word.
                let history = &mut *self.history.borrow_mut();
                let since = history.faults.iter().rfind(|fault| fault.service == *name).map(|fault| fault.began_at);
                history.polls.retain(|poll| Some(poll.at) < since);
                return Err(format!("{name} has ended, and another program answers at its address; run it again"));
            }
        }
        Ok(())
    }

    /// The instance that alone has a callback in flight at several glances. Other traffic comes and goes between them.
    pub async fn find_holder(&self) -> Option<String> {
        let gauge = self.remote.sender.in_flight_gauge.as_deref()?;
        let mut suspects: Option<Vec<String>> = None;
        for glance in 1..=10 {
            let busy = self.ask_all(Some(gauge)).await.into_iter().filter(|(_, value)| *value > Some(0.0));
            let still = busy.map(|(name, _)| name).filter(|name| suspects.as_ref().is_none_or(|it| it.contains(name)));
            let still = still.collect();
            match &suspects.insert(still)[..] {
                [holder] if glance > 1 => return Some(holder.clone()),
                _ => sleep(GLANCE).await,
            }
        }
        None
    }
}
