//! Carries out a workload's operations. This is what the load loop calls for each slot.

mod call;
mod cookies;
mod idle;
mod oauth;
mod probe;
mod replies;

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::HeaderValue;
use loadline_config::{http::OAuth, template::Values};
use loadline_core::{failure, schedule::Shard};
use loadline_net::{AuthError, Client, Failure, Network, Trace};

pub(crate) use self::idle::Holding;
pub use self::{
    call::{Called, Caller},
    probe::{Exchange, Probed, ProbedStep, probe},
};
use self::{cookies::Jar, oauth::Tokens, replies::ExpectedReplies};
use crate::{
    Operation, PrepareError, Step, Workload,
    generator::{Cap, Outcome, ThreadStats},
    protocol::{Held, LocalState, Purpose, SharedState},
};

/// What all threads of a run share.
pub struct Context {
    pub network: Arc<Network>,
    tokens: Tokens,
    pub(crate) protocols: SharedState,
}

impl Context {
    pub fn new(network: impl Into<Arc<Network>>) -> Arc<Self> {
        Arc::new(Self { network: network.into(), tokens: Tokens::default(), protocols: SharedState::default() })
    }
}

/// One thread's means of carrying out operations.
pub(crate) struct Executor {
    pub workload: Arc<Workload>,
    pub client: Client,
    pub context: Arc<Context>,
    /// Among the threads of all generators.
    pub shard: Shard,
    /// For each step.
    pub timeout: Duration,
    seed: u64,
    pub protocols: LocalState,
    pub holding: RefCell<Option<Holding>>,
    pub cap: Cap,
    /// Absent outside a search.
    expected: RefCell<Option<ExpectedReplies>>,
}

/// Where the outcome of a run goes.
pub(crate) enum Recorder<'a> {
    /// The thread's counts, and the operation's index in them.
    Stats(&'a RefCell<ThreadStats>, usize),
    Probe(&'a mut Vec<ProbedStep>),
}

/// One run of an operation.
pub(crate) struct OperationRun<'a> {
    operation: &'a Operation,
    pub values: Values,
    pub jar: Option<Box<Jar>>,
    pub recorder: Recorder<'a>,
    /// The current step's index, when it was due, and its OAuth token.
    pub step: usize,
    pub due: Instant,
    pub bearer: Option<HeaderValue>,
    /// What the last step of an idle operation has opened.
    pub held: Option<Box<dyn Held>>,
}

/// Meets the servers of a workload, and starts those that are commands. [`Context::servers`] then has them.
pub async fn survey(workload: &Workload, context: &Arc<Context>, timeout: Duration) -> Result<(), PrepareError> {
    let executor = Executor::new(workload.clone().into(), context.clone(), Shard::WHOLE, timeout, 0);
    let result = executor.prepare(Purpose::Survey).await;
    executor.protocols.close().await;
    result
}

impl Executor {
    pub fn new(workload: Arc<Workload>, context: Arc<Context>, shard: Shard, timeout: Duration, seed: u64) -> Self {
        let client = Client::sharing(context.network.clone(), shard);
        let (protocols, holding, cap, expected) = Default::default();
        Self { workload, client, context, shard, timeout, seed, protocols, holding, cap, expected }
    }

    /// Gets every token that the workload needs, so that no stage begins by waiting for one.
    pub async fn authorize(&self) -> Result<(), AuthError> {
        for step in self.workload.steps() {
            self.bearer(step.action.oauth()).await?;
        }
        Ok(())
    }

    pub async fn bearer(&self, grant: Option<&Arc<OAuth>>) -> Result<Option<HeaderValue>, AuthError> {
        let Some(grant) = grant else { return Ok(None) };
        self.context.tokens.of(grant).header(&self.context.network, self.timeout).await.map(Some)
    }

    /// Has each step's protocol prepare for it.
    pub async fn prepare(&self, purpose: Purpose) -> Result<(), PrepareError> {
        for operation in &self.workload.operations {
            for (number, step) in (1..).zip(&operation.steps) {
                let is_held = self.workload.idle && number == operation.steps.len();
                step.action.prepare(self, operation, if is_held { Purpose::Idle } else { purpose }).await?;
            }
        }
        Ok(())
    }

    /// `turn` picks the rows of data files. Without one, the operation takes its next.
    pub async fn perform(
        &self,
        operation: usize,
        turn: Option<u64>,
        due: Instant,
        trace: &Trace,
        recorder: Recorder<'_>,
    ) -> Outcome {
        let operation = &self.workload.operations[operation];
        let values = match turn.map_or_else(|| operation.begin(self.seed), |turn| operation.begin_at(turn, self.seed)) {
            Ok(values) => values,
            Err(error) => return Outcome::of(operation, Err(error.into()), Duration::ZERO),
        };
        let mut run = OperationRun::new(operation, values, recorder, due);
        let outcome = match &operation.steps[..] {
            [step] => self.step(step, due, trace, &mut run).await,
            // Boxed, so that single requests do not carry a flow's state.
            _ => Box::pin(self.flow(due, trace, run)).await,
        };
        match outcome.result {
            Ok(()) if operation.must_fail => {
                Outcome { result: Err(Failure::from(failure::UNEXPECTED_SUCCESS)), ..outcome }
            }
            _ => outcome,
        }
    }

