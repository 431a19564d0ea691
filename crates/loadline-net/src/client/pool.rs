//! One thread's connections to one origin.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep_until, timeout_at},
};
use url::{Position, Url};

use super::dial::{Dialed, Dialer, Stream};
use crate::{Failure, HttpVersion, Network, Trace, http1, http2};

/// No server is taken to close connections for being idle sooner than this.
const SHORTEST_IDLE_TIMEOUT: Duration = Duration::from_millis(90);
/// Requests wait this long for another's connection, in the hope of sharing it, before one of them dials again.
const DIAL_PATIENCE: Duration = Duration::from_millis(100);

/// A server that closes a connection after its reply has usually done so by then.
const USUAL_CLOSING_TIME: Duration = Duration::from_millis(20);
/// Once it has been seen to, a connection must have stayed open for this long.
const LONGEST_CLOSING_TIME: Duration = Duration::from_millis(250);

/// Whether an origin that says nothing of closing an HTTP/1.1 connection really leaves it open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum KeepAlive {
    Unknown,
    Works,
    /// It has closed one after a single reply. A request that is sent before its FIN arrives would be lost.
    Fails,
}

pub struct Pool {
    origin: String,
    dialer: Rc<Dialer>,
    cap: Option<usize>,
    /// A permit for each connection that the cap allows, granted in order. A dial holds one, and an HTTP/1.1 lease.
    permits: Option<Arc<Semaphore>>,
    /// HTTP/1.1: the most recently used is on top, so that a quiet stage keeps few connections warm.
    #[expect(clippy::vec_box, reason = "a connection moves in and out with every request")]
    idle: RefCell<Vec<Box<Pooled<http1::Connection<Stream>>>>>,
    /// HTTP/1.1: how many at the bottom of `idle` have not been needed since the last [`Self::close_unused`].
    unused: Cell<usize>,
    /// HTTP/2: those that take new streams. One that is removed closes when its streams have ended.
    shared: RefCell<Vec<Rc<Pooled<http2::Connection>>>>,
    /// HTTP/2: held while waiting for room, so that requests are served in order.
    queue: Mutex<()>,
    /// HTTP/2: when each dial that is under way began, oldest first.
    dials: RefCell<Vec<Instant>>,
    /// HTTP/2: each request that waits for room holds a clone.
    waiting: Rc<()>,
    /// HTTP/2: how many requests the last connection that the server retired had carried.
    lifetime: Cell<u64>,
    /// HTTP/2: a stream or a dial has ended, or another request is waiting.
    changed: Notify,
    /// False once the origin is known to speak HTTP/1.1.
    may_be_http2: Cell<bool>,
    keep_alive: Cell<KeepAlive>,
}

struct Pooled<C> {
    connection: C,
    address: SocketAddr,
    opened: Instant,
    uses: Cell<u64>,
    /// HTTP/2: its `uses` at the last [`Pool::close_unused`].
    uses_when_swept: Cell<u64>,
    last_used: Cell<Instant>,
}

impl<C> Pooled<C> {
    fn new(connection: C, address: SocketAddr) -> Self {
        let opened = Instant::now();
        Self {
            connection,
            address,
            opened,
            uses: Cell::new(0),
            uses_when_swept: Cell::new(0),
            last_used: Cell::new(opened),
        }
    }
}

/// Each open stream holds a reference, and the pool holds one more.
fn streams(pooled: &Rc<Pooled<http2::Connection>>) -> usize {
    Rc::strong_count(pooled) - 1
}

pub enum Lease {
    Http1(Http1Lease),
    Http2(Http2Lease),
}

