//! Matches replies to calls, where all of a session's replies share one stream.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use bytes::Bytes;
use loadline_net::{Failure, lock};
use tokio::sync::oneshot;

use super::message::{Incoming, RpcReply};

#[derive(Default)]
pub struct Inbox(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: HashMap<u64, oneshot::Sender<Result<RpcReply, Failure>>>,
    /// Why no more replies will come.
    closed: Option<Failure>,
}

/// Dropping it stops waiting.
pub struct AwaitedReply<'a> {
    inbox: &'a Inbox,
    id: u64,
    reply: oneshot::Receiver<Result<RpcReply, Failure>>,
}

impl Inbox {
    /// Before the call is sent, since its reply may overtake everything else.
    pub fn expect(&self, id: u64) -> Result<AwaitedReply<'_>, Failure> {
        let mut state = self.state();
        if let Some(failure) = &state.closed {
            return Err(failure.clone());
        }
        let (sender, reply) = oneshot::channel();
        state.waiting.insert(id, sender);
        Ok(AwaitedReply { inbox: self, id, reply })
    }

    /// Hands a reply to its call. For a request of the server's, returns the answer to send.
    pub fn receive(&self, message: Bytes, read_at: Instant) -> Option<Bytes> {
        match Incoming::read(message, read_at) {
            Incoming::Answer(answer) => return Some(answer),
            Incoming::Reply(reply) => drop(self.state().waiting.remove(&reply.id?)?.send(Ok(reply))),
            Incoming::Acknowledged | Incoming::Other => {}
        }
        None
    }

    /// Fails every call, now and later.
    pub fn close(&self, failure: Failure) {
        let mut state = self.state();
        state.waiting.drain().for_each(|(_, call)| drop(call.send(Err(failure.clone()))));
        state.closed.get_or_insert(failure);
    }

    pub fn closed(&self) -> Option<Failure> {
        self.state().closed.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl AwaitedReply<'_> {
    pub async fn reply(mut self) -> Result<RpcReply, Failure> {
        (&mut self.reply).await.expect("a call leaves the inbox only with an outcome")
    }
}

impl Drop for AwaitedReply<'_> {
    fn drop(&mut self) {
        self.inbox.state().waiting.remove(&self.id);
    }
}
