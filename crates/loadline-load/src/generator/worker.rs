//! A load thread: it runs its share of each stage, and hands over a tick at a time.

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
    schedule::{Arrivals, Load, Schedule, Shard, opening, slot_count},
    stage::{Burst, Leaving, StageCommand},
    tally::{MOST_IN_FLIGHT, Miss, OperationTally, Timing},
    units::Rate,
};
use loadline_net::{Failure, Trace, local_runtime};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::spawn_local,
    time::sleep_until,
};
use tokio_util::sync::CancellationToken;

use super::{StartError, TICK, pacer::Pacer, stats::ThreadStats, task_pool::TaskPool};
use crate::{
    Context, Operation, Workload,
    executor::{Executor, Holding, Recorder},
    protocol::Purpose,
};

/// A hiccup leaves hundreds of connections behind. Those that lie unused for this long are closed.
const LONGEST_UNUSED: Duration = Duration::from_secs(15);

pub enum WorkerCommand {
    Begin(StageOrder),
    Leave(Leaving),
    Expect(Arc<UsualReplies>),
    Abandon,
    Shed,
}

#[derive(Debug, Clone, Copy)]
pub struct StageOrder {
    pub command: StageCommand,
    pub start: Instant,
    /// Among the threads of all generators.
    pub shard: Shard,
}

impl StageOrder {
    fn lasting(self, duration: Duration) -> Self {
        Self { command: StageCommand { duration, ..self.command }, ..self }
    }

    /// The rates of an open loop, in order.
    fn legs(self, rate: Rate) -> Vec<(Rate, Self)> {
        let Some(Burst { rate: peak, duration }) = self.command.burst else { return vec![(rate, self)] };
        let first_place = self.command.first_place + slot_count(peak, duration);
        let rest = Self { command: StageCommand { first_place, ..self.command }, start: self.start + duration, ..self };
        vec![(peak, self.lasting(duration)), (rate, rest.lasting(self.command.duration - duration))]
    }
}

pub struct Worker {
    pub workload: Arc<Workload>,
    pub context: Arc<Context>,
    pub timeout: Duration,
    pub arrivals: Arrivals,
    pub seed: u64,
    /// This generator's share of the load.
    pub part: Shard,
    /// Among this generator's threads.
    pub shard: Shard,
    pub handovers: mpsc::UnboundedSender<(usize, Handover<Failure>)>,
}

/// What a thread's tasks share.
struct Shared {
    executor: Executor,
    stats: RefCell<ThreadStats>,
    pacer: Pacer,
    tasks: TaskPool<Job>,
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
    pub fn run(
        self,
        mut commands: mpsc::UnboundedReceiver<WorkerCommand>,
        ready: oneshot::Sender<Result<(), StartError>>,
    ) {
        let started = local_runtime().and_then(|runtime| Ok((runtime.block_on(async { Pacer::new() })?, runtime)));
        let (pacer, runtime) = match started {
            Ok(started) => started,
            Err(error) => return drop(ready.send(Err(error.into()))),
        };
        let Self { part, timeout, seed, .. } = self;
        let executor =
            Executor::new(self.workload.clone(), self.context.clone(), part.divided(self.shard), timeout, seed);
        let prepare = async {
            executor.authorize().await?;
            Ok(executor.prepare(Purpose::Calls).await?)
        };
        if let Err(error) = runtime.block_on(prepare) {
            runtime.block_on(executor.protocols.close());
            return drop(ready.send(Err(error)));
        }
        let shared = Rc::new(Shared {
            executor,
            stats: RefCell::new(ThreadStats::new(self.workload.operations.iter().map(blank_tally).collect())),
            pacer,
            tasks: TaskPool::new(),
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
                    WorkerCommand::Begin(order) => {
                        connections_before = shared.executor.client.idle_connections();
                        self.stage(&shared, order, &mut commands).await;
                    }
                    WorkerCommand::Shed => shared.executor.client.shed(connections_before.max(1)),
                    WorkerCommand::Expect(usual) => shared.executor.expect(&usual),
                    WorkerCommand::Leave(_) | WorkerCommand::Abandon => {}
                }
            }
            shared.executor.protocols.close().await;
        });
        // A name lookup cannot be cancelled, and must not hold up the report.
        runtime.shutdown_background();
    }

    async fn stage(
        &self,
        shared: &Rc<Shared>,
        order: StageOrder,
        commands: &mut mpsc::UnboundedReceiver<WorkerCommand>,
    ) {
        shared.until.set(order.start + order.command.duration);
        shared.executor.cap.begin_stage(order.command.cap, order.shard);
        let mut offering = match order.command.load {
            Load::Open(rate) => {
                let legs: Vec<_> =
                    order.legs(rate).into_iter().map(|(rate, leg)| (self.schedule(rate, leg), leg)).collect();
                let (shared, thread) = (shared.clone(), self.shard);
                spawn_local(async move {
                    for (schedule, leg) in legs {
                        shared.pace(schedule, leg, thread).await;
                    }
                    shared.sleep_to_end().await;
                })
            }
            Load::Idle { sessions } => {
                let (pace, duration) = opening(sessions, order.command.duration);
                let schedule = self.schedule(pace, order.lasting(duration));
                let release = CancellationToken::new();
                shared.executor.holding.replace(Some(Holding { until: shared.until.get(), release: release.clone() }));
                // The guard lets the sessions go whether the stage ends or is left.
                let (shared, thread, guard) = (shared.clone(), self.shard, release.drop_guard());
                spawn_local(async move {
                    shared.pace(schedule, order, thread).await;
                    shared.sleep_to_end().await;
                    drop(guard);
                })
            }
            Load::Closed { workers } => spawn_local(shared.clone().saturate(workers, order)),
        };
        let stop_offering = offering.abort_handle();
        let mut finished = pin!(async {
            // An abort is how a stage is left.
            if let Some(panic) = (&mut offering).await.err().and_then(|error| error.try_into_panic().ok()) {
                std::panic::resume_unwind(panic);
            }
            while shared.stats.borrow().in_flight() > 0 {
                shared.drained.notified().await;
            }
        });
        let (mut number, mut swept) = (1, Duration::ZERO);
        loop {
            let is_last = tokio::select! {
                () = sleep_until((order.start + TICK * number).into()) => false,
                () = &mut finished => true,
                command = commands.recv() => {
                    shared.until.set(Instant::now());
                    stop_offering.abort();
                    match command {
                        Some(WorkerCommand::Leave(Leaving::Drain)) => continue,
                        Some(WorkerCommand::Leave(Leaving::Withdraw)) => {
                            shared.executor.cap.withdraw();
                            continue;
                        }
                        Some(WorkerCommand::Leave(Leaving::Overlap)) => {}
                        _ => shared.stats.borrow_mut().write_off(),
                    }
                    true
                }
            };
            let elapsed = order.start.elapsed();
            number = number.max(elapsed.div_duration_f64(TICK) as u32);
            let (tick, failure) = shared.stats.borrow_mut().tick(elapsed);
            let handover = Handover { number: number.into(), tick, failure, reached: shared.reached.get(), is_last };
            // With no controller left, the commands end too.
            let _ = self.handovers.send((self.shard.index as usize, handover));
            if is_last {
                return;
            }
            number += 1;
            if elapsed >= swept + LONGEST_UNUSED {
                swept = elapsed;
                shared.executor.client.close_unused();
            }
        }
    }

    fn schedule(&self, rate: Rate, order: StageOrder) -> Schedule {
        let seed = self.seed.wrapping_add(order.command.number << 32);
        Schedule::new(rate, order.command.duration, order.command.arrivals.unwrap_or(self.arrivals), seed, order.shard)
    }
}

