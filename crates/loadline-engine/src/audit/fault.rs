//! Injects faults into the audit's own stack, proves that each landed, and undoes them.

use std::{cell::RefCell, path::Path};

use loadline_core::{
    delivery::{CALM, Fault, Moment, ScenarioStatus},
    record::FaultKind,
};
use loadline_plan::sender::{Managed, Store};
use loadline_stack::Stack;
use sqlx::{ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use tokio::sync::Mutex;

use super::session::Session;
use crate::faults::land;

/// The stack that faults may touch.
pub(super) struct Ours<'a> {
    pub stack: &'a Stack,
    pub managed: &'a Managed,
    /// Held while a fault is on its way. Were that cut short, it could land after it had been undone.
    pub injecting: Mutex<()>,
    write_lock: RefCell<Option<SqliteConnection>>,
}

impl<'a> Ours<'a> {
    pub fn new(stack: &'a Stack, managed: &'a Managed) -> Self {
        Self { stack, managed, injecting: Mutex::default(), write_lock: RefCell::default() }
    }

    /// To be given the lock is proof that no one else has it.
    async fn lock(&self, file: &Path) -> Result<(), String> {
        let directory = self.stack.data_directory().ok_or("the file is inside a container")?;
        let take = async {
            let mut connection = SqliteConnectOptions::new().filename(directory.join(file)).connect().await?;
            sqlx::query("BEGIN IMMEDIATE").execute(&mut connection).await.map(|_| connection)
        };
        self.write_lock.replace(Some(take.await.map_err(|error| error.to_string())?));
        Ok(())
    }
}

const LOCK: &str = "lock";

impl<'a> Session<'a> {
    pub fn ours(&self) -> Result<&Ours<'a>, String> {
        self.ours.as_ref().ok_or_else(|| "faults need a stack that the audit started".to_owned())
    }

    /// Says whether it landed. If not, the scenario is inconclusive.
    pub async fn harm_service(&self, service: &str, harm: FaultKind, target: &str) -> Result<bool, String> {
        self.inject(harm.name(), service, target, land(self.ours()?.stack, service, harm)).await
    }

    pub async fn harm_database(&self, harm: FaultKind) -> Result<bool, String> {
        let ours = self.ours()?;
        match ours.managed.store.as_ref().ok_or("the stack has no database of its own")? {
            Store::Service(service) => self.harm_service(service, harm, "database").await,
            Store::Sqlite(file) => self.inject(LOCK, file, "database", ours.lock(Path::new(file))).await,
        }
    }

    async fn inject(
        &self,
        kind: &str,
        service: &str,
        target: &str,
        deed: impl Future<Output = Result<(), String>>,
    ) -> Result<bool, String> {
        let _injecting = self.ours()?.injecting.lock().await;
        self.history.borrow_mut().faults.push(Fault {
            scenario: self.scenario_name(),
            kind: kind.to_owned(),
            service: service.to_owned(),
            target: target.to_owned(),
            began_at: self.clock.now(),
            ..Fault::default()
        });
        let proof = deed.await;
        self.amend_fault(|fault| fault.landed = proof.is_ok());
        match &proof {
            Ok(()) => (self.progress)(&format!("{}: {kind} of {service} ({target})", self.scenario_name())),
            Err(why) => self.mark(ScenarioStatus::Inconclusive, format!("the {kind} of {service} did not land: {why}")),
        }
        Ok(proof.is_ok())
    }

    /// Undoes the fault that is in force, if one is. May be cut short and called again.
    pub async fn undo_fault(&self) -> Result<(), String> {
        let in_force = self.history.borrow().faults.last().filter(|fault| fault.ended_at.is_none()).cloned();
        let (Some(ours), Some(Fault { kind, service, .. })) = (&self.ours, in_force) else { return Ok(()) };
        self.amend_fault(|fault| fault.lifted_at = fault.lifted_at.or(Some(self.clock.now())));
        let undone = match ours.write_lock.take() {
            Some(connection) => connection.close().await.map_err(|error| error.to_string()),
            None if kind == LOCK => Ok(()),
            None => ours.stack.heal(&service).await.map_err(|error| error.to_string()),
        };
        self.amend_fault(|fault| fault.ended_at = Some(self.clock.now()));
        undone.map_err(|why| self.remote.secrets.redact(&format!("the {kind} of {service} was not undone: {why}")))
    }

    fn amend_fault(&self, change: impl FnOnce(&mut Fault)) {
        self.history.borrow_mut().faults.last_mut().map(change);
    }

    /// Whether a request that was sent at `sent` and has just failed may have met a fault.
    pub fn may_have_met_fault(&self, sent: Moment) -> bool {
        // A sender needs a moment to replace the connections that a fault broke.
        let reconnecting = CALM;
        self.history
            .borrow()
            .faults
            .last()
            .is_some_and(|it| it.ended_at.is_none_or(|ended| sent <= ended + reconnecting))
    }
}
