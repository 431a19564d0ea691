//! One thread's sessions with each server.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_core::schedule::Shard;
use loadline_net::{Client, Failure, Request, Trace};
use tokio::sync::Mutex;

use super::{
    background::Background,
    detect::{Detected, Detector},
    session::McpSession,
};
use crate::{
    Context,
    protocol::mcp::{Endpoint, McpServer, Sessions},
};

pub struct Pools {
    context: Arc<Context>,
    shard: Shard,
    background: Rc<Background>,
    /// Steps that name the same server share its pool.
    pools: RefCell<Vec<(Arc<McpServer>, Rc<SessionPool>)>>,
}

pub struct SessionPool {
    pub detected: Arc<Detected>,
    background: Rc<Background>,
    /// Taken in turn, each by any number of calls at once. Empty when each call has a session of its own.
    slots: Vec<PoolSlot>,
    turn: Cell<usize>,
}

#[derive(Default)]
struct PoolSlot {
    session: RefCell<Option<Rc<McpSession>>>,
    /// Held by the one call that is opening the session anew.
    opening: Mutex<()>,
}

impl Pools {
    pub fn new(context: Arc<Context>, shard: Shard, timeout: Duration) -> Self {
        Self { background: Background::new(&context.network, timeout), context, shard, pools: RefCell::default() }
    }

    pub fn known(&self, server: &Arc<McpServer>) -> Option<Rc<SessionPool>> {
        self.pools.borrow().iter().find(|(known, _)| Arc::ptr_eq(known, server)).map(|(_, pool)| pool.clone())
    }

    /// Detects the server, unless another step or thread has. `base` is its rendered request, if it has a URL.
    pub async fn meet(&self, server: &Arc<McpServer>, base: Option<&Request>) -> Result<Rc<SessionPool>, Failure> {
        let detect = || async {
            let detector = Detector { server, background: &self.background };
            match &server.endpoint {
                Endpoint::Command(command) => detector.over_stdio(command).await.map(Arc::new),
                Endpoint::Url(_) => detector.over_http(base.expect("a URL is rendered first")).await.map(Arc::new),
            }
        };
        let detected = self.context.protocols.mcp.of(server).get_or_try_init(detect).await?.clone();
        let mut pools = self.pools.borrow_mut();
        let shared = pools.iter().map(|(_, pool)| pool).find(|pool| Arc::ptr_eq(&pool.detected, &detected)).cloned();
        let pool = shared.unwrap_or_else(|| {
            let slots = match server.sessions {
                Sessions::PerCall => 0,
                Sessions::Pooled(_) if detected.revision.is_stateless() || detected.process.is_some() => 1,
                Sessions::Pooled(count) => self.shard.share(count.into()).max(1),
            };
            let slots = (0..slots).map(|_| PoolSlot::default()).collect();
            Rc::new(SessionPool { detected, background: self.background.clone(), slots, turn: Cell::new(0) })
        });
        if !pools.iter().any(|(known, _)| Arc::ptr_eq(known, server)) {
            pools.push((server.clone(), pool.clone()));
        }
        Ok(pool)
    }

    /// Ends every session, also those of calls that are still in flight.
    pub async fn close(&self) {
        self.background.close().await;
    }
}

impl SessionPool {
    /// Opens the pooled sessions, so that no call pays for one.
    pub async fn fill(&self, client: &Client, base: Option<&Request>) -> Result<(), Failure> {
        for slot in &self.slots {
            let opened = tokio::time::timeout(self.background.timeout, self.slot(slot, client, base));
            opened.await.map_err(|_| Failure::Timeout)??;
        }
        Ok(())
    }

    /// The next pooled session, if it is open.
    pub fn ready(&self) -> Option<Rc<McpSession>> {
        let session = self.slots.get(self.turn.get())?.open()?;
        self.turn.set((self.turn.get() + 1) % self.slots.len());
        Some(session)
    }

    /// A session for one call, when none is [`Self::ready`].
    pub async fn open(
        &self,
        client: &Client,
        base: Option<&Request>,
        trace: &Trace,
    ) -> Result<Rc<McpSession>, Failure> {
        match self.slots.get(self.turn.get()) {
            Some(slot) => {
                self.turn.set((self.turn.get() + 1) % self.slots.len());
                self.slot(slot, client, base).await
            }
            None => self.listening(client, base, trace).await,
        }
    }

    /// A session that makes no call, and ends when its stream does.
    pub async fn idle(&self, client: &Client, base: Option<&Request>, trace: &Trace) -> Result<McpSession, Failure> {
        let session = self.connect(client, base, trace).await?;
        session.idle(trace).await?;
        trace.stop(Instant::now());
        Ok(session)
    }

    async fn slot(&self, slot: &PoolSlot, client: &Client, base: Option<&Request>) -> Result<Rc<McpSession>, Failure> {
        let _turn = slot.opening.lock().await;
        if let Some(session) = slot.open() {
            return Ok(session);
        }
        let session = self.listening(client, base, &Trace::default()).await?;
        slot.session.replace(Some(session.clone()));
        Ok(session)
    }

    async fn listening(
        &self,
        client: &Client,
        base: Option<&Request>,
        trace: &Trace,
    ) -> Result<Rc<McpSession>, Failure> {
        let session = self.connect(client, base, trace).await?;
        session.listen(self.detected.offer).await?;
        Ok(Rc::new(session))
    }

    async fn connect(&self, client: &Client, base: Option<&Request>, trace: &Trace) -> Result<McpSession, Failure> {
        let Detected { transport, revision, process, .. } = &*self.detected;
        if let Some(process) = process {
            return Ok(McpSession::over_stdio(&self.background, process.clone(), *revision));
        }
        let base = base.expect("a URL is rendered first");
        let session = McpSession::over_http(&self.background, *transport, base, *revision).await?;
        if !revision.is_stateless() {
            session.initialize(client, trace).await?;
        }
        Ok(session)
    }
}

impl PoolSlot {
    fn open(&self) -> Option<Rc<McpSession>> {
        self.session.borrow().clone().filter(|session| !session.has_ended())
    }
}
