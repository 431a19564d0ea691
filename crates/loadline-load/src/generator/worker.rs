//! A load thread: the one load loop.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_core::{
    schedule::{Load, Schedule, Shard, opening},
    stage::Burst,
    tally::{MOST_IN_FLIGHT, Miss, OperationTally, Tick, Timing},
    units::Rate,
};
use loadline_plan::{Operation, Scenario};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::{spawn_local, yield_now},
    time::sleep_until,
};
use tokio_util::sync::CancellationToken;

use super::{GeneratorSettings, StartError, TICK, crew::Crew, ledger::Ledger, timer::Timer};
use crate::{
    Failure, Network, Trace, local_runtime,
    operation::{Audience, Holding, Performer},
};

/// A slot that is reached later than this is missed: sending it would only make a burst.
const TOO_LATE: Duration = Duration::from_millis(100);
/// At high rates, slots this close together share a wake-up. A wake-up costs as much as a request.
const COALESCE: Duration = Duration::from_micros(200);
/// When catching up, replies are read after this many slots, so that their connections serve the next ones.
const BATCH: u32 = 32;

pub enum Command {
    Begin(Orders),
    Leave,
    Abandon,
    Shed,
}

#[derive(Debug, Clone, Copy)]
pub struct Orders {
    pub load: Load,
    pub duration: Duration,
    pub burst: Option<Burst>,
    pub start: Instant,
    pub shard: Shard,
    /// Counts stages, so that each has its own random arrivals.
    pub stage: u64,
    pub first_slot: u64,
}

pub struct Handover {
    pub thread: usize,
    /// Which tick of the stage this is. A thread that was held up skips numbers.
    pub number: u64,
    pub tick: Tick,
    pub failure: Option<Failure>,
    pub is_last: bool,
}

pub struct Worker {
    pub scenario: Arc<Scenario>,
    pub network: Arc<Network>,
    pub settings: GeneratorSettings,
    pub shard: Shard,
    pub handovers: mpsc::UnboundedSender<Handover>,
}

/// What a thread's tasks share.
struct Shared {
    performer: Performer,
    ledger: RefCell<Ledger>,
    timer: Timer,
    /// A job is an operation and its due time.
    crew: Crew<(usize, Instant)>,
    /// No slot is begun at or after this.
    until: Cell<Instant>,
    drained: Notify,
}

impl Worker {
    pub fn run(self, mut commands: mpsc::UnboundedReceiver<Command>, ready: oneshot::Sender<Result<(), StartError>>) {
        let started = local_runtime().and_then(|runtime| Ok((runtime.block_on(async { Timer::new() })?, runtime)));
        let (timer, runtime) = match started {
            Ok(started) => started,
            Err(error) => return drop(ready.send(Err(error.into()))),
        };
        let (scenario, network) = (self.scenario.clone(), self.network.clone());
        let performer = Performer::new(scenario, network, self.shard, self.settings.timeout, self.settings.seed);
        let prepare = async {
            performer.authorize().await?;
            Ok(performer.prepare_mcp(true).await?)
        };
        if let Err(error) = runtime.block_on(prepare) {
            runtime.block_on(performer.pools.close());
            return drop(ready.send(Err(error)));
        }
        let shared = Rc::new(Shared {
            performer,
            ledger: RefCell::new(Ledger::new(self.scenario.operations.iter().map(blank_tally).collect())),
            timer,
            crew: Crew::new(),
            until: Cell::new(Instant::now()),
            drained: Notify::new(),
        });
        drop(ready.send(Ok(())));
        runtime.block_on(async {
            let mut connections_before = 0;
            while let Some(command) = commands.recv().await {
                match command {
                    Command::Begin(orders) => {
                        connections_before = shared.performer.client.idle_connections();
                        self.stage(&shared, orders, &mut commands).await;
                    }
                    Command::Shed => shared.performer.client.shed(connections_before.max(1)),
                    Command::Leave | Command::Abandon => {}
                }
            }
            shared.performer.pools.close().await;
        });
        // A name lookup cannot be cancelled, and must not hold up the report.
        runtime.shutdown_background();
    }

