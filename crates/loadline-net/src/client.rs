//! One thread's HTTP client: finds a connection for each request, and hands back the response.

mod dial;
mod pool;
mod response;
mod socket;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Instant};

use loadline_core::schedule::Shard;
use pool::{Lease, Pool};
pub use response::{Response, too_large};
use url::{Position, Url};

use crate::{Failure, Network, Request, Trace, http2::SendError};

/// A server that retires its connections may turn the same request away more than once.
const MOST_UNPROCESSED: u32 = 20;
/// Redirects can name any number of origins. Beyond this, pools that are not in use are dropped.
const MOST_POOLS: usize = 256;

/// Must be used inside a [`crate::local_runtime`] or a `LocalSet`.
pub struct Client {
    network: Arc<Network>,
    /// This client's part of the connection cap.
    cap: Option<usize>,
    pools: RefCell<Vec<Rc<Pool>>>,
}

impl Client {
    pub fn new(network: Arc<Network>) -> Self {
        Self::sharing(network, Shard::WHOLE)
    }

    /// One of several clients that divide the connection cap between them.
    pub fn sharing(network: Arc<Network>, shard: Shard) -> Self {
        let cap = network.settings.cap.map(|cap| shard.share(cap.into()).max(1) as usize);
        Self { network, cap, pools: RefCell::default() }
    }

    pub fn uncapped(network: Arc<Network>) -> Self {
        Self { network, cap: None, pools: RefCell::default() }
    }

    /// Resolves when the response's head has arrived. It has no timeout of its own; dropping it, or the
    /// response, abandons the exchange.
    pub async fn send(&self, request: &Request, trace: &Trace) -> Result<Response, Failure> {
        let pool = self.pool(&request.url);
        let can_resend = request.method.is_idempotent();
        let (mut lost_race, mut unprocessed) = (false, 0);
        loop {
            let (lease, now) = pool.lease(lost_race, can_resend, trace).await?;
            trace.sending(now);
            let in_steady_use = matches!(&lease, Lease::Http1(lease) if lease.in_steady_use);
            let failure = match lease {
                Lease::Http1(mut lease) => match lease.connection().send(request).await {
                    Ok((status, head)) => {
                        lease.note_reuse(true);
                        return Ok(Response::http1(status, head, lease, self.network.max_body(), trace));
                    }
                    Err(failure) => {
                        lease.note_reuse(failure != Failure::STALE);
                        failure
                    }
                },
                Lease::Http2(lease) => match lease.connection().send(request).await {
                    Ok(reply) => return Ok(Response::http2(reply, lease, self.network.max_body(), trace)),
                    Err(SendError::Unprocessed(_)) if unprocessed < MOST_UNPROCESSED => {
                        unprocessed += 1;
                        continue;
                    }
                    Err(SendError::Unprocessed(failure) | SendError::Failed(failure)) => failure,
                },
            };
            // Any client can lose the race with a server that closes an idle connection. The server may have
            // acted on the request, so only one that is safe to repeat is repeated, once.
            if failure != Failure::STALE || lost_race || !can_resend {
                return Err(failure);
            }
            lost_race = true;
            trace.resending(in_steady_use);
        }
    }

    /// Closes the connections that have been idle longest, down to `keep` for each origin.
    pub fn shed(&self, keep: usize) {
        self.pools.borrow().iter().for_each(|pool| pool.shed(keep));
    }

    /// Closes the connections that no request has needed since the previous call, leaving one for each origin.
    pub fn close_unused(&self) {
        self.pools.borrow().iter().for_each(|pool| pool.close_unused());
    }

    pub fn idle_connections(&self) -> usize {
        self.pools.borrow().iter().map(|pool| pool.idle_connections()).max().unwrap_or(0)
    }

    fn pool(&self, url: &Url) -> Rc<Pool> {
        let origin = &url[..Position::BeforePath];
        let mut pools = self.pools.borrow_mut();
        if let Some(pool) = pools.iter().find(|pool| pool.origin() == origin) {
            return pool.clone();
        }
        if pools.len() >= MOST_POOLS {
            pools.retain(|pool| Rc::strong_count(pool) > 1);
        }
        let pool = Rc::new(Pool::new(self.network.clone(), url, self.cap, Instant::now()));
        pools.push(pool.clone());
        pool
    }
}
