//! The webhook receiver. It has a thread of its own, so that the audit's work never delays an arrival's time.

pub(crate) mod events;
mod log;
mod serve;

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Poll,
    thread::{self, JoinHandle},
    time::Duration,
};

use loadline_core::moment::Moment;
use loadline_history::{Callback, Id, Scripted, Strays};
use loadline_plan::sender::CallbackShape;
use rustix::time::{ClockId, clock_gettime};
use tokio::{net::TcpSocket, sync::oneshot};

pub use self::log::CallbackProgress;
use self::log::Log;
use crate::{Clock, Verifier};

pub const BODY_LIMIT: usize = 64 << 10;
/// Room for every connection of the highest concurrency. The kernel may allow less.
const BACKLOG: u32 = 16_384;

/// How one case's callbacks are checked and answered.
#[derive(Debug)]
pub struct Hook {
    pub case: u32,
    pub script: Vec<Scripted>,
    pub verifier: Option<Verifier>,
}

/// Dropping it stops it.
pub struct Receiver {
    address: SocketAddr,
    shared: Arc<Shared>,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Duration>,
}

struct Shared {
    clock: Clock,
    shape: CallbackShape,
    log: Mutex<Log>,
}

pub struct Received {
    /// In order of arrival.
    pub callbacks: Vec<Callback>,
    pub strays: Strays,
    pub until: Moment,
    pub cpu: Duration,
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Receiver {
    /// Answers 204 to anyone and records nothing, so that the receiver's own latency can be timed.
    pub const PING_PATH: &str = "/loadline/ping";

    pub fn start(address: SocketAddr, shape: CallbackShape, clock: Clock) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let address = socket.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            socket.listen(BACKLOG)?
        };
        let shared = Arc::new(Shared { clock, shape, log: Mutex::default() });
        let (stop, stopped) = oneshot::channel();
        runtime.spawn(serve::accept(listener, shared.clone()));
        let thread = thread::Builder::new().name("receiver".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
        })?;
        Ok(Self { address, shared, stop, thread })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves paths that end in `/TOKEN`, or with no token every path.
    pub fn open(&self, token: Option<&str>, hook: Arc<Hook>) {
        self.shared.log().open(token, hook);
    }

    /// Answers one execution by its own case's script, at whichever URL it arrives.
    pub fn expect(&self, id: &Id, hook: Arc<Hook>) {
        self.shared.log().watch(id).hook = Some(hook);
    }

    pub fn progress(&self, id: &str) -> CallbackProgress {
        self.shared.log().progress(id)
    }

    /// Waits until an execution's progress is no longer `seen`. One task at a time may wait for each.
    pub async fn changed(&self, id: &Id, seen: CallbackProgress) -> CallbackProgress {
        poll_fn(|context| {
            let mut log = self.shared.log();
            let watch = log.watch(id);
            if watch.progress != seen {
                return Poll::Ready(watch.progress);
            }
            watch.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Shows the callbacks so far. No request is answered meanwhile.
    pub fn with_callbacks<T>(&self, read: impl FnOnce(&[Callback]) -> T) -> T {
        read(&self.shared.log().callbacks)
    }

    pub fn strays(&self) -> Strays {
        self.shared.log().strays.clone()
    }

    /// A request that is still open stays so in the history.
    pub fn finish(self) -> Received {
        let Log { mut callbacks, strays, .. } = std::mem::take(&mut *self.shared.log());
        let until = self.shared.clock.now();
        // A request is stamped when its head arrives, and logged only once its body has.
        if !callbacks.is_sorted_by_key(|callback| callback.arrived_at) {
            callbacks.sort_unstable_by_key(|callback| (callback.arrived_at, callback.request));
        }
        drop(self.stop);
        Received { callbacks, strays, until, cpu: self.thread.join().unwrap_or_default() }
    }
}
