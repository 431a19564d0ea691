//! What sessions do off the path of any call: hold streams, answer pings, cancel calls and say goodbye.

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use loadline_net::{Client, Failure, Network, Request, Trace};
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

/// Ten thousand sessions may end at once, and should not take as many new connections to do it.
const MOST_AT_ONCE: usize = 128;
/// Closing goes on while some task ends this often.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Background {
    /// Outside the connection cap, or held streams would leave no connection for calls.
    pub client: Client,
    pub max_message: u64,
    pub timeout: Duration,
    /// The parent of every session's own token.
    pub closing: CancellationToken,
    turns: Semaphore,
    tasks: Cell<usize>,
    task_ended: Notify,
}

impl Background {
    pub fn new(network: &Arc<Network>, timeout: Duration) -> Rc<Self> {
        Rc::new(Self {
            client: Client::uncapped(network.clone()),
            max_message: network.max_body(),
            timeout,
            closing: CancellationToken::new(),
            turns: Semaphore::new(MOST_AT_ONCE),
            tasks: Cell::new(0),
            task_ended: Notify::new(),
        })
    }

    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) -> tokio::task::JoinHandle<()> {
        self.tasks.update(|tasks| tasks + 1);
        let background = self.clone();
        tokio::task::spawn_local(async move {
            task.await;
            background.tasks.update(|tasks| tasks - 1);
            background.task_ended.notify_waiters();
        })
    }

    /// Sends a request whose answer changes nothing: a server may refuse a DELETE, or have gone.
    pub async fn deliver(&self, request: &Request) {
        let (_turn, trace) = (self.turns.acquire().await, Trace::default());
        let exchange = async {
            match self.client.send(request, &trace).await {
                // Hearing any of these twice does no harm.
                Err(failure) if failure == Failure::STALE => {
                    self.client.send(request, &trace).await?.discard(&trace).await
                }
                response => response?.discard(&trace).await,
            }
        };
        let _ = timeout(self.timeout, Box::pin(exchange)).await;
    }

    /// Ends every session, and waits for the goodbyes unless the server has stopped answering.
    pub async fn close(&self) {
        self.closing.cancel();
        while self.tasks.get() > 0 && timeout(PATIENCE, self.task_ended.notified()).await.is_ok() {}
    }
}
