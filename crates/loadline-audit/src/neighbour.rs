//! `noisy-neighbour`: how long a healthy receiver waits while others are slow or failing.

use std::time::Duration;

use futures_util::future::join_all;
use loadline_core::units::show_duration;
use loadline_history::{Act, CALM, ScenarioStatus, Scripted};
use tokio::time::sleep;

use crate::{
    case::{ActiveCase, Opening},
    session::Session,
};

const SLOW_REPLY: Duration = Duration::from_secs(2);

impl Session<'_> {
    pub async fn noisy_neighbour(&self) -> Result<(), String> {
        let sender = &self.remote.sender;
        if !sender.takes_url && !sender.takes_ids {
            self.mark(ScenarioStatus::Skipped, "the receiver cannot tell this sender's jobs apart");
            return Ok(());
        }
        let alone = self.open(Opening::accepting("healthy, alone")).await?;
        self.under_traffic(&alone, sleep(CALM)).await;
        self.drain(&alone).await;
        let usual = self.report_wait(&alone, "alone, a healthy receiver waited up to").unwrap_or_default();

        let slow = [Scripted { delay: SLOW_REPLY.min(sender.promises.reply_timeout / 2), ..Scripted::ACCEPT }];
        let failing = [Scripted::at_once(Act::Answer(500)), Scripted::ACCEPT];
        // Slow replies fill any pool of workers. A retry that is only waiting has no need of one.
        for (noise, script, patience) in [("slow", &slow[..], None), ("failing", &failing[..], Some(3 * usual + CALM))]
        {
            let noisy = self.open(Opening::new(noise, script)).await?;
            let healthy = self.reopen(&alone, &format!("healthy, beside {noise}"));
            self.history.borrow_mut().cases[healthy.number()].patience = patience;
            [&noisy, &healthy].into_iter().for_each(|open| self.crowd(open));
            let burst = async {
                join_all((1..=self.options.sample_count).map(|number| self.trigger(&noisy, number, u32::MAX))).await;
                sleep(CALM).await;
            };
            self.under_traffic(&healthy, burst).await;
            join_all([&noisy, &healthy].map(|open| self.drain(open))).await;
            self.report_wait(&healthy, &format!("beside {noise} ones,"));
        }
        Ok(())
    }

    /// The longest time from a trigger to its delivery.
    fn report_wait(&self, open: &ActiveCase, when: &str) -> Option<Duration> {
        let wait = |position: &usize| {
            let execution = &self.history.borrow().executions[*position];
            let progress = self.receiver.progress(execution.id.as_ref()?);
            Some(progress.at.since(execution.trigger.as_ref()?.started_at)).filter(|_| progress.accepted)
        };
        let longest = open.members.borrow().iter().filter_map(wait).max()?;
        self.mark(ScenarioStatus::Passed, format!("{when} {}", show_duration(longest)));
        Some(longest)
    }
}
