//! All that the receiver has seen, indexed by execution.

use std::{collections::HashMap, ops::Range, sync::Arc, task::Waker};

use loadline_core::moment::Moment;
use loadline_history::{Callback, Id, ReceiverReply, Scripted, Signature, StrayKind, Strays};

use super::{Hook, events::CallbackEvent};

/// Bounds memory against a sender that never stops.
const MOST_CALLBACKS: usize = 20_000_000;

/// How far one execution's callbacks have got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CallbackProgress {
    pub attempts: u32,
    /// Whether any was answered with a 2xx.
    pub accepted: bool,
    /// The latest thing to happen to one, and when.
    pub reply: ReceiverReply,
    pub at: Moment,
}

#[derive(Default)]
pub struct Awaited {
    pub progress: CallbackProgress,
    pub hook: Option<Arc<Hook>>,
    pub waker: Option<Waker>,
}

#[derive(Default)]
pub struct Log {
    pub callbacks: Vec<Callback>,
    pub strays: Strays,
    requests: u32,
    hooks: HashMap<String, Arc<Hook>>,
    fallback: Option<Arc<Hook>>,
    awaited: HashMap<Id, Awaited>,
}

/// A request whose body has been read.
pub struct Arrival {
    pub at: Moment,
    pub hook: Arc<Hook>,
    pub by_token: bool,
    pub signature: Signature,
}

impl Log {
    pub fn open(&mut self, token: Option<&str>, hook: Arc<Hook>) {
        match token {
            Some(token) => drop(self.hooks.insert(token.to_owned(), hook)),
            None => self.fallback = Some(hook),
        }
    }

    /// Also says whether the path held a token.
    pub fn hook(&self, path: &str) -> Option<(Arc<Hook>, bool)> {
        let own = path.trim_end_matches('/').rsplit('/').next().and_then(|token| self.hooks.get(token));
        own.or(self.fallback.as_ref()).map(|hook| (hook.clone(), own.is_some()))
    }

    pub fn watch(&mut self, id: &Id) -> &mut Awaited {
        self.awaited.entry(id.clone()).or_default()
    }

    pub fn progress(&self, id: &str) -> CallbackProgress {
        self.awaited.get(id).map(|watch| watch.progress).unwrap_or_default()
    }

    /// Returns where the events were logged, and the reply that the first one's script calls for.
    pub fn arrive(&mut self, arrival: &Arrival, events: Vec<CallbackEvent>) -> (Range<usize>, Scripted) {
        let (first, mut reply) = (self.callbacks.len(), None);
        if first >= MOST_CALLBACKS {
            self.strays.add_unreadable(StrayKind::Unrecorded, arrival.at, arrival.hook.case, events.len() > 1);
            return (first..first, Scripted::ACCEPT);
        }
        self.requests += 1;
        for CallbackEvent { execution_id, other_id, attempt_id, digest } in events {
            let entry = self.awaited.entry(execution_id);
            let execution_id = entry.key().clone();
            let watch = entry.or_default();
            let hook = watch.hook.as_ref().unwrap_or(&arrival.hook);
            reply = reply.or(hook.script.get(watch.progress.attempts as usize).or(hook.script.last()).copied());
            self.callbacks.push(Callback {
                execution_id,
                other_id,
                attempt_id,
                request: self.requests,
                case: hook.case,
                by_token: arrival.by_token,
                signature: arrival.signature,
                digest,
                arrived_at: arrival.at,
                ended_at: None,
                reply: ReceiverReply::Open,
            });
            watch.progress.attempts += 1;
            watch.advance(ReceiverReply::Open, arrival.at);
        }
        (first..self.callbacks.len(), reply.unwrap_or(Scripted::ACCEPT))
    }

    pub fn end(&mut self, logged: Range<usize>, reply: ReceiverReply, at: Moment) {
        // The range is gone if the log has been handed over.
        for callback in self.callbacks.get_mut(logged).unwrap_or_default() {
            (callback.reply, callback.ended_at) = (reply, Some(at));
            if let Some(watch) = self.awaited.get_mut(&callback.execution_id) {
                watch.advance(reply, at);
            }
            // Either id may be the one that the audit is waiting on.
            if let Some(other) = &callback.other_id {
                let watch = self.awaited.entry(other.clone()).or_default();
                watch.progress.attempts += 1;
                watch.advance(reply, at);
            }
        }
    }
}

impl Awaited {
    fn advance(&mut self, reply: ReceiverReply, at: Moment) {
        self.progress =
            CallbackProgress { accepted: self.progress.accepted || reply.is_success(), reply, at, ..self.progress };
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
