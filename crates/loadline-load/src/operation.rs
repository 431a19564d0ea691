//! Carries out a scenario's operations. This is what the load loop calls for each slot.

mod call;
mod cookies;
mod http;
mod idle;
mod mcp;
mod oauth;
mod probe;
mod replies;
mod sse;

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_core::schedule::Shard;
use loadline_plan::{
    Action, Operation, Scenario, Step,
    check::Mismatch,
    template::{RenderError, Values},
};

pub use self::{
    call::{Called, Caller},
    mcp::detect_mcp,
    oauth::AuthError,
    probe::{Exchange, Probed, ProbedStep, probe},
};
use self::{cookies::Jar, idle::Held, replies::Expected};
pub(crate) use self::{idle::Holding, oauth::Tokens};
use crate::{
    Client, Failure, Network, Trace,
    generator::{Cap, Ledger, Outcome},
    mcp::Pools,
};

/// One thread's means of carrying out operations.
pub(crate) struct Performer {
    pub scenario: Arc<Scenario>,
    pub client: Client,
    pub network: Arc<Network>,
    /// For each step.
    pub timeout: Duration,
    pub seed: u64,
    pub pools: Pools,
    pub holding: RefCell<Option<Holding>>,
    pub cap: Cap,
    /// Absent outside a search.
    expected: RefCell<Option<Expected>>,
}

/// Who is told how a run goes.
pub(crate) enum Audience<'a> {
    /// The thread's accounts, and the operation's index in them.
    Ledger(&'a RefCell<Ledger>, usize),
    Probe(&'a mut Vec<ProbedStep>),
}

/// One run of an operation.
struct Run<'a> {
    operation: &'a Operation,
    values: Values,
    jar: Option<Box<Jar>>,
    audience: Audience<'a>,
    /// The current step's index, and when it was due.
    step: usize,
    due: Instant,
    /// What the last step of an idle operation has opened.
    held: Option<Held>,
}

impl Performer {
    pub fn new(scenario: Arc<Scenario>, network: Arc<Network>, shard: Shard, timeout: Duration, seed: u64) -> Self {
        let (client, pools) = (Client::sharing(network.clone(), shard), Pools::new(network.clone(), shard, timeout));
        Self {
            scenario,
            client,
            network,
            timeout,
            seed,
            pools,
            holding: RefCell::default(),
            cap: Cap::default(),
            expected: RefCell::default(),
        }
    }