fn blank_tally(operation: &Operation) -> OperationTally {
    let steps = operation.steps.iter().filter(|_| operation.steps.len() > 1);
    let steps = steps.map(|step| OperationTally::named(&step.name)).collect();
    OperationTally { steps, ..OperationTally::named(&operation.name) }
}

impl Shared {
    async fn pace(self: &Rc<Self>, schedule: Schedule, order: StageOrder, thread: Shard) {
        let (mix, total) = (&self.executor.workload.mix, schedule.total());
        self.pacer
            .run(schedule, order.start, |due| {
                let mut stats = self.stats.borrow_mut();
                let job = self.job(order.command.first_place + self.part.place(due.number, total), due.at);
                let operation = job.operation;
                if let Some(more) = due.missed_with {
                    stats.operation(operation).tally.miss(Miss::Late, 1);
                    stats.miss(Miss::Late, more, mix.weights());
                } else if stats.in_flight() >= thread.share(MOST_IN_FLIGHT) {
                    stats.operation(operation).tally.miss(Miss::InFlight, 1);
                } else {
                    stats.open(operation);
                    if let Some(job) = self.tasks.assign(job) {
                        spawn_local(self.clone().work(job));
                    }
                }
            })
            .await;
    }

    fn job(&self, place: u64, due: Instant) -> Job {
        self.reached.set(self.reached.get().max(place + 1));
        Job { operation: self.executor.workload.mix.pick(place), place, due }
    }

    async fn work(self: Rc<Self>, first: Job) {
        let (waiter, mut next) = (TaskPool::waiter(), Some(first));
        while let Some(job) = next {
            self.stats.borrow_mut().operation(job.operation).tally.time(Timing::Lateness, job.due.elapsed());
            self.carry_out(job).await;
            next = self.tasks.wait(&waiter).await;
        }
    }

    /// The closed loop: each worker begins its next slot when its last one ends.
    async fn saturate(self: Rc<Self>, workers: u32, order: StageOrder) {
        self.pacer.sleep_until(order.start).await;
        let (steps, cycle) = (Rc::new(Cell::new(0)), self.executor.workload.mix.cycle_length());
        for _ in 0..order.shard.share(workers.into()) {
            let (shared, steps) = (self.clone(), steps.clone());
            spawn_local(async move {
                while let Some(now) = Some(Instant::now()).filter(|now| *now < shared.until.get()) {
                    let place = order.shard.closed_place(steps.replace(steps.get() + 1), cycle);
                    let job = shared.job(order.command.first_place + place, now);
                    shared.stats.borrow_mut().open(job.operation);
                    shared.carry_out(job).await;
                    // An operation that fails without touching a socket would never let the others run.
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
        self.sleep_to_end().await;
    }

    async fn sleep_to_end(&self) {
        self.pacer.sleep_until(self.until.get()).await;
    }

    async fn carry_out(&self, Job { operation, place, due }: Job) {
        let trace = Trace::default();
        let turn = (self.part.of > 1).then(|| self.executor.workload.mix.turn(place));
        let outcome =
            self.executor.perform(operation, turn, due, &trace, Recorder::Stats(&self.stats, operation)).await;
        let mut stats = self.stats.borrow_mut();
        stats.settle(operation, outcome, &trace);
        if stats.in_flight() == 0 {
            self.drained.notify_waiters();
        }
    }
}
