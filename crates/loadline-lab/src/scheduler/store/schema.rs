//! Opening a database: connecting, telling whose it is, and bringing its schema up to date.

use std::{
    path,
    time::{Duration, Instant},
};

use sqlx::{AnyConnection, AnyPool, Connection, Executor, any::AnyPoolOptions};
use tokio::time::{sleep, timeout_at};
use url::{Position, Url};

use super::{Engine, Store};
use crate::scheduler::RETRY_PAUSE;

/// The schema's version is the number of these that have run. Add to the end; never edit one.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
/// An instance may start before its database does, or during an outage.
const START_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the database {name}: {problem}")]
pub struct OpenError {
    name: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("give a SQLite file, as PATH or sqlite://PATH, or a postgres:// URL")]
    Address,
    #[error("it belongs to another program, having the table `{0}` and no `loadline_schema`; give an empty database")]
    Foreign(String),
    #[error("its schema is version {0}, and this Loadline knows {known}; upgrade Loadline", known = MIGRATIONS.len())]
    Newer(usize),
    #[error("it was locked or unreachable for {START_PATIENCE:?}; start it, or check --database-url")]
    Unavailable,
    #[error("{0}; check --database-url")]
    Failed(#[from] sqlx::Error),
}

/// The engine, the URL for the driver, and a name that holds no password.
fn locate(text: &str) -> Option<(Engine, String, String)> {
    if text.starts_with("postgres://") || text.starts_with("postgresql://") {
        let name = Url::parse(text).ok()?[Position::BeforeHost..Position::AfterPath].to_owned();
        return Some((Engine::Postgres, text.into(), name));
    }
    let file = match text.strip_prefix("sqlite://").or(text.strip_prefix("sqlite:")) {
        Some(rest) => rest.split('?').next()?,
        None if text.contains("://") || text.contains("host=") => return None,
        None => text,
    };
    let url = Url::from_file_path(path::absolute(file).ok().filter(|_| file != ":memory:")?).ok()?;
    Some((Engine::Sqlite, format!("sqlite://{}?mode=rwc", url.path()), file.into()))
}

impl Store {
    pub async fn open(address: &str, patience: Duration, status_column: String) -> Result<Self, OpenError> {
        sqlx::any::install_default_drivers();
        let (engine, url, name) =
            locate(address).ok_or(OpenError { name: "that was given".into(), problem: Problem::Address })?;
        let open = async {
            // SQLite has one writer at a time, and a queue here is fairer than polling for its lock.
            let writers = engine.pool(&url, if engine == Engine::Sqlite { 1 } else { 6 })?;
            let store = Self { engine, readers: engine.pool(&url, 4)?, writers, patience, status_column };
            let deadline = Instant::now() + START_PATIENCE;
            loop {
                match timeout_at(deadline.into(), store.migrate()).await.map_err(|_| Problem::Unavailable)? {
                    Err(Problem::Failed(error)) if engine.is_contention(&error) => sleep(RETRY_PAUSE).await,
                    result => return result.map(|()| store),
                }
            }
        };
        open.await.map_err(|problem| OpenError { name, problem })
    }

    async fn migrate(&self) -> Result<(), Problem> {
        let mut connection = self.writers.acquire().await?;
        // Looks before it locks or writes, so that another program's database is left untouched.
        if self.version(&mut connection).await? == MIGRATIONS.len() {
            return Ok(());
        }
        if self.engine == Engine::Sqlite {
            connection.execute("PRAGMA journal_mode = WAL").await?;
        }
        let mut transaction = connection.begin_with(self.engine.begin()).await?;
        if self.engine == Engine::Postgres {
            transaction.execute("SELECT pg_advisory_xact_lock(hashtext('loadline_schema'))").await?;
        }
        for migration in &MIGRATIONS[self.version(&mut transaction).await?..] {
            let mut sql = format!("{migration} UPDATE loadline_schema SET version = version + 1");
            if self.engine == Engine::Sqlite {
                sql = sql.replace(" uuid", " text").replace(" timestamptz", " text").replace(" boolean", " integer");
            }
            transaction.execute(self.engine.sql(&sql)).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn version(&self, connection: &mut AnyConnection) -> Result<usize, Problem> {
        let tables = match self.engine {
            Engine::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1",
            Engine::Postgres => "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1",
        };
        let tables: Vec<String> = sqlx::query_scalar(tables).fetch_all(&mut *connection).await?;
        if !tables.iter().any(|table| table == "loadline_schema") {
            return tables.into_iter().next().map_or(Ok(0), |table| Err(Problem::Foreign(table)));
        }
        let version: i64 = sqlx::query_scalar("SELECT version FROM loadline_schema").fetch_one(connection).await?;
        let version = usize::try_from(version).map_err(sqlx::Error::decode)?;
        if version > MIGRATIONS.len() { Err(Problem::Newer(version)) } else { Ok(version) }
    }
}

impl Engine {
    fn pool(self, url: &str, size: u32) -> sqlx::Result<AnyPool> {
        let settings = match self {
            // `Store::run` does the long waits for a lock, because SQLite's own cannot be cancelled.
            // A checkpoint syncs inside a commit, on the one connection that also renews leases and records results.
            // On a busy disk that outlasts a lease, and a delivery is repeated with no fault to explain it.
            Self::Sqlite => "PRAGMA busy_timeout = 18; PRAGMA synchronous = OFF; PRAGMA cache_size = -32768",
            // A plan cached while the tables were empty would go on scanning them.
            Self::Postgres => "SET idle_in_transaction_session_timeout = '5s'; SET plan_cache_mode = force_custom_plan",
        };
        AnyPoolOptions::new()
            .max_connections(size)
            // The pool's pause between tries grows with this, and would delay the recovery from an outage.
            .acquire_timeout(Duration::from_secs(1))
            .test_before_acquire(self == Self::Postgres)
            .after_connect(move |connection, _| Box::pin(async move { connection.execute(settings).await.map(drop) }))
            .connect_lazy(url)
    }
}
