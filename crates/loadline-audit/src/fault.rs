//! Injects faults into the audit's own stack, proves that each landed, and undoes them.

use std::{cell::RefCell, path::Path};

use loadline_core::{
    fault::{FaultKind, FaultRecord},
    moment::Moment,
};
use loadline_history::{CALM, ScenarioStatus};
use loadline_plan::sender::{Managed, Store};
use loadline_stack::Stack;
use sqlx::{ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use tokio::sync::Mutex;

use crate::session::Session;

/// The stack that faults may touch.
pub(super) struct ManagedStack<'a> {
    pub stack: &'a Stack,
    pub managed: &'a Managed,
    /// Held while a fault is on its way. Were that cut short, it could land after it had been undone.
    pub injecting: Mutex<()>,
    write_lock: RefCell<Option<SqliteConnection>>,
}

impl<'a> ManagedStack<'a> {
    pub fn new(stack: &'a Stack, managed: &'a Managed) -> Self {
        Self { stack, managed, injecting: Mutex::default(), write_lock: RefCell::default() }
    }

    /// Takes SQLite's write lock. Only one connection can hold it, so success shows that the fault has landed.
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

impl<'a> Session<'a> {
    pub fn managed_stack(&self) -> Result<&ManagedStack<'a>, String> {
        self.managed_stack.as_ref().ok_or_else(|| "faults need a stack that the audit started".to_owned())
    }

    /// Says whether it landed. If not, the scenario is inconclusive.
    pub async fn fault_service(&self, service: &str, kind: FaultKind, target: &str) -> Result<bool, String> {
        let stack = self.managed_stack()?.stack;
        self.inject(kind, service, target, async {
            stack.inject(service, kind).await.map_err(|error| error.to_string())
        })
        .await
    }

    pub async fn fault_database(&self, kind: FaultKind) -> Result<bool, String> {
        let managed_stack = self.managed_stack()?;
        match managed_stack.managed.store.as_ref().ok_or("the stack has no database of its own")? {
            Store::Service(service) => self.fault_service(service, kind, "database").await,
            Store::Sqlite(file) => {
                self.inject(FaultKind::Lock, file, "database", managed_stack.lock(Path::new(file))).await
            }
        }
    }

    async fn inject(
        &self,
        kind: FaultKind,
        service: &str,
        target: &str,
        injection: impl Future<Output = Result<(), String>>,
    ) -> Result<bool, String> {
        let _injecting = self.managed_stack()?.injecting.lock().await;
        self.history.borrow_mut().faults.push(FaultRecord {
            scenario: self.scenario_name(),
            kind,
            service: service.to_owned(),
            target: target.to_owned(),
            began_at: self.clock.now(),
            ..FaultRecord::default()
        });
        let proof = injection.await;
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
        let (Some(managed_stack), Some(FaultRecord { kind, service, .. })) = (&self.managed_stack, in_force) else {
            return Ok(());
        };
        self.amend_fault(|fault| fault.lifted_at = fault.lifted_at.or(Some(self.clock.now())));
        let undone = match managed_stack.write_lock.take() {
            Some(connection) => connection.close().await.map_err(|error| error.to_string()),
            None if kind == FaultKind::Lock => Ok(()),
            None => managed_stack.stack.heal(&service).await.map_err(|error| error.to_string()),
        };
        self.amend_fault(|fault| fault.ended_at = Some(self.clock.now()));
        undone.map_err(|why| self.remote.secrets.redact(&format!("the {kind} of {service} was not undone: {why}")))
    }

    fn amend_fault(&self, change: impl FnOnce(&mut FaultRecord)) {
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
