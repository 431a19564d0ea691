//! A load thread: the one load loop.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_core::{
    merge::Handover,
    replies::UsualReplies,
    schedule::{Load, Schedule, Shard, opening, slot_count},
    stage::{Burst, Cue, Leaving},
    tally::{MOST_IN_FLIGHT, Miss, OperationTally, Timing},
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
/// A hiccup leaves hundreds of connections behind. Those that lie unused for this long are closed.
const LONGEST_UNUSED: Duration = Duration::from_secs(15);

pub enum Command {
    Begin(Orders),
    Leave(Leaving),
    Expect(Arc<UsualReplies>),
    Abandon,
    Shed,
}

#[derive(Debug, Clone, Copy)]
pub struct Orders {
    pub cue: Cue,
    pub start: Instant,
    /// Among the threads of all generators.
    pub shard: Shard,
}

impl Orders {
    fn lasting(self, duration: Duration) -> Self {
        Self { cue: Cue { duration, ..self.cue }, ..self }
    }

    /// The rates of an open loop, in order.
    fn legs(self, rate: Rate) -> Vec<(Rate, Self)> {
        let Some(Burst { rate: peak, duration }) = self.cue.burst else { return vec![(rate, self)] };
        let first_place = self.cue.first_place + slot_count(peak, duration);
        let rest = Self { cue: Cue { first_place, ..self.cue }, start: self.start + duration, ..self };
        vec![(peak, self.lasting(duration)), (rate, rest.lasting(self.cue.duration - duration))]
    }
}

pub struct Worker {
    pub scenario: Arc<Scenario>,
    pub network: Arc<Network>,
    pub settings: GeneratorSettings,
    /// Among this generator's threads.
    pub shard: Shard,
    pub handovers: mpsc::UnboundedSender<(usize, Handover<Failure>)>,
}

/// What a thread's tasks share.
struct Shared {
    performer: Performer,
    ledger: RefCell<Ledger>,
    timer: Timer,
    crew: Crew<Job>,
    /// This generator's share of the load.
    part: Shard,
    /// One past the furthest place in the mix that this thread has come to.
    reached: Cell<u64>,
    /// No slot is begun at or after this.
    until: Cell<Instant>,
    drained: Notify,
}

#[derive(Clone, Copy)]
struct Job {
    operation: usize,
    place: u64,
    due: Instant,
}