    async fn stage(&self, shared: &Rc<Shared>, orders: Orders, commands: &mut mpsc::UnboundedReceiver<Command>) {
        shared.until.set(orders.start + orders.duration);
        let mut offering = match orders.load {
            Load::Open(rate) => {
                let burst = orders.burst.map(|burst| (burst.rate, Orders { duration: burst.duration, ..orders }));
                let late = orders.burst.map_or(Duration::ZERO, |burst| burst.duration);
                let rest = (rate, Orders { start: orders.start + late, duration: orders.duration - late, ..orders });
                let parts: Vec<_> =
                    burst.into_iter().chain([rest]).map(|(rate, part)| (self.schedule(rate, part), part)).collect();
                let (shared, thread) = (shared.clone(), self.shard);
                spawn_local(async move {
                    for (schedule, part) in parts {
                        shared.pace(schedule, part, thread).await;
                    }
                    shared.sleep_to_end().await;
                })
            }
            Load::Idle { sessions } => {
                let (pace, duration) = opening(sessions, orders.duration);
                let schedule = self.schedule(pace, Orders { duration, ..orders });
                let release = CancellationToken::new();
                shared.performer.holding.replace(Some(Holding { until: shared.until.get(), release: release.clone() }));
                // The guard lets the sessions go whether the stage ends or is left.
                let (shared, thread, guard) = (shared.clone(), self.shard, release.drop_guard());
                spawn_local(async move {
                    shared.pace(schedule, orders, thread).await;
                    shared.sleep_to_end().await;
                    drop(guard);
                })
            }
            Load::Closed { workers } => spawn_local(shared.clone().saturate(workers, orders)),
        };
        let stop_offering = offering.abort_handle();
        let mut finished = pin!(async {
            // An abort is how a stage is left.
            if let Some(panic) = (&mut offering).await.err().and_then(|error| error.try_into_panic().ok()) {
                std::panic::resume_unwind(panic);
            }
            while shared.ledger.borrow().in_flight() > 0 {
                shared.drained.notified().await;
            }
        });
        let mut number = 1;
        loop {
            let is_last = tokio::select! {
                () = sleep_until((orders.start + TICK * number).into()) => false,
                () = &mut finished => true,
                command = commands.recv() => {
                    shared.until.set(Instant::now());
                    stop_offering.abort();
                    if matches!(command, Some(Command::Leave)) {
                        continue;
                    }
                    shared.ledger.borrow_mut().write_off();
                    true
                }
            };
            let elapsed = orders.start.elapsed();
            number = number.max(elapsed.div_duration_f64(TICK) as u32);
            let (tick, failure) = shared.ledger.borrow_mut().tick(elapsed);
            let thread = self.shard.index as usize;
            // With no controller left, the commands end too.
            let _ = self.handovers.send(Handover { thread, number: number.into(), tick, failure, is_last });
            if is_last {
                return;
            }
            number += 1;
        }
    }

    fn schedule(&self, rate: Rate, orders: Orders) -> Schedule {
        let seed = self.settings.seed.wrapping_add(orders.stage << 32);
        Schedule::new(rate, orders.duration, self.settings.arrivals, seed, orders.shard)
    }
}

fn blank_tally(operation: &Operation) -> OperationTally {
    let steps = operation.steps.iter().filter(|_| operation.steps.len() > 1);
    let steps = steps.map(|step| OperationTally::named(&step.name)).collect();
    OperationTally { steps, ..OperationTally::named(&operation.name) }
}

impl Shared {
    /// The open loop: begins each slot when it is due, whatever became of the earlier ones.
    async fn pace(self: &Rc<Self>, mut schedule: Schedule, orders: Orders, thread: Shard) {
        let mix = &self.performer.scenario.mix;
        let (mut now, mut batch) = (Instant::now(), 0);
        while let Some(slot) = schedule.next() {
            let due = orders.start + slot.due;
            if due > now || batch == BATCH {
                if due > now {
                    self.timer.sleep_until(due.max(now + COALESCE)).await;
                } else {
                    yield_now().await;
                }
                (now, batch) = (Instant::now(), 0);
                while due > now {
                    self.timer.sleep_until(due).await;
                    now = Instant::now();
                }
            }
            batch += 1;
            let mut ledger = self.ledger.borrow_mut();
            let operation = mix.pick(orders.first_slot + slot.number);
            if now - due > TOO_LATE {
                ledger.operation(operation).tally.miss(Miss::Late, 1);
                ledger.miss(Miss::Late, schedule.skip_to(now - TOO_LATE - orders.start), mix.weights());
            } else if ledger.in_flight() >= thread.share(MOST_IN_FLIGHT) {
                ledger.operation(operation).tally.miss(Miss::InFlight, 1);
            } else {
                ledger.open(operation);
                if let Some(job) = self.crew.assign((operation, due)) {
                    spawn_local(self.clone().work(job));
                }
            }
        }
    }

    async fn work(self: Rc<Self>, first: (usize, Instant)) {
        let (hand, mut job) = (Crew::hand(), Some(first));
        while let Some((operation, due)) = job {
            self.ledger.borrow_mut().operation(operation).tally.time(Timing::Lateness, due.elapsed());
            self.carry_out(operation, due).await;
            job = self.crew.wait(&hand).await;
        }
    }

    /// The closed loop: each worker begins its next slot when its last one ends.
    async fn saturate(self: Rc<Self>, workers: u32, orders: Orders) {
        self.timer.sleep_until(orders.start).await;
        let next_slot = Rc::new(Cell::new(orders.first_slot + orders.shard.index));
        for _ in 0..orders.shard.share(workers.into()) {
            let (shared, next_slot) = (self.clone(), next_slot.clone());
            spawn_local(async move {
                while let Some(now) = Some(Instant::now()).filter(|now| *now < shared.until.get()) {
                    let operation =
                        shared.performer.scenario.mix.pick(next_slot.replace(next_slot.get() + orders.shard.of));
                    shared.ledger.borrow_mut().open(operation);
                    shared.carry_out(operation, now).await;
                    // An operation that fails without touching a socket would never let the others run.
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
        self.sleep_to_end().await;
    }

    async fn sleep_to_end(&self) {
        while Instant::now() < self.until.get() {
            self.timer.sleep_until(self.until.get()).await;
        }
    }

    async fn carry_out(&self, operation: usize, due: Instant) {
        let trace = Trace::default();
        let outcome = self.performer.perform(operation, due, &trace, Audience::Ledger(&self.ledger, operation)).await;
        let mut ledger = self.ledger.borrow_mut();
        ledger.settle(operation, outcome, &trace);
        if ledger.in_flight() == 0 {
            self.drained.notify_waiters();
        }
    }
}
