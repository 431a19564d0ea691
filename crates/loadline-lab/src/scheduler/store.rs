//! The scheduler's state, in SQLite or PostgreSQL.
//!
//! Statements are written once, for PostgreSQL, with every parameter as text and every batch as a JSON array of rows.
//! `for_sqlite` translates them. All but the changes to a job are single statements, so a stopped process holds no
//! lock in PostgreSQL.

mod claims;
mod executions;
mod jobs;
mod leader;
mod schema;

use std::{
    io,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Connection, Row, any::AnyRow};
use tokio::time::{sleep, timeout_at};

pub use claims::{Attempt, Claim, Lease, Outcome};
pub use executions::{Execution, ExecutionFilter, NewExecution, Status};
pub use jobs::{Cursor, JobFilter};
pub use schema::OpenError;

/// How long a statement that is already running may overstay, so that its fate is usually known.
const OVERSTAY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Engine {
    Sqlite,
    Postgres,
}

impl Engine {
    fn sql(self, postgres: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(if self == Self::Sqlite { for_sqlite(postgres) } else { postgres.into() })
    }

    /// SQLite must take its write lock at the start, or it may be unable to later.
    fn begin(self) -> &'static str {
        if self == Self::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }
    }

    /// Whether the statement certainly did nothing, and may do better at once.
    fn is_contention(self, error: &sqlx::Error) -> bool {
        const SQLITE_BUSY: u8 = 5;
        const DEADLOCK: &str = "40P01";
        match (self, error.as_database_error().and_then(|error| error.code())) {
            (Self::Sqlite, Some(code)) => code.parse().is_ok_and(|extended: u32| extended as u8 == SQLITE_BUSY),
            (Self::Postgres, Some(code)) => code == DEADLOCK,
            (_, None) => matches!(error, sqlx::Error::PoolTimedOut),
        }
    }
}

fn for_sqlite(postgres: &str) -> String {
    let mut pieces = postgres.split("::");
    let start = pieces.next().unwrap_or_default().to_owned();
    let uncast = pieces.fold(start, |sql, piece| sql + piece.trim_start_matches(|c: char| c.is_ascii_lowercase()));
    uncast.replace("jsonb_array_elements", "json_each").replace("FOR UPDATE SKIP LOCKED", "")
}

pub struct Store {
    engine: Engine,
    /// Apart from the writers, so that status polls cannot starve deliveries.
    readers: AnyPool,
    writers: AnyPool,
    patience: Duration,
    status_column: String,
}

type Statement<'a> = (&'a str, &'a [&'a str]);

impl Store {
    async fn read(&self, sql: &str, values: &[&str]) -> sqlx::Result<Vec<AnyRow>> {
        self.run(&self.readers, &[(sql, values)], self.patience).await
    }

    async fn write(&self, sql: &str, values: &[&str]) -> sqlx::Result<Vec<AnyRow>> {
        self.write_within(self.patience, sql, values).await
    }

    async fn write_within(&self, patience: Duration, sql: &str, values: &[&str]) -> sqlx::Result<Vec<AnyRow>> {
        self.run(&self.writers, &[(sql, values)], patience).await
    }

    /// Runs the statements as one transaction, and gives the rows of the last.
    async fn run(&self, pool: &AnyPool, statements: &[Statement<'_>], patience: Duration) -> sqlx::Result<Vec<AnyRow>> {
        let deadline = Instant::now() + patience;
        let late = |_| io::Error::new(io::ErrorKind::TimedOut, "no answer in time");
        loop {
            let once = async {
                let mut connection = timeout_at(deadline.into(), pool.acquire()).await.map_err(late)??;
                if let [statement] = statements {
                    return self.fetch(&mut connection, statement).await;
                }
                let (mut transaction, mut rows) = (connection.begin_with(self.engine.begin()).await?, Vec::new());
                for statement in statements {
                    rows = self.fetch(&mut transaction, statement).await?;
                }
                transaction.commit().await.map(|()| rows)
            };
            match timeout_at((deadline + OVERSTAY).into(), once).await.map_err(late)? {
                Err(error) if self.engine.is_contention(&error) && Instant::now() < deadline => {
                    sleep(Duration::from_millis(1)).await;
                }
                result => return result,
            }
        }
    }

    async fn fetch(&self, connection: &mut AnyConnection, (sql, values): &Statement<'_>) -> sqlx::Result<Vec<AnyRow>> {
        let query = values.iter().fold(sqlx::query(self.engine.sql(sql)), |query, value| query.bind(*value));
        query.fetch_all(connection).await
    }
}

#[derive(Clone, Copy, Deserialize)]
pub struct Page {
    limit: Option<u32>,
    offset: Option<u32>,
}

impl Page {
    pub fn first(count: u32) -> Self {
        Self { limit: Some(count), offset: None }
    }

    fn limit_and_offset(self) -> [String; 2] {
        [self.limit.filter(|&limit| limit > 0).unwrap_or(100).min(1000), self.offset.unwrap_or(0)]
            .map(|n| n.to_string())
    }
}

/// Of fixed width, because SQLite compares times as text.
fn stamp(time: Timestamp) -> String {
    format!("{time:.6}")
}

fn time(row: &AnyRow, column: &str) -> sqlx::Result<Timestamp> {
    row.try_get::<String, _>(column)?.parse().map_err(sqlx::Error::decode)
}

fn batch(rows: impl Iterator<Item = Value>) -> String {
    Value::Array(rows.collect()).to_string()
}
