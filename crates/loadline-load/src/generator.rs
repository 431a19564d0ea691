//! The controller's handle on the load threads: stages go in, merged ticks come out.

mod crew;
mod ledger;
mod timer;
mod worker;

use std::{
    collections::VecDeque,
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

pub(crate) use ledger::{Ledger, Outcome};
use loadline_core::{
    schedule::{Arrivals, Load, Shard},
    stage::Stage,
    tally::{Tick, merge_operations},
};
use loadline_plan::Scenario;
use tokio::sync::mpsc;
use worker::{Command, Handover, Orders, Worker};

use crate::{AuthError, Failure, McpError, Network};

/// Threads hand over their tallies this often.
const TICK: Duration = Duration::from_millis(100);
/// Time for every thread to hear of a stage before its first slot is due.
const LEAD: Duration = Duration::from_millis(3);
/// Spreading less than this over more threads would only leave each one's connections to go cold.
const LEAST_RATE_PER_THREAD: f64 = 100.0;

#[derive(Debug, Clone)]
pub struct GeneratorSettings {
    pub threads: u32,
    pub timeout: Duration,
    pub arrivals: Arrivals,
    pub seed: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start a load thread ({0}); lower --threads, or raise this machine's limits (ulimit -n, ulimit -u)")]
    Thread(#[from] io::Error),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Mcp(#[from] McpError),
}

#[derive(Debug)]
pub struct Progress {
    pub tick: Tick,
    /// One of the tick's failures, with its cause in full.
    pub failure: Option<Failure>,
    /// Every slot of the stage is now accounted for.
    pub is_last: bool,
}

pub struct Generator {
    lanes: Vec<Lane>,
    handovers: mpsc::UnboundedReceiver<Handover>,
    /// Each thread holds its part of the connection cap, so all must take part for the whole cap to be used.
    divides_cap: bool,
    stages: u64,
    /// Slots are numbered on from stage to stage, so that short stages together still follow the mix.
    slots: u64,
}

/// One load thread, as the controller sees it.
struct Lane {
    commands: mpsc::UnboundedSender<Command>,
    thread: thread::JoinHandle<()>,
    pending: VecDeque<Handover>,
    /// The number of the latest tick received; `None` once its part of the stage is over.
    heard: Option<u64>,
    in_flight: u64,
    standing: u64,
}

impl Generator {
    /// Starts the threads. A small connection cap allows fewer than were asked for.
    pub async fn start(
        scenario: Arc<Scenario>,
        network: Arc<Network>,
        settings: &GeneratorSettings,
    ) -> Result<Self, StartError> {
        crate::descriptors::grow_table();
        let of = u64::from(threads_under_cap(settings.threads, network.settings.cap));
        let (sender, handovers) = mpsc::unbounded_channel();
        let mut generator =
            Self { lanes: Vec::new(), handovers, divides_cap: network.settings.cap.is_some(), stages: 0, slots: 0 };
        for index in 0..of {
            let (commands, inbox) = mpsc::unbounded_channel();
            let (ready, started) = tokio::sync::oneshot::channel();
            let worker = Worker {
                scenario: scenario.clone(),
                network: network.clone(),
                settings: settings.clone(),
                shard: Shard { index, of },
                handovers: sender.clone(),
            };
            let thread = thread::Builder::new().name(format!("load-{index}")).spawn(|| worker.run(inbox, ready))?;
            started.await.map_err(io::Error::other)??;
            generator.lanes.push(Lane {
                commands,
                thread,
                pending: VecDeque::new(),
                heard: None,
                in_flight: 0,
                standing: 0,
            });
        }
        Ok(generator)
    }

    pub fn threads(&self) -> u32 {
        self.lanes.len() as u32
    }

    /// Begins a stage, and returns the instant that its due times count from.
    pub fn begin(&mut self, &Stage { load, duration, burst, .. }: &Stage) -> Instant {
        let wanted = match load {
            Load::Open(rate) if !self.divides_cap && burst.is_none() => {
                (rate.get() / LEAST_RATE_PER_THREAD).ceil() as u64
            }
            Load::Open(_) | Load::Idle { .. } => u64::MAX,
            Load::Closed { workers } => workers.into(),
        };
        let of = wanted.clamp(1, self.lanes.len() as u64);
        let start = Instant::now() + LEAD;
        self.stages += 1;
        for (lane, index) in self.lanes.iter_mut().zip(0..of) {
            let shard = Shard { index, of };
            lane.heard = Some(0);
            lane.tell(Command::Begin(Orders {
                load,
                duration,
                burst,
                start,
                shard,
                stage: self.stages,
                first_slot: self.slots,
            }));
        }
        start
    }

    /// The next tick of the stage, once every thread has handed it over. Safe to cancel.
    pub async fn next(&mut self) -> Progress {
        loop {
            if let Some(progress) = self.merge() {
                self.slots +=
                    progress.tick.operations.iter().map(|operation| operation.tally.requests.scheduled).sum::<u64>();
                return progress;
            }
            let handover = match tokio::time::timeout(10 * TICK, self.handovers.recv()).await {
                Ok(Some(handover)) => handover,
                // A dead thread's slots would go uncounted, and a wrong number is worse than none.
                _ if self.lanes.iter().any(|lane| lane.thread.is_finished()) => panic!("a load thread has died"),
                _ => continue,
            };
            let lane = &mut self.lanes[handover.thread];
            lane.heard = (!handover.is_last).then_some(handover.number);
            lane.pending.push_back(handover);
        }
    }

    /// Stops scheduling. Operations in flight go on to their ends.
    pub fn leave(&self) {
        self.lanes.iter().for_each(|lane| lane.tell(Command::Leave));
    }

    /// Ends the stage at once, counting what is in flight as unfinished. No stage may follow.
    pub fn abandon(&self) {
        self.lanes.iter().for_each(|lane| lane.tell(Command::Abandon));
    }

    /// Closes the connections that only the last stage needed. After an overload there can be thousands, and
    /// holding them would cost the target memory that the next stage's rate does not.
    pub fn shed(&self) {
        self.lanes.iter().for_each(|lane| lane.tell(Command::Shed));
    }

    /// Closes every connection and waits for the threads to end.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }

    fn merge(&mut self) -> Option<Progress> {
        let everyone = self.lanes.iter().filter_map(|lane| lane.heard).min();
        let mut merged: Option<Progress> = None;
        for lane in &mut self.lanes {
            let mut standing = lane.in_flight;
            while let Some(handover) =
                lane.pending.pop_front_if(|next| everyone.is_none_or(|number| next.number <= number))
            {
                let Progress { tick, failure, .. } = merged.get_or_insert(Progress {
                    tick: Tick::default(),
                    failure: None,
                    is_last: everyone.is_none(),
                });
                tick.elapsed = tick.elapsed.max(handover.tick.elapsed);
                merge_operations(&mut tick.operations, &handover.tick.operations);
                *failure = failure.take().or(handover.failure);
                (lane.in_flight, standing) = (handover.tick.in_flight, standing.min(handover.tick.standing));
            }
            lane.standing = standing;
        }
        let tick = &mut merged.as_mut()?.tick;
        tick.in_flight = self.lanes.iter().map(|lane| lane.in_flight).sum();
        tick.standing = self.lanes.iter().map(|lane| lane.standing).sum();
        merged
    }
}

impl Drop for Generator {
    /// Waits, also after an error, because the threads have sessions to close.
    fn drop(&mut self) {
        let threads: Vec<_> = self.lanes.drain(..).map(|lane| lane.thread).collect();
        // A thread that panicked has already said so.
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

/// Slots are shared evenly, so connections must be too, and each thread needs enough that none waits while another
/// thread's lie idle.
fn threads_under_cap(wanted: u32, cap: Option<u32>) -> u32 {
    let suits = |threads: &u32| cap.is_none_or(|cap| cap / threads >= if cap % threads == 0 { 16 } else { 100 });
    (1..=wanted).rfind(suits).unwrap_or(1)
}

impl Lane {
    fn tell(&self, command: Command) {
        // A dead thread is noticed while waiting for its next tick.
        let _ = self.commands.send(command);
    }
}
