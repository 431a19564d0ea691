//! The delivery audit: scenarios over the operations that a sender file declares, then one judgement of it all.

mod capacity;
mod case;
mod catalogue;
mod diagnostics;
mod fault;
mod neighbour;
mod options;
mod preflight;
mod record;
mod recurring;
mod resilience;
mod roll;
mod sample;
mod scenarios;
mod session;
mod stack;
mod status;
mod traffic;

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use loadline_core::delivery::{Audit, INTERRUPTED, Promises, ScenarioStatus, Window, judge};
use loadline_delivery::{Clock, Receiver, Remote};
use loadline_load::{NetworkError, Reach};
use loadline_observe::{Database, DatabaseError};
use loadline_plan::{
    PlanError,
    sender::{Managed, Sender, SenderFile},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::{catalogue::Scenario, options::AuditOptions};
use self::{fault::Ours, session::Session};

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
}

impl AuditError {
    /// Whether the user's words are at fault, rather than the machine.
    pub fn is_configuration(&self) -> bool {
        !matches!(self, Self::Listen(..))
    }
}

/// Takes a line of progress.
pub type Progress<'a> = &'a dyn Fn(&str);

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

    pub async fn run(self, interrupt: &CancellationToken, progress: Progress<'_>) -> Result<Audit, AuditError> {
        let (Self { options, sender, managed, run_id }, clock) = (self, Clock::start());
        let mut audit = record::blank(&sender, &options, run_id, clock);
        let stack = match &managed {
            Some(managed) => stack::start(&mut audit, managed, &options, clock, interrupt, progress).await,
            None => None,
        };
        if stack.is_some() || managed.is_none() {
            let ours = stack.as_ref().zip(managed.as_ref()).map(|(stack, managed)| Ours::new(stack, managed));
            run(&mut audit, sender, ours, &options, clock, interrupt, progress).await?;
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
        Ok(audit)
    }
}

/// Fills in `audit`'s history and observations.
async fn run(
    audit: &mut Audit,
    sender: Sender,
    ours: Option<Ours<'_>>,
    options: &AuditOptions,
    clock: Clock,
    interrupt: &CancellationToken,
    progress: Progress<'_>,
) -> Result<(), AuditError> {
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
    loadline_load::descriptor_limit();
    let address = options.listen_address(&remote.sender);
    let receiver = Receiver::start(address, remote.sender.callback.clone(), clock);
    let receiver = receiver.map_err(|error| AuditError::Listen(address, error))?;
    let from = clock.now();
    let mut session = Session::new(audit, options, remote, receiver, database, clock, progress);
    session.ours = ours;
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
        let _no_more_faults = OptionFuture::from(session.ours.as_ref().map(|ours| ours.injecting.lock())).await;
        timeout(CREATION_GRACE, session.creating.write()).await
    };
    tokio::select! {
        () = work => {}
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