/// Returns the connection to its pool when dropped, if it can be used again.
pub struct Http1Lease {
    pool: Rc<Pool>,
    pooled: Option<Box<Pooled<http1::Connection<Stream>>>>,
    /// The server has kept it alive before, and has had no time to find it idle.
    pub in_steady_use: bool,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Http1Lease {
    pub fn connection(&mut self) -> &mut http1::Connection<Stream> {
        &mut self.pooled.as_mut().expect("only dropping the lease takes its connection").connection
    }

    /// Learns from a request on a connection that had carried one before: it was answered, or found it closed.
    pub fn note_reuse(&self, was_open: bool) {
        if self.pooled.as_ref().is_some_and(|pooled| pooled.uses.get() == 2) {
            self.pool.keep_alive.set(if was_open { KeepAlive::Works } else { KeepAlive::Fails });
        }
    }
}

impl Drop for Http1Lease {
    fn drop(&mut self) {
        if let Some(pooled) = self.pooled.take().filter(|pooled| pooled.connection.is_reusable()) {
            if self.pool.keep_alive.get() != KeepAlive::Works {
                pooled.last_used.set(Instant::now());
            }
            self.pool.idle.borrow_mut().push(pooled);
        }
    }
}

pub struct Http2Lease {
    pool: Rc<Pool>,
    pooled: Rc<Pooled<http2::Connection>>,
}

impl Http2Lease {
    pub fn connection(&self) -> &http2::Connection {
        &self.pooled.connection
    }
}

impl Drop for Http2Lease {
    fn drop(&mut self) {
        self.pool.changed.notify_waiters();
    }
}

/// An entry in a pool's `dials`, until the dial ends or its request is given up.
struct Dialing<'a> {
    pool: &'a Pool,
    began: Instant,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<'a> Dialing<'a> {
    async fn begin(pool: &'a Pool, trace: &Trace) -> Self {
        let (_permit, began) = (pool.permit(trace).await, Instant::now());
        pool.dials.borrow_mut().push(began);
        Self { pool, began, _permit }
    }
}

impl Drop for Dialing<'_> {
    fn drop(&mut self) {
        let mut dials = self.pool.dials.borrow_mut();
        let own = dials.partition_point(|began| *began < self.began);
        dials.remove(own);
        self.pool.changed.notify_waiters();
    }
}

impl Pool {
    pub fn new(network: Arc<Network>, url: &Url, cap: Option<usize>, now: Instant) -> Self {
        let may_be_http2 = match network.settings.version {
            HttpVersion::Http1 => false,
            HttpVersion::Negotiate => url.scheme() == "https",
            HttpVersion::Http2 => true,
        };
        Self {
            origin: url[..Position::BeforePath].to_owned(),
            dialer: Rc::new(Dialer::new(network, url, now)),
            cap,
            permits: cap.map(|cap| Arc::new(Semaphore::new(cap))),
            idle: RefCell::default(),
            unused: Cell::new(0),
            shared: RefCell::default(),
            queue: Mutex::new(()),
            dials: RefCell::default(),
            waiting: Rc::default(),
            lifetime: Cell::new(u64::MAX),
            changed: Notify::new(),
            may_be_http2: Cell::new(may_be_http2),
            keep_alive: Cell::new(KeepAlive::Unknown),
        }
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn idle_connections(&self) -> usize {
        self.idle.borrow().len() + self.shared.borrow().iter().filter(|pooled| streams(pooled) == 0).count()
    }

    pub fn shed(&self, keep: usize) {
        let mut idle = self.idle.borrow_mut();
        let excess = idle.len().saturating_sub(keep);
        idle.drain(..excess);
        self.unused.update(|unused| unused.saturating_sub(excess));
        // Streams go to the first with room, so the last have been idle longest.
        self.shared.borrow_mut().truncate(keep);
    }

    /// Closes those that no request has needed since the previous call, but not the last one.
    pub fn close_unused(&self) {
        let mut position = 0;
        self.shared.borrow_mut().retain(|pooled| {
            position += 1;
            pooled.uses_when_swept.replace(pooled.uses.get()) != pooled.uses.get()
                || position == 1
                || streams(pooled) > 0
        });
        let mut idle = self.idle.borrow_mut();
        let unused = self.unused.get().min(idle.len().saturating_sub(1));
        idle.drain(..unused);
        self.unused.set(idle.len());
    }

    /// A connection, and the time at which it was ready. With `fresh`, not one that has been lying idle.
    /// `can_resend` is for a request that would be sent again if the connection closed under it.
    pub async fn lease(
        self: &Rc<Self>,
        fresh: bool,
        can_resend: bool,
        trace: &Trace,
    ) -> Result<(Lease, Instant), Failure> {
        // The slow paths are boxed, which keeps the state of an ordinary request small.
        if self.may_be_http2.get() {
            let lease = match self.queue.try_lock().ok().and_then(|_| self.stream()) {
                Some(lease) => Some(lease),
                None => Box::pin(self.wait_for_stream(trace)).await?,
            };
            if let Some(lease) = lease {
                return Ok((Lease::Http2(lease), Instant::now()));
            }
        }
        let permit = self.permit(trace).await;
        let mut now = Instant::now();
        self.dialer.refresh(now);
        // A fresh connection replaces an idle one, so that the two together stay under the cap.
        let idle = match self.keep_alive.get() {
            KeepAlive::Works => self.take_idle(now),
            KeepAlive::Unknown if can_resend => self.take_idle(now),
            KeepAlive::Unknown | KeepAlive::Fails => {
                let settled = Box::pin(self.take_settled()).await;
                now = Instant::now();
                settled
            }
        };
        let pooled = match idle.filter(|_| !fresh) {
            Some(pooled) => pooled,
            None => {
                let dialed = Box::pin(self.dialer.dial(trace)).await?;
                now = Instant::now();
                if dialed.is_http2 {
                    return Ok((Lease::Http2(Box::pin(self.share(dialed)).await?), now));
                }
                Box::new(Pooled::new(http1::Connection::new(dialed.stream), dialed.address))
            }
        };
        pooled.uses.update(|uses| uses + 1);
        let in_steady_use = now - pooled.last_used.replace(now) < SHORTEST_IDLE_TIMEOUT && pooled.uses.get() > 3;
        Ok((Lease::Http1(Http1Lease { pool: self.clone(), pooled: Some(pooled), in_steady_use, _permit: permit }), now))
    }

    async fn permit(&self, trace: &Trace) -> Option<OwnedSemaphorePermit> {
        let permits = self.permits.as_ref()?;
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            return Some(permit);
        }
        trace.waiting_for_cap();
        Box::pin(permits.clone().acquire_owned()).await.ok()
    }

