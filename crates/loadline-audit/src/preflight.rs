//! Proves that a callback can arrive, so that a wrong address is never reported as lost deliveries.

use std::time::Duration;

use loadline_history::{State, StrayKind};
use tokio::time::sleep;

use crate::{
    Job,
    case::{ActiveCase, Opening},
    session::Session,
};

/// More than one, so that a sender which loses some deliveries still gets its audit.
const TRIGGERS: u32 = 3;
const BETWEEN_TRIGGERS: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(2);

impl Session<'_> {
    /// The error says what is in the way, and how to mend it.
    pub async fn preflight(&self) -> Result<(), String> {
        for health in self.remote.sender.instances.iter().filter_map(|api| api.health.as_ref()) {
            self.require("health", &self.call(health, &Job::default()).await)?;
        }
        if !self.options.scenarios.iter().any(|scenario| scenario.needs_callbacks()) {
            return Ok(());
        }
        let open = self.open(Opening::accepting("preflight")).await?;
        let proved = self.prove(&open).await;
        self.close(&open);
        if proved.is_err() {
            // Nothing can be held against a sender that was never shown a way to deliver.
            self.history.borrow_mut().executions.clear();
            self.history.borrow_mut().cases[open.number()].ended_at = None;
        }
        proved
    }

    async fn prove(&self, open: &ActiveCase) -> Result<(), String> {
        let timeout = self.remote.sender.promises.timeout;
        let (began, mut accepted) = (self.clock.now(), Vec::new());
        for round in 0.. {
            if round < TRIGGERS {
                let refusal = || open.failures.take().map_or("its rate limit refused every try".into(), |it| it.0);
                let position = self.trigger(open, 0, 1).await;
                accepted.push(position.ok_or_else(|| format!("`trigger` failed: {}", refusal()))?);
            }
            let next_round = self.clock.now() + BETWEEN_TRIGGERS.min(timeout / TRIGGERS);
            while self.clock.now() < next_round {
                if accepted.iter().filter_map(|at| self.id_at(*at)).any(|id| self.receiver.progress(&id).attempts > 0) {
                    return Ok(());
                }
                sleep(GLANCE).await;
            }
            if round == TRIGGERS {
                (self.progress)(&format!("Waiting for a first callback at {}", self.receiver.address()));
            }
            let all_ended = self.look(open, &accepted).await.is_empty() && self.remote.sender.status.is_some();
            if round >= TRIGGERS && (all_ended || self.clock.now() >= began + timeout) {
                break;
            }
        }
        Err(self.diagnose(open, &accepted))
    }

    fn diagnose(&self, open: &ActiveCase, accepted: &[usize]) -> String {
        let history = self.history.borrow();
        let status = accepted.first().and_then(|position| history.executions[*position].status.as_ref());
        let (url, address) = (&history.cases[open.number()].target_url, self.receiver.address());
        let strays = self.receiver.strays().counts;
        let remedy = "--receiver-public-url must lead from the sender to --receiver-addr";
        match status.map(|status| (status.state, &status.text)) {
            _ if strays.contains_key(&StrayKind::Oversized) => "callbacks arrived, but were over 64 KiB".to_owned(),
            _ if strays.contains_key(&StrayKind::Malformed) => format!(
                "requests arrived at {address}, but were not plain HTTP or held no id where the sender file's \
                 `callback` says"
            ),
            _ if self.receiver.with_callbacks(|callbacks| !callbacks.is_empty()) => {
                "callbacks arrived, but not with the ids of the triggers; check the sender file's `execution_id`".into()
            }
            _ if strays.contains_key(&StrayKind::UnknownPath) => {
                format!("requests arrived at {address}, but not at the path of {url}; check any proxy between")
            }
            Some((State::Failed, text)) => format!(
                "the receiver is unreachable: the sender marked its delivery to {url} `{text}` with no callback, as \
                 senders that block loopback or private addresses do; {remedy}, by an address that the sender allows"
            ),
            Some((State::Delivered, text)) => format!(
                "the receiver is unreachable: the sender calls its delivery to {url} `{text}`, but none of {TRIGGERS} \
                 arrived, so something else answers there or nothing is sent; {remedy}"
            ),
            _ if self.remote.sender.takes_url => format!(
                "the receiver is unreachable: the sender accepted {TRIGGERS} triggers for {url}, and no callback came \
                 to {address} within --timeout; {remedy}"
            ),
            _ => format!(
                "the receiver is unreachable: the sender accepted {TRIGGERS} triggers, and no callback came within \
                 --timeout; configure it to deliver to {url}, or pass its webhook's address as --receiver-addr"
            ),
        }
    }
}