    /// Gets every token that the scenario needs, so that no stage begins by waiting for one.
    pub async fn authorize(&self) -> Result<(), AuthError> {
        for grant in self.scenario.steps().filter_map(|step| step.action.oauth()) {
            self.network.tokens.of(grant).header(&self.network, self.timeout).await?;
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
        audience: Audience<'_>,
    ) -> Outcome {
        let operation = &self.scenario.operations[operation];
        let values = match turn.map_or_else(|| operation.begin(self.seed), |turn| operation.begin_at(turn, self.seed)) {
            Ok(values) => values,
            Err(error) => return Outcome::of(operation, Err(error.into()), Duration::ZERO),
        };
        let mut run = Run::new(operation, values, audience, due);
        let outcome = match &operation.steps[..] {
            [step] => self.step(step, due, trace, &mut run).await,
            // Boxed, so that single requests do not carry a flow's state.
            _ => Box::pin(self.flow(due, trace, run)).await,
        };
        match outcome.result {
            Ok(()) if operation.must_fail => Outcome { result: Err(Failure::class("unexpected_success")), ..outcome },
            _ => outcome,
        }
    }

    /// A flow's latency is the sum of its steps', so it holds neither think time nor the time that checks take.
    async fn flow(&self, mut due: Instant, whole: &Trace, mut run: Run<'_>) -> Outcome {
        let mut latency = Duration::ZERO;
        for (index, step) in run.operation.steps.iter().enumerate() {
            let trace = Trace::default();
            run.step = index;
            let outcome = self.step(step, due, &trace, &mut run).await;
            latency += outcome.latency;
            whole.absorb(&trace);
            if let Audience::Ledger(ledger, operation) = run.audience {
                outcome.record(&mut ledger.borrow_mut().operation(operation).steps[index].tally, &trace);
            }
            if outcome.result.is_err() {
                return Outcome { latency, ..outcome };
            }
            if let (Some(think), Audience::Ledger(ledger, _)) = (step.think, &run.audience) {
                ledger.borrow_mut().pause();
                tokio::time::sleep(think.draw(&mut run.values)).await;
                ledger.borrow_mut().resume();
            }
            due = Instant::now();
        }
        Outcome::of(run.operation, Ok(()), latency)
    }

    async fn step(&self, step: &Step, mut due: Instant, trace: &Trace, run: &mut Run<'_>) -> Outcome {
        if let Audience::Probe(steps) = &mut run.audience {
            steps.push(ProbedStep::named(&step.name));
        }
        let mut bearer = None;
        if let Some(grant) = step.action.oauth() {
            let (token, asked) = (self.network.tokens.of(grant), Instant::now());
            match Box::pin(token.header(&self.network, self.timeout)).await {
                Ok(header) => bearer = Some(header),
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
        let action = async {
            match &step.action {
                Action::Http(request) => self.http(request, bearer, step, trace, run).await,
                Action::Sse(stream) => self.http(&stream.request, bearer, step, trace, run).await,
                Action::Mcp(call) => Box::pin(self.mcp(call, bearer, step, trace, run)).await,
            }
        };
        let mut result = tokio::time::timeout_at(deadline.into(), action).await.unwrap_or_else(|_| {
            trace.stop(Instant::now());
            Err(Failure::Timeout)
        });
        if let Some(held) = run.held.take().filter(|_| result.is_ok()) {
            result = Box::pin(self.hold(held, trace)).await;
        }
        if let (Err(Failure::Status(401)), Some(grant)) = (&result, step.action.oauth()) {
            self.network.tokens.of(grant).doubt();
        }
        run.end(step, trace, result, trace.last_byte().map_or(Duration::ZERO, |end| end - due))
    }
}

impl<'a> Run<'a> {
    fn new(operation: &'a Operation, values: Values, audience: Audience<'a>, due: Instant) -> Self {
        Self { operation, values, jar: operation.cookies.then(Box::default), audience, step: 0, due, held: None }
    }

    fn end(&mut self, step: &Step, trace: &Trace, result: Result<(), Failure>, latency: Duration) -> Outcome {
        let outcome = Outcome::of(self.operation, result, latency);
        match &mut self.audience {
            Audience::Probe(steps) => {
                steps.last_mut().into_iter().for_each(|it| it.end(step, &outcome, trace, &self.values))
            }
            Audience::Ledger(ledger, _) if outcome.result.is_ok() || outcome.expected => {
                ledger.borrow_mut().count_answer()
            }
            Audience::Ledger(..) => {}
        }
        outcome
    }

    /// Where to keep exchanges, if anyone wants them.
    fn log(&mut self) -> Option<&mut Vec<Exchange>> {
        match &mut self.audience {
            Audience::Probe(steps) => Some(&mut steps.last_mut()?.exchanges),
            Audience::Ledger(..) => None,
        }
    }
}

impl Outcome {
    fn of(operation: &Operation, result: Result<(), Failure>, latency: Duration) -> Self {
        let expected = !operation.expected_failures.is_empty()
            && result.as_ref().is_err_and(|failure| operation.expects_failure(&failure.name()));
        Self { result, latency, expected }
    }
}

impl From<RenderError> for Failure {
    fn from(error: RenderError) -> Self {
        Self::because(RenderError::CLASS, error)
    }
}

impl From<Mismatch<'_>> for Failure {
    fn from(mismatch: Mismatch) -> Self {
        Self::because(mismatch.class, mismatch.detail)
    }
}