    fn take_idle(&self, now: Instant) -> Option<Box<Pooled<http1::Connection<Stream>>>> {
        let mut idle = self.idle.borrow_mut();
        while let Some(mut pooled) = idle.pop() {
            self.unused.update(|unused| unused.min(idle.len()));
            if self.is_current(&pooled, now) && pooled.connection.is_open() {
                return Some(pooled);
            }
        }
        None
    }

    /// An idle connection that the server has had time to close, and has not.
    async fn take_settled(&self) -> Option<Box<Pooled<http1::Connection<Stream>>>> {
        loop {
            let is_unknown = self.keep_alive.get() == KeepAlive::Unknown;
            let settles_at = self.idle.borrow().first()?.last_used.get()
                + if is_unknown { USUAL_CLOSING_TIME } else { LONGEST_CLOSING_TIME };
            let is_settled = Instant::now() >= settles_at;
            // Under a cap, a new connection must replace this one, which would then never get to show what happens.
            if !is_settled && self.cap.is_none() {
                return None;
            }
            let mut oldest = self.idle.borrow_mut().remove(0);
            self.unused.update(|unused| unused.saturating_sub(1));
            if !is_settled && !is_unknown {
                return None;
            } else if !is_settled {
                sleep_until(settles_at.into()).await;
            }
            if !oldest.connection.is_open() {
                self.keep_alive.update(|known| if known == KeepAlive::Works { known } else { KeepAlive::Fails });
            } else if self.is_current(&oldest, Instant::now()) {
                return Some(oldest);
            }
        }
    }

    fn is_current<C>(&self, pooled: &Pooled<C>, now: Instant) -> bool {
        let settings = &self.dialer.network.settings;
        settings.max_requests.is_none_or(|most| pooled.uses.get() < most)
            && settings.max_age.is_none_or(|oldest| now - pooled.opened < oldest)
            && self.dialer.is_current(pooled.address)
    }

    /// A stream on a connection that has room for one.
    fn stream(self: &Rc<Self>) -> Option<Http2Lease> {
        let now = Instant::now();
        self.dialer.refresh(now);
        let mut shared = self.shared.borrow_mut();
        shared.retain(|pooled| {
            let is_open = pooled.connection.is_open();
            if !is_open {
                self.lifetime.set(pooled.uses.get());
            }
            is_open && self.is_current(pooled, now)
        });
        let pooled = shared.iter().find(|pooled| streams(pooled) < pooled.connection.max_streams())?;
        pooled.uses.update(|uses| uses + 1);
        Some(Http2Lease { pool: self.clone(), pooled: pooled.clone() })
    }

