//! Read-only PostgreSQL diagnostics. Every query runs in a transaction that the server keeps from writing.

use std::{collections::HashMap, time::Duration};

use loadline_core::moment::Moment;
use loadline_history::{Id, SenderTimes, Stored, StoredAttempt};
use loadline_net::{Reach, Refusal};
use serde_json::{Map, Value};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::{net::lookup_host, time::timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The server cancels a statement after 10 s. This is for a server that has frozen.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
const BEGIN: &str = "SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '10s'; SET LOCAL TIME ZONE 'UTC'";

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("the database URL is not one such as postgres://user:password@localhost/name")]
    NotAUrl,
    #[error("refusing the database: {0}")]
    Refused(#[from] Refusal),
    #[error("PostgreSQL cannot be reached ({0}); check the database URL")]
    Unreachable(String),
    #[error("a diagnostic query failed: {0}")]
    Query(String),
}

#[derive(Debug, Clone)]
pub struct Queries {
    pub executions: Option<String>,
    pub attempts: Option<String>,
    pub gauges: Vec<(String, String)>,
}

pub struct Database {
    pool: PgPool,
}

struct Row(Map<String, Value>);

impl Database {
    /// The most ids to give [`Self::executions`] at once.
    pub const BATCH: usize = 1000;

    /// TLS follows the URL's `sslmode` and `sslrootcert`.
    pub async fn connect(url: &str, reach: Reach) -> Result<Self, DatabaseError> {
        let is_postgres = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
        let options: PgConnectOptions = url.parse().ok().filter(|_| is_postgres).ok_or(DatabaseError::NotAUrl)?;
        let options = options.application_name("loadline");
        let unreachable = |error: &dyn std::fmt::Display| DatabaseError::Unreachable(error.to_string());
        if options.get_socket().is_none() && !options.get_host().starts_with('/') {
            let host = (options.get_host().trim_matches(['[', ']']), options.get_port());
            let mut addresses = lookup_host(host).await.map_err(|error| unreachable(&error))?;
            addresses.try_for_each(|address| reach.admit(address.ip()))?;
        }
        // A pool would keep trying, and then report its own timeout in place of the cause.
        let first = timeout(CONNECT_TIMEOUT, options.connect()).await.map_err(|error| unreachable(&error))?;
        let _ = first.map_err(|error| unreachable(&error))?.close().await;
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(CONNECT_TIMEOUT).connect_lazy_with(options);
        Ok(Self { pool })
    }

    /// The first column of the first row.
    pub async fn number(&self, query: &str) -> Result<Option<f64>, DatabaseError> {
        Ok(self.rows(query, &[]).await?.first().and_then(|row| row.0.values().next()?.as_f64()))
    }

    /// What is stored of `ids`, as read no earlier than `now`.
    pub async fn executions(
        &self,
        queries: &Queries,
        ids: &[&str],
        now: Moment,
    ) -> Result<HashMap<Id, (Stored, SenderTimes)>, DatabaseError> {
        let mut found = HashMap::<Id, (Stored, SenderTimes)>::new();
        let id = |row: &Row| {
            row.text("execution_id").ok_or_else(|| DatabaseError::Query("it gives no `execution_id` column".into()))
        };
        if let Some(query) = &queries.executions {
            for row in self.rows(query, ids).await? {
                let [scheduled_at, fired_at, created_at, claimed_at] =
                    ["scheduled_at", "fired_at", "created_at", "claimed_at"].map(|column| row.time(column));
                let stored = Stored { read_at: now, status: row.text("status"), claimed_at, attempts: Vec::new() };
                found.insert(id(&row)?, (stored, SenderTimes { scheduled_at, fired_at, created_at }));
            }
        }
        if let Some(query) = &queries.attempts {
            for row in self.rows(query, ids).await? {
                found.entry(id(&row)?).or_default().0.attempts.push(StoredAttempt {
                    attempt_id: row.text("attempt_id"),
                    status_code: row.text("status_code").and_then(|status| status.parse().ok()),
                    started_at: row.time("started_at"),
                    finished_at: row.time("finished_at"),
                });
            }
        }
        for (stored, _) in found.values_mut() {
            stored.attempts.sort_by_key(|attempt| attempt.started_at);
            stored.attempts.shrink_to_fit();
        }
        Ok(found)
    }

    /// The query is the sender file's own text. Ids, which come from the sender, go only into `$1`.
    async fn rows(&self, query: &str, ids: &[&str]) -> Result<Vec<Row>, DatabaseError> {
        // As JSON, so that a column may be of any type.
        let query = query.trim().trim_end_matches(';');
        let query = format!("WITH found AS (\n{query}\n) SELECT row_to_json(found)::text FROM found");
        let read = async {
            let mut transaction = self.pool.begin().await?;
            sqlx::raw_sql(BEGIN).execute(&mut *transaction).await?;
            let rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(query)).bind(ids).fetch_all(&mut *transaction);
            let rows = rows.await?;
            transaction.rollback().await.map(|()| rows)
        };
        let failed = |error: &dyn std::fmt::Display| DatabaseError::Query(error.to_string());
        let rows =
            timeout(QUERY_TIMEOUT, read).await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        rows.iter().map(|row| serde_json::from_str(row).map(Row).map_err(|error| failed(&error))).collect()
    }
}

impl Row {
    fn text(&self, column: &str) -> Option<Id> {
        match self.0.get(column)? {
            Value::Null => None,
            Value::String(text) => Some(text.as_str().into()),
            other => Some(other.to_string().into()),
        }
    }

    /// A `timestamp` with no zone is taken as UTC.
    fn time(&self, column: &str) -> Option<Moment> {
        let text = self.0.get(column)?.as_str()?;
        text.parse().or_else(|_| format!("{text}Z").parse()).ok()
    }
}
