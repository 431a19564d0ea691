//! The controller's handle on the load threads: stages go in, merged ticks come out.

mod cap;
mod pacer;
mod stats;
mod task_pool;
mod timer;
mod worker;

use std::{
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

pub(crate) use cap::Cap;
use loadline_core::{
    merge::{Handover, Merger},
    replies::UsualReplies,
    schedule::{Load, Shard, cap_divides},
    stage::{Leaving, StageCommand},
    tally::Tick,
};
use loadline_net::{AuthError, Failure};
pub(crate) use stats::{Outcome, ThreadStats};
use tokio::sync::mpsc;
use worker::{StageOrder, Worker, WorkerCommand};

pub use self::pacer::{Due, Pacer};
use crate::{Context, PrepareError, Traffic};

/// Threads hand over their tallies this often.
const TICK: Duration = Duration::from_millis(100);
/// Spreading less than this over more threads would only leave each one's connections to go cold.
const LEAST_RATE_PER_THREAD: f64 = 100.0;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start a load thread ({0}); lower --threads, or raise this machine's limits (ulimit -n, ulimit -u)")]
    Thread(#[from] io::Error),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Prepare(#[from] PrepareError),
}

#[derive(Debug)]
pub struct Progress {
    pub tick: Tick,
    /// One of the tick's failures, with its cause in full.
    pub failure: Option<Failure>,
    /// Every slot of the stage is now accounted for.
    pub is_last: bool,
}

impl From<Handover<Failure>> for Progress {
    fn from(Handover { tick, failure, is_last, .. }: Handover<Failure>) -> Self {
        Self { tick, failure, is_last }
    }
}

pub struct Generator {
    threads: Vec<LoadThread>,
    handovers: mpsc::UnboundedReceiver<(usize, Handover<Failure>)>,
    merger: Merger<Failure>,
    part: Shard,
    /// Each thread holds its part of the connection cap, so all must take part for the whole cap to be used.
    divides_cap: bool,
    /// How many threads the last stage had, and whether they still have flows of it.
    last_stage: (u64, bool),
}

/// One load thread, as the controller sees it.
struct LoadThread {
    commands: mpsc::UnboundedSender<WorkerCommand>,
    thread: thread::JoinHandle<()>,
}

impl Generator {
    /// Starts the threads for one of the workloads, and for this generator's `part` of its load. A small connection cap
    /// allows fewer than were asked for.
    pub async fn start(
        traffic: &Traffic,
        workload: usize,
        context: &Arc<Context>,
        threads: u32,
        part: Shard,
    ) -> Result<Self, StartError> {
        let Traffic { timeout, arrivals, seed, .. } = *traffic;
        let (workload, cap) = (Arc::new(traffic.workloads[workload].clone()), traffic.connections.cap);
        let suits = |threads: &u32| cap.is_none_or(|cap| cap_divides(part.share(cap.into()) as u32, *threads));
        let of = u64::from((1..=threads).rfind(suits).unwrap_or(1));
        let (sender, handovers) = mpsc::unbounded_channel();
        let mut generator = Self {
            threads: Vec::new(),
            handovers,
            merger: Merger::new(0),
            part,
            divides_cap: cap.is_some(),
            last_stage: (0, false),
        };
        for index in 0..of {
            let (commands, inbox) = mpsc::unbounded_channel();
            let (ready, started) = tokio::sync::oneshot::channel();
            let worker = Worker {
                workload: workload.clone(),
                context: context.clone(),
                timeout,
                arrivals,
                seed,
                part,
                shard: Shard { index, of },
                handovers: sender.clone(),
            };
            let thread = thread::Builder::new().name(format!("load-{index}")).spawn(|| worker.run(inbox, ready))?;
            started.await.map_err(io::Error::other)??;
            generator.threads.push(LoadThread { commands, thread });
        }
        Ok(generator)
    }

    pub fn threads(&self) -> u32 {
        self.threads.len() as u32
    }

    /// Begins this generator's part of a stage, whose due times count from `start`.
    pub fn begin(&mut self, command: StageCommand, start: Instant) {
        let wanted = match command.load {
            Load::Open(rate) if !self.divides_cap && command.burst.is_none() => {
                (rate.get() / self.part.of as f64 / LEAST_RATE_PER_THREAD).ceil() as u64
            }
            Load::Open(_) | Load::Idle { .. } => u64::MAX,
            Load::Closed { workers } => self.part.share(workers.into()),
        };
        let still_busy = if self.last_stage.1 { self.last_stage.0 } else { 1 };
        let of = wanted.clamp(still_busy.max(1), self.threads.len() as u64);
        self.last_stage = (of, false);
        self.merger = Merger::new(of as usize);
        for (thread, index) in self.threads.iter().zip(0..of) {
            thread.tell(WorkerCommand::Begin(StageOrder {
                command,
                start,
                shard: self.part.divided(Shard { index, of }),
            }));
        }
    }

    /// The next tick of the stage, once every thread has handed it over. Safe to cancel.
    pub async fn next(&mut self) -> Handover<Failure> {
        loop {
            if let Some(merged) = self.merger.pop() {
                return merged;
            }
            match tokio::time::timeout(10 * TICK, self.handovers.recv()).await {
                Ok(Some((thread, handover))) => self.merger.push(thread, handover),
                // A dead thread's slots would go uncounted, and a wrong number is worse than none.
                _ => assert!(!self.threads.iter().any(|thread| thread.thread.is_finished()), "a load thread has died"),
            }
        }
    }

    /// Stops scheduling.
    pub fn leave(&mut self, leaving: Leaving) {
        self.last_stage.1 = leaving == Leaving::Overlap;
        self.threads.iter().for_each(|thread| thread.tell(WorkerCommand::Leave(leaving)));
    }

    /// From the next stage on, replies are compared with these.
    pub fn expect(&self, usual: UsualReplies) {
        let usual = Arc::new(usual);
        self.threads.iter().for_each(|thread| thread.tell(WorkerCommand::Expect(usual.clone())));
    }

    /// Ends the stage at once, counting what is in flight as unfinished. No stage may follow.
    pub fn abandon(&self) {
        self.threads.iter().for_each(|thread| thread.tell(WorkerCommand::Abandon));
    }

    /// Closes the connections that only the last stage needed. After an overload there can be thousands, and
    /// holding them would cost the target memory that the next stage's rate does not.
    pub fn shed(&self) {
        self.threads.iter().for_each(|thread| thread.tell(WorkerCommand::Shed));
    }

    /// Closes every connection and waits for the threads to end.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }
}

impl Drop for Generator {
    /// Waits, also after an error, because the threads have sessions to close.
    fn drop(&mut self) {
        let threads: Vec<_> = self.threads.drain(..).map(|thread| thread.thread).collect();
        // A thread that panicked has already said so.
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl LoadThread {
    fn tell(&self, command: WorkerCommand) {
        // A dead thread is noticed while waiting for its next tick.
        let _ = self.commands.send(command);
    }
}