impl Worker {
    pub fn run(self, mut commands: mpsc::UnboundedReceiver<Command>, ready: oneshot::Sender<Result<(), StartError>>) {
        let started = local_runtime().and_then(|runtime| Ok((runtime.block_on(async { Timer::new() })?, runtime)));
        let (timer, runtime) = match started {
            Ok(started) => started,
            Err(error) => return drop(ready.send(Err(error.into()))),
        };
        let (scenario, network) = (self.scenario.clone(), self.network.clone());
        let GeneratorSettings { part, timeout, seed, .. } = self.settings;
        let performer = Performer::new(scenario, network, part.divided(self.shard), timeout, seed);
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
            part,
            reached: Cell::new(0),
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
                    Command::Expect(usual) => shared.performer.expect(&usual),
                    Command::Leave(_) | Command::Abandon => {}
                }
            }
            shared.performer.pools.close().await;
        });
        // A name lookup cannot be cancelled, and must not hold up the report.
        runtime.shutdown_background();
    }

    async fn stage(&self, shared: &Rc<Shared>, orders: Orders, commands: &mut mpsc::UnboundedReceiver<Command>) {
        shared.until.set(orders.start + orders.cue.duration);
        shared.performer.cap.begin_stage(orders.cue.cap, orders.shard);
        let mut offering = match orders.cue.load {
            Load::Open(rate) => {
                let legs: Vec<_> =
                    orders.legs(rate).into_iter().map(|(rate, leg)| (self.schedule(rate, leg), leg)).collect();
                let (shared, thread) = (shared.clone(), self.shard);
                spawn_local(async move {
                    for (schedule, leg) in legs {
                        shared.pace(schedule, leg, thread).await;
                    }
                    shared.sleep_to_end().await;
                })
            }
            Load::Idle { sessions } => {
                let (pace, duration) = opening(sessions, orders.cue.duration);
                let schedule = self.schedule(pace, orders.lasting(duration));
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
        let (mut number, mut swept) = (1, Duration::ZERO);
        loop {
            let is_last = tokio::select! {
                () = sleep_until((orders.start + TICK * number).into()) => false,
                () = &mut finished => true,
                command = commands.recv() => {
                    shared.until.set(Instant::now());
                    stop_offering.abort();
                    match command {
                        Some(Command::Leave(Leaving::Drain)) => continue,
                        Some(Command::Leave(Leaving::Withdraw)) => {
                            shared.performer.cap.withdraw();
                            continue;
                        }
                        Some(Command::Leave(Leaving::Overlap)) => {}
                        _ => shared.ledger.borrow_mut().write_off(),
                    }
                    true
                }
            };
            let elapsed = orders.start.elapsed();
            number = number.max(elapsed.div_duration_f64(TICK) as u32);
            let (tick, failure) = shared.ledger.borrow_mut().tick(elapsed);
            let handover = Handover { number: number.into(), tick, failure, reached: shared.reached.get(), is_last };
            // With no controller left, the commands end too.
            let _ = self.handovers.send((self.shard.index as usize, handover));
            if is_last {
                return;
            }
            number += 1;
            if elapsed >= swept + LONGEST_UNUSED {
                swept = elapsed;
                shared.performer.client.close_unused();
            }
        }
    }

    fn schedule(&self, rate: Rate, orders: Orders) -> Schedule {
        let seed = self.settings.seed.wrapping_add(orders.cue.number << 32);
        Schedule::new(
            rate,
            orders.cue.duration,
            orders.cue.arrivals.unwrap_or(self.settings.arrivals),
            seed,
            orders.shard,
        )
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
            let job = self.job(orders.cue.first_place + self.part.place(slot.number, schedule.total()), due);
            let operation = job.operation;
            if now - due > TOO_LATE {
                ledger.operation(operation).tally.miss(Miss::Late, 1);
                ledger.miss(Miss::Late, schedule.skip_to(now - TOO_LATE - orders.start), mix.weights());
            } else if ledger.in_flight() >= thread.share(MOST_IN_FLIGHT) {
                ledger.operation(operation).tally.miss(Miss::InFlight, 1);
            } else {
                ledger.open(operation);
                if let Some(job) = self.crew.assign(job) {
                    spawn_local(self.clone().work(job));
                }
            }
        }
    }

    fn job(&self, place: u64, due: Instant) -> Job {
        self.reached.set(self.reached.get().max(place + 1));
        Job { operation: self.performer.scenario.mix.pick(place), place, due }
    }

    async fn work(self: Rc<Self>, first: Job) {
        let (hand, mut next) = (Crew::hand(), Some(first));
        while let Some(job) = next {
            self.ledger.borrow_mut().operation(job.operation).tally.time(Timing::Lateness, job.due.elapsed());
            self.carry_out(job).await;
            next = self.crew.wait(&hand).await;
        }
    }

    /// The closed loop: each worker begins its next slot when its last one ends.
    async fn saturate(self: Rc<Self>, workers: u32, orders: Orders) {
        self.timer.sleep_until(orders.start).await;
        let (steps, cycle) = (Rc::new(Cell::new(0)), self.performer.scenario.mix.cycle_length());
        for _ in 0..orders.shard.share(workers.into()) {
            let (shared, steps) = (self.clone(), steps.clone());
            spawn_local(async move {
                while let Some(now) = Some(Instant::now()).filter(|now| *now < shared.until.get()) {
                    let place = orders.shard.closed_place(steps.replace(steps.get() + 1), cycle);
                    let job = shared.job(orders.cue.first_place + place, now);
                    shared.ledger.borrow_mut().open(job.operation);
                    shared.carry_out(job).await;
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

    async fn carry_out(&self, Job { operation, place, due }: Job) {
        let trace = Trace::default();
        let turn = (self.part.of > 1).then(|| self.performer.scenario.mix.turn(place));
        let outcome =
            self.performer.perform(operation, turn, due, &trace, Audience::Ledger(&self.ledger, operation)).await;
        let mut ledger = self.ledger.borrow_mut();
        ledger.settle(operation, outcome, &trace);
        if ledger.in_flight() == 0 {
            self.drained.notify_waiters();
        }
    }
}