    /// A flow's latency is the sum of its steps', so it holds neither think time nor the time that checks take.
    async fn flow(&self, mut due: Instant, whole: &Trace, mut run: OperationRun<'_>) -> Outcome {
        let mut latency = Duration::ZERO;
        for (index, step) in run.operation.steps.iter().enumerate() {
            let trace = Trace::default();
            run.step = index;
            let outcome = self.step(step, due, &trace, &mut run).await;
            latency += outcome.latency;
            whole.absorb(&trace);
            if let Recorder::Stats(stats, operation) = run.recorder {
                outcome.record(&mut stats.borrow_mut().operation(operation).steps[index].tally, &trace);
            }
            if outcome.result.is_err() {
                return Outcome { latency, ..outcome };
            }
            if let (Some(think), Recorder::Stats(stats, _)) = (step.think, &run.recorder) {
                stats.borrow_mut().pause();
                tokio::time::sleep(think.draw(&mut run.values)).await;
                stats.borrow_mut().resume();
            }
            due = Instant::now();
        }
        Outcome::of(run.operation, Ok(()), latency)
    }

    async fn step(&self, step: &Step, mut due: Instant, trace: &Trace, run: &mut OperationRun<'_>) -> Outcome {
        if let Recorder::Probe(steps) = &mut run.recorder {
            steps.push(ProbedStep::named(&step.name));
        }
        if let Some(grant) = step.action.oauth() {
            let asked = Instant::now();
            match Box::pin(self.bearer(Some(grant))).await {
                Ok(header) => run.bearer = header,
                Err(error) => return run.end(step, trace, Err(Failure::Auth(error)), Duration::ZERO),
            }
            // Waiting for a token is not the target's latency.
            due += asked.elapsed();
        }
        run.due = due;
        let mut deadline =
            due + step.timeout.unwrap_or(self.timeout) + step.action.listening_time().unwrap_or_default();
        if let Some(holding) = &*self.holding.borrow() {
            deadline = deadline.min(holding.until);
        }
        // A stream that is listened to for a set time is no queue, however many there are.
        let _place = match step.action.listening_time() {
            Some(_) => None,
            None => match self.cap.enter(run.step == 0, deadline, trace).await {
                Ok(place) => place,
                Err(failure) => return run.end(step, trace, Err(failure), due.elapsed()),
            },
        };
        let action = step.action.run(self, step, trace, run);
        let mut result = tokio::time::timeout_at(deadline.into(), action).await.unwrap_or_else(|_| {
            trace.stop(Instant::now());
            Err(Failure::Timeout)
        });
        if let Some(held) = run.held.take().filter(|_| result.is_ok()) {
            result = Box::pin(self.hold(held, trace)).await;
        }
        if let (Err(Failure::Status(401)), Some(grant)) = (&result, step.action.oauth()) {
            self.context.tokens.of(grant).doubt();
        }
        run.end(step, trace, result, trace.last_byte().map_or(Duration::ZERO, |end| end - due))
    }
}

impl<'a> OperationRun<'a> {
    fn new(operation: &'a Operation, values: Values, recorder: Recorder<'a>, due: Instant) -> Self {
        Self {
            operation,
            values,
            jar: operation.cookies.then(Box::default),
            recorder,
            step: 0,
            due,
            bearer: None,
            held: None,
        }
    }

    fn end(&mut self, step: &Step, trace: &Trace, result: Result<(), Failure>, latency: Duration) -> Outcome {
        let outcome = Outcome::of(self.operation, result, latency);
        match &mut self.recorder {
            Recorder::Probe(steps) => {
                steps.last_mut().into_iter().for_each(|it| it.end(step, &outcome, trace, &self.values))
            }
            Recorder::Stats(stats, _) if outcome.result.is_ok() || outcome.expected => {
                stats.borrow_mut().count_answer()
            }
            Recorder::Stats(..) => {}
        }
        outcome
    }

    /// Keeps a protocol's own message for a probe to show.
    pub fn log_message(&mut self, title: &'static str, message: &Bytes) {
        if let Recorder::Probe(steps) = &mut self.recorder {
            steps.last_mut().into_iter().for_each(|step| step.messages.push((title, message.clone())));
        }
    }

    /// Where to keep exchanges, if anyone wants them.
    pub fn log(&mut self) -> Option<&mut Vec<Exchange>> {
        match &mut self.recorder {
            Recorder::Probe(steps) => Some(&mut steps.last_mut()?.exchanges),
            Recorder::Stats(..) => None,
        }
    }
}

impl Outcome {
    fn of(operation: &Operation, result: Result<(), Failure>, latency: Duration) -> Self {
        let expected = !operation.expected_failures.is_empty()
            && result.as_ref().is_err_and(|failure| operation.expected_failures.contains(&failure.class()));
        Self { result, latency, expected }
    }
}
