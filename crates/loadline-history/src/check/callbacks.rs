//! What the callbacks of one execution show by themselves: forgeries, changes and repeats.

use std::time::Duration;

use loadline_core::units::show_duration;

use super::Checker;
use crate::{Callback, Code, Delivery, Guarantee, ReceiverReply, Signature};

/// A sender's hang-up and its next request travel apart, so the receiver can notice them in either order.
const HANG_UP_LAG: Duration = Duration::from_millis(100);
/// How long a sender may take to record a 2xx. A fault in that time explains a repeat, and a repeat after it is late.
const RECORDING_TIME: Duration = Duration::from_secs(1);

impl Checker<'_> {
    pub(super) fn each_callback(&mut self, callbacks: &[&Callback]) {
        for (number, callback) in (1..).zip(callbacks) {
            let fault = match callback.signature {
                Signature::Valid | Signature::NotUsed => None,
                Signature::Missing => Some("has no signature"),
                Signature::Malformed => Some("has a signature that is not in the scheme's form"),
                Signature::Wrong => Some("has a signature that no configured secret gives"),
                Signature::Stale => Some("is signed with a timestamp outside the scheme's window"),
            };
            if let Some(fault) = fault {
                self.breach(Code::InvalidSignature, format!("callback {number} {fault}"));
            }
            if let Some(other) = &callback.other_id {
                let body = &callback.execution_id;
                let evidence = match other.is_empty() {
                    true => format!("callback {number} has its id in only one of its header and its body"),
                    false => format!("callback {number} has `{other}` in its header, and `{body}` in its body"),
                };
                self.breach(Code::IdMismatch, evidence);
            }
            if let Some(id) = callback.attempt_id.as_ref().filter(|_| self.reused.contains(&callback.request)) {
                self.breach(Code::RepeatedAttemptId, format!("callback {number} reuses the attempt id `{id}`"));
            }
            if callback.digest != callbacks[0].digest {
                self.breach(Code::PayloadChange, format!("the payload of callback {number} is not that of callback 1"));
            }
        }
    }

    /// A repeat after a failure reply or a hang-up is a retry, and is judged against the retry policy instead.
    pub(super) fn repeats(&mut self, Delivery { execution, callbacks, .. }: Delivery) {
        let terminal = execution.status.as_ref().filter(|status| status.state.is_terminal());
        let end = |callback: &Callback| callback.ended_at.unwrap_or(self.history.watched_until);
        let (mut accepted, mut longest): (Option<&Callback>, Option<&Callback>) = (None, None);
        for (number, &callback) in (1..).zip(callbacks) {
            let arrived = callback.arrived_at;
            let excuse = |earlier: &Callback| {
                self.excuse(Guarantee::AtLeastOnce, earlier.arrived_at, arrived.min(end(earlier) + RECORDING_TIME))
            };
            let (repeat_excuse, overlap_excuse) = (accepted.and_then(excuse), longest.and_then(excuse));
            if let Some(open) = longest {
                let lag = if open.reply == ReceiverReply::HungUp { HANG_UP_LAG } else { Duration::ZERO };
                if arrived + lag < end(open) || open.request == callback.request {
                    let age = show_duration(arrived.since(open.arrived_at));
                    let evidence = format!("callback {number} arrived while one had been open for {age}");
                    self.breach_unless(overlap_excuse, Code::Overlap, evidence);
                }
            }
            if let Some(accepted) = accepted {
                let gap = show_duration(arrived.since(accepted.arrived_at));
                let evidence = format!("callback {number} arrived {gap} after one whose answer was a 2xx");
                if arrived > end(accepted) + RECORDING_TIME {
                    self.breach_unless(repeat_excuse, Code::LateDuplicate, &evidence);
                }
                self.breach_unless(repeat_excuse, Code::Duplicate, evidence);
            }
            if let Some(status) = terminal.filter(|status| arrived > status.seen_at) {
                let gap = show_duration(arrived.since(status.seen_at));
                let evidence = format!("callback {number} arrived {gap} after the status was `{}`", status.text);
                self.breach_unless(repeat_excuse, Code::AfterTerminal, evidence);
            }
            // Each repeat needs an excuse of its own, so it is held against the latest success.
            if callback.reply.is_success() {
                accepted = Some(callback);
            }
            if longest.is_none_or(|longest| end(callback) >= end(longest)) {
                longest = Some(callback);
            }
        }
    }
}