    /// `None` when the origin turns out to speak HTTP/1.1.
    async fn wait_for_stream(self: &Rc<Self>, trace: &Trace) -> Result<Option<Http2Lease>, Failure> {
        let is_full = |dials: usize| self.cap.is_some_and(|cap| self.shared.borrow().len() + dials >= cap);
        if is_full(0) {
            trace.waiting_for_cap();
        }
        let waiting = self.waiting.clone();
        self.changed.notify_waiters();
        let turn = self.queue.lock().await;
        let _dialing = loop {
            if !self.may_be_http2.get() {
                return Ok(None);
            }
            if let Some(lease) = self.stream() {
                return Ok(Some(lease));
            }
            let patience =
                self.dials.borrow().last().map(|began| *began + DIAL_PATIENCE).filter(|_| self.dials_have_room());
            if is_full(self.dials.borrow().len()) {
                self.changed.notified().await;
            } else if let Some(until) = patience.filter(|until| Instant::now() < *until) {
                let _ = timeout_at(until.into(), self.changed.notified()).await;
            } else {
                break Dialing::begin(self, trace).await;
            }
        };
        // A handshake that stalls is this request's alone to wait for.
        drop((turn, waiting));
        let dialed = self.dialer.dial(trace).await?;
        if dialed.is_http2 {
            return self.share(dialed).await.map(Some);
        }
        self.may_be_http2.set(false);
        self.idle.borrow_mut().push(Box::new(Pooled::new(http1::Connection::new(dialed.stream), dialed.address)));
        Ok(None)
    }

    /// Whether the connections being made will take all that wait. If not, waiting would hold the rate to one
    /// connection's worth for each handshake, and the target would be blamed.
    fn dials_have_room(&self) -> bool {
        let streams = self.shared.borrow().last().map(|pooled| pooled.connection.max_streams() as u64);
        let limits = [streams, self.dialer.network.settings.max_requests].into_iter().flatten();
        // Whoever dials takes the first stream.
        let each = limits.fold(self.lifetime.get(), u64::min).saturating_sub(1);
        (Rc::strong_count(&self.waiting) - 1) as u64 <= each.saturating_mul(self.dials.borrow().len() as u64)
    }

    async fn share(self: &Rc<Self>, dialed: Dialed) -> Result<Http2Lease, Failure> {
        let pooled = Rc::new(Pooled::new(http2::Connection::handshake(dialed.stream).await?, dialed.address));
        pooled.uses.set(1);
        self.may_be_http2.set(true);
        self.shared.borrow_mut().push(pooled.clone());
        Ok(Http2Lease { pool: self.clone(), pooled })
    }
}

#[cfg(test)]
mod tests {
    use crate::Connections;
    use futures_util::FutureExt;

    use super::*;
    use crate::Reach;

    #[test]
    fn idle_http2_connections_are_shed() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let settings = Connections { version: HttpVersion::Http2, ..Connections::default() };
        let pool = Rc::new(Pool::new(Arc::new(Network::new(settings, Reach::Loopback)), &url, None, Instant::now()));
        crate::local_runtime().unwrap().block_on(async {
            let mut leases = Vec::new();
            for _ in 0..250 {
                leases.push(pool.lease(false, true, &Trace::default()).await.unwrap());
            }
            assert_eq!(pool.idle_connections(), 0);
            drop(leases);
            assert_eq!(pool.idle_connections(), 3);
            pool.shed(2);
            assert_eq!(pool.idle_connections(), 2);
            assert_eq!([(); 2].map(|()| (pool.close_unused(), pool.idle_connections()).1), [2, 1]);
        });
    }

    #[test]
    fn no_request_waits_for_a_connection_that_will_have_no_room_for_it() {
        // It never answers, so every handshake stays under way.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap()).parse().unwrap();
        for (max_requests, dials) in [(Some(1), 12), (Some(4), 3)] {
            let mut settings = Connections { version: HttpVersion::Negotiate, max_requests, ..Connections::default() };
            settings.tls.insecure = true;
            let pool =
                Rc::new(Pool::new(Arc::new(Network::new(settings, Reach::Loopback)), &url, None, Instant::now()));
            let trace = Trace::default();
            crate::local_runtime().unwrap().block_on(async {
                let mut leases: Vec<_> = (0..12).map(|_| Box::pin(pool.lease(false, true, &trace))).collect();
                // Polled by hand and with no pause, so that no patience runs out.
                for _ in 0..24 {
                    leases
                        .iter_mut()
                        .for_each(|lease| assert!(tokio::task::unconstrained(lease).now_or_never().is_none()));
                }
                assert!(pool.dials.borrow().len() >= dials);
            });
        }
    }
}
