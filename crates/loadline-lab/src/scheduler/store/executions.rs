//! Creating executions, and reading them for the API.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{Row, any::AnyRow};

use super::{Page, Store, batch, stamp, time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Emitted,
    InProgress,
    Delivered,
    Failed,
}

impl Status {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Emitted => "emitted",
            Self::InProgress => "in_progress",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
        }
    }
}

pub struct NewExecution {
    pub id: String,
    pub job_id: String,
    /// `None` for a manual trigger.
    pub fire: Option<Timestamp>,
    pub created_at: Timestamp,
}

/// As the API shows it.
#[derive(Serialize)]
pub struct Execution {
    created_at: Timestamp,
    fired_at: Timestamp,
    id: String,
    job_id: String,
    scheduled_at: Timestamp,
    status: String,
    trigger_type: String,
}

impl From<&NewExecution> for Execution {
    fn from(new: &NewExecution) -> Self {
        Self {
            created_at: new.created_at,
            fired_at: new.created_at,
            id: new.id.clone(),
            job_id: new.job_id.clone(),
            scheduled_at: new.fire.unwrap_or(new.created_at),
            status: Status::Emitted.name().into(),
            trigger_type: if new.fire.is_some() { "scheduled" } else { "manual" }.into(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExecutionFilter {
    status: String,
    trigger_type: String,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl Store {
    /// Gives the ids that it stored: not those stored before, nor those whose job is paused or absent.
    pub async fn emit(&self, executions: &[NewExecution]) -> sqlx::Result<HashSet<String>> {
        let sql = "INSERT INTO executions (id, job_id, namespace, job_name, status, trigger_type,
                scheduled_at, fired_at, created_at, due_at, ordinal)
            SELECT (b.value->>0)::uuid, j.id, j.namespace, j.name, 'emitted', b.value->>2, (b.value->>3)::timestamptz,
                (b.value->>4)::timestamptz, (b.value->>4)::timestamptz, (b.value->>4)::timestamptz,
                row_number() OVER (PARTITION BY j.id ORDER BY b.value->>4, b.value->>3) + coalesce(
                    (SELECT e.ordinal FROM executions e WHERE e.job_id = j.id ORDER BY e.created_at DESC LIMIT 1), 0)
            FROM jsonb_array_elements($1::jsonb) b CROSS JOIN jobs j WHERE j.id = (b.value->>1)::uuid AND j.enabled
            ON CONFLICT DO NOTHING RETURNING id::text";
        let row = |e: Execution| json!([e.id, e.job_id, e.trigger_type, stamp(e.scheduled_at), stamp(e.created_at)]);
        let stored = self.write(sql, &[&batch(executions.iter().map(Execution::from).map(row))]).await?;
        stored.iter().map(|row| row.try_get("id")).collect()
    }

    pub async fn has_executions(&self) -> sqlx::Result<bool> {
        Ok(!self.read("SELECT 1 FROM executions LIMIT 1", &[]).await?.is_empty())
    }

    pub async fn execution(&self, id: &str) -> sqlx::Result<Option<Execution>> {
        Ok(self.select("e.id = $1::uuid", &[id]).await?.pop())
    }

    pub async fn executions(&self, job_id: &str, filter: &ExecutionFilter, page: Page) -> sqlx::Result<Vec<Execution>> {
        let mut conditions = vec!["e.job_id = $1::uuid".to_owned()];
        let mut values = vec![job_id];
        let [since, until] = [filter.since, filter.until]
            .map(|time| time.map(|time| stamp(time.max(Timestamp::UNIX_EPOCH))).unwrap_or_default());
        for (column, comparison, kind, value) in [
            (&*self.status_column, "=", "text", &filter.status),
            ("e.trigger_type", "=", "text", &filter.trigger_type),
            ("e.created_at", ">=", "timestamptz", &since),
            ("e.created_at", "<=", "timestamptz", &until),
        ] {
            if !value.is_empty() {
                values.push(value);
                conditions.push(format!("{column} {comparison} ${}::{kind}", values.len()));
            }
        }
        let ([limit, offset], count) = (page.limit_and_offset(), values.len());
        values.extend([&*limit, &*offset]);
        let page = format!("LIMIT ${}::bigint OFFSET ${}::bigint", count + 1, count + 2);
        self.select(&format!("{} ORDER BY e.created_at DESC, e.id DESC {page}", conditions.join(" AND ")), &values)
            .await
    }

    async fn select(&self, condition: &str, values: &[&str]) -> sqlx::Result<Vec<Execution>> {
        let sql = format!(
            "SELECT e.id::text, e.job_id::text, e.trigger_type, {} AS status, e.scheduled_at::text, e.fired_at::text,
                e.created_at::text FROM executions e WHERE {condition}",
            self.status_column
        );
        let execution = |row: &AnyRow| {
            Ok(Execution {
                created_at: time(row, "created_at")?,
                fired_at: time(row, "fired_at")?,
                id: row.try_get("id")?,
                job_id: row.try_get("job_id")?,
                scheduled_at: time(row, "scheduled_at")?,
                status: row.try_get("status")?,
                trigger_type: row.try_get("trigger_type")?,
            })
        };
        self.read(&sql, values).await?.iter().map(execution).collect()
    }
}
