//! The delivery audit: scenarios over the operations that a sender file declares, then one judgement of it all.

mod capacity;
mod case;
mod catalogue;
mod clock;
mod diagnostics;
mod fault;
mod leader_poll;
mod neighbour;
mod options;
mod preflight;
mod receiver;
mod record;
mod recurring;
mod remote;
mod resilience;
mod sample;
mod scenarios;
mod secrets;
mod session;
mod signature;
mod stack;
mod status;
mod traffic;

use std::{
    cell::RefCell,
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use loadline_config::PlanError;
use loadline_history::{Audit, INTERRUPTED, Promises, ScenarioStatus, Window, judge};
use loadline_net::{NetworkError, Reach};
use loadline_observe::{Database, DatabaseError};
use loadline_plan::sender::{Managed, Sender, SenderFile};
use loadline_report::{Event, ReportError, Sinks};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::{
    catalogue::AuditScenario,
    clock::Clock,
    options::AuditOptions,
    receiver::{BODY_LIMIT, CallbackProgress, Hook, Received, Receiver},
    remote::{ApiReply, Job, Looked, Remote, Triggered},
    secrets::Secrets,
    signature::Verifier,
};
use self::{fault::ManagedStack, session::Session};

/// How long an interrupted audit waits for the id of a job that is being created, so that it can delete it.
const CREATION_GRACE: Duration = Duration::from_secs(5);

/// Nothing has been sent to the sender when any of these is raised.
#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("{0}")]
    Options(String),
    #[error(transparent)]
    Sender(#[from] PlanError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Database(DatabaseError),
    #[error("the receiver cannot listen on {0} ({1}); choose another --receiver-addr")]
    Listen(SocketAddr, io::Error),
    #[error("cannot make a timer ({0}); raise the limit on descriptors with ulimit -n")]
    Timer(io::Error),
    #[error(transparent)]
    Output(#[from] ReportError),
}

impl AuditError {
    /// Whether the user's words are at fault, rather than the machine.
    pub fn is_configuration(&self) -> bool {
        !matches!(self, Self::Listen(..) | Self::Timer(_) | Self::Output(_))
    }
}

/// Takes a line of progress.
type Announce<'a> = &'a dyn Fn(&str);

/// An audit whose settings have been checked. Nothing has been started or sent.
pub struct Auditor {
    options: AuditOptions,
    sender: Sender,
    managed: Option<Managed>,
    run_id: String,
}

impl Auditor {
    pub fn prepare(file: &SenderFile, mut options: AuditOptions) -> Result<Self, AuditError> {
        let run_id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        let managed = stack::lay_out(file, &mut options, &run_id)?;
        let mut sender = file.compile(&options.inputs())?;
        sender.connections.allow_non_local = options.allow_non_local;
        options.check(&sender)?;
        options.choose_faults(&sender, managed.as_ref())?;
        Ok(Self { options, sender, managed, run_id })
    }

    pub async fn run(self, interrupt: &CancellationToken, sinks: &mut Sinks) -> Result<Audit, AuditError> {
        let (Self { options, sender, managed, run_id }, clock) = (self, Clock::start());
        let mut audit = record::blank(&sender, &options, run_id, clock);
        sinks.send(Event::AuditStarted(&audit));
        // Before anything is started, so that no audit is wasted on a place that cannot be written.
        sinks.errors().into_iter().try_for_each(Err::<(), ReportError>)?;
        let sinks = RefCell::new(sinks);
        let send = |event: Event<'_>| sinks.borrow_mut().send(event);
        let progress = &|line: &str| send(Event::Progress(line));
        let stack = match &managed {
            Some(managed) => stack::start(&mut audit, managed, &options, clock, interrupt, progress).await,
            None => None,
        };
        if stack.is_some() || managed.is_none() {
            let managed_stack =
                stack.as_ref().zip(managed.as_ref()).map(|(stack, managed)| ManagedStack::new(stack, managed));
            run(&mut audit, sender, managed_stack, &options, clock, interrupt, &send).await?;
        }
        if let Some(stack) = stack {
            stack::end(&mut audit, stack, &options, clock, progress);
        }

        let began = Instant::now();
        audit.interrupted = interrupt.is_cancelled();
        audit.conclude(judge(&audit.history, &audit.promises));
        audit.observations.judging_seconds = Some(began.elapsed().as_secs_f64());
        audit.missed_gate = options.min_load_throughput.and_then(|least| record::missed_gate(&audit, least));
        audit.finished_at = clock.now();
        send(Event::AuditFinished(&audit));
        Ok(audit)
    }
}

/// Fills in `audit`'s history and observations.
async fn run(
    audit: &mut Audit,
    sender: Sender,
    managed_stack: Option<ManagedStack<'_>>,
    options: &AuditOptions,
    clock: Clock,
    interrupt: &CancellationToken,
    send: &dyn Fn(Event<'_>),
) -> Result<(), AuditError> {
    let progress = &|line: &str| send(Event::Progress(line));
    let remote = Remote::new(sender, clock, options.seed);
    options.secrets().for_each(|secret| remote.secrets.add(&secret));
    remote.vet(&options.metrics_urls).await?;
    let database = match connect(options).await? {
        Ok(database) => database,
        Err(missing) => {
            record::skip_all(audit, &remote.secrets.redact(&missing.to_string()));
            return Ok(());
        }
    };
    // Asking raises the limit, which a high concurrency needs at both ends.
    loadline_net::descriptor_limit();
    let address = options.listen_address(&remote.sender);
    let receiver = Receiver::start(address, remote.sender.callback.clone(), clock);
    let receiver = receiver.map_err(|error| AuditError::Listen(address, error))?;
    let from = clock.now();
    let mut session =
        Session::new(audit, options, remote, receiver, database, clock, progress).map_err(AuditError::Timer)?;
    session.managed_stack = managed_stack;
    record::describe(audit, &session);

    let (mut quiet, mut obstacle) = (Duration::ZERO, None);
    let work = async {
        if let Err(why) = session.preflight().await {
            audit.errors.push(format!("The audit could not begin: {why}."));
            return obstacle = Some(why);
        }
        session.scrape(None).await;
        for (position, scenario) in options.scenarios.iter().enumerate() {
            session.perform(position, *scenario).await;
        }
        if !session.history.borrow().executions.is_empty() {
            let Promises { lease, reconcile_interval, .. } = session.remote.sender.promises;
            let has_faults = !session.history.borrow().faults.is_empty();
            let period = options.settle.max(if has_faults { lease + reconcile_interval } else { Duration::ZERO });
            progress("Watching for late duplicates");
            sleep(period).await;
            quiet = period;
            session.last_look().await;
        }
    };
    let interrupted = async {
        interrupt.cancelled().await;
        let _no_more_faults =
            OptionFuture::from(session.managed_stack.as_ref().map(|managed_stack| managed_stack.injecting.lock()))
                .await;
        timeout(CREATION_GRACE, session.creating.write()).await
    };
    let count = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            let executions = session.history.borrow().executions.len() as u64;
            send(Event::Deliveries { executions, callbacks: session.receiver.with_callbacks(<[_]>::len) as u64 });
        }
    };
    tokio::select! {
        () = work => {}
        _ = count => {}
        _ = interrupted => {}
    }
    audit.errors.extend(session.undo_fault().await.err());
    audit.errors.extend(session.delete_jobs().await);

    let Session { receiver, history, observations, scenarios, .. } = session;
    let received = receiver.finish();
    (audit.history, audit.observations, audit.scenarios) = (history.take(), observations.take(), scenarios.take());
    audit.history.settle_unknown_triggers(&received.callbacks);
    (audit.history.callbacks, audit.history.strays) = (received.callbacks, received.strays);
    if obstacle.is_some() {
        // After a failed preflight, they show a mistake in the set-up, which the error names.
        audit.history.callbacks.clear();
    }
    audit.history.watched_until = received.until;
    audit.observations.receiver_cpu_seconds = Some(received.cpu.as_secs_f64());
    audit.watched = Some(Window { from, until: received.until, quiet });
    for scenario in &mut audit.scenarios {
        match (scenario.started_at, interrupt.is_cancelled()) {
            (None, true) => scenario.mark(ScenarioStatus::Skipped, "the audit was interrupted before it"),
            (None, false) => scenario.mark(ScenarioStatus::Skipped, obstacle.clone().unwrap_or_default()),
            (Some(_), true) if quiet.is_zero() && scenario.status != ScenarioStatus::Skipped => {
                scenario.mark(ScenarioStatus::Inconclusive, INTERRUPTED);
            }
            (Some(_), _) => {}
        }
    }
    Ok(())
}

/// The inner error is a database that is not there, which skips the scenarios.
async fn connect(options: &AuditOptions) -> Result<Result<Option<Database>, DatabaseError>, AuditError> {
    let Some(url) = options.database_url.as_ref().filter(|_| options.diagnostic) else { return Ok(Ok(None)) };
    let reach = if options.allow_non_local { Reach::Anywhere } else { Reach::Loopback };
    match Database::connect(url, reach).await {
        Err(error @ (DatabaseError::NotAUrl | DatabaseError::Refused(_))) => Err(AuditError::Database(error)),
        other => Ok(other.map(Some)),
    }
}
