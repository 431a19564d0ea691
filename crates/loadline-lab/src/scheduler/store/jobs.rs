//! Jobs, with their schedules, tags and cron cursors. A job's schedule has the job's id.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use sqlx::{Row, any::AnyRow};

use super::{Page, Statement, Store, batch, stamp, time};
use crate::scheduler::job::Job;

const SELECT_JOBS: &str = "SELECT j.id::text, j.namespace, j.name, j.enabled::integer, s.cron_expression, s.timezone,
        j.webhook_url, j.secret, j.timeout_ms, j.created_at::text, j.updated_at::text
    FROM jobs j JOIN schedules s ON s.id = j.schedule_id";
const INSERT_TAGS: &str = "INSERT INTO tags (job_id, key, value)
    SELECT j.id, b.value->>0, b.value->>1 FROM jobs j, jsonb_array_elements($2::jsonb) b WHERE j.id = $1::uuid";

#[derive(Deserialize)]
pub struct JobFilter {
    /// `key:value`
    tag: Option<String>,
    enabled: Option<bool>,
    name: Option<String>,
}

pub struct DueJob {
    pub id: String,
    pub cron_expression: String,
    pub timezone: String,
    pub next_fire_at: Timestamp,
    pub fires: i64,
}

/// A move of a job's next fire, past this many `fires`.
pub struct Cursor {
    pub job_id: String,
    pub from: Timestamp,
    pub to: Option<Timestamp>,
    pub fires: usize,
}

fn tag_rows(job: &Job) -> String {
    batch(job.tags.iter().map(|tag| json!(tag)))
}

impl Store {
    pub async fn create_job(&self, job: &Job, first_fire: Timestamp) -> sqlx::Result<()> {
        let (timeout, now, fire) = (job.timeout_ms.to_string(), stamp(job.created_at), stamp(first_fire));
        let statements: [Statement; _] = [
            ("INSERT INTO schedules VALUES ($1::uuid, $2, $3)", &[&job.id, &job.cron_expression, &job.timezone]),
            (
                "INSERT INTO jobs (id, schedule_id, enabled, namespace, name, webhook_url, secret, timeout_ms,
                    created_at, updated_at, next_fire_at)
                VALUES ($1::uuid, $1::uuid, TRUE, $2, $3, $4, $5, $6::bigint,
                    $7::timestamptz, $7::timestamptz, $8::timestamptz)",
                &[&job.id, &job.namespace, &job.name, &job.webhook_url, &job.secret, &timeout, &now, &fire],
            ),
            (INSERT_TAGS, &[&job.id, &tag_rows(job)]),
        ];
        self.run(&self.writers, &statements, self.patience).await.map(drop)
    }

    /// The cursor moves to `next_fire` only if the schedule has changed, so that a rename loses no overdue fire.
    pub async fn update_job(&self, job: &Job, next_fire: Timestamp) -> sqlx::Result<()> {
        let (timeout, now) = (job.timeout_ms.to_string(), stamp(job.updated_at));
        let statements: [Statement; _] = [
            (
                "UPDATE jobs SET next_fire_at = $4::timestamptz WHERE id = $1::uuid AND enabled AND NOT EXISTS
                    (SELECT 1 FROM schedules s WHERE s.id = $1::uuid AND cron_expression = $2 AND timezone = $3)",
                &[&job.id, &job.cron_expression, &job.timezone, &stamp(next_fire)],
            ),
            (
                "UPDATE schedules SET cron_expression = $2, timezone = $3 WHERE id = $1::uuid",
                &[&job.id, &job.cron_expression, &job.timezone],
            ),
            (
                "UPDATE jobs SET name = $2, webhook_url = $3, secret = $4, timeout_ms = $5::bigint,
                    updated_at = $6::timestamptz WHERE id = $1::uuid",
                &[&job.id, &job.name, &job.webhook_url, &job.secret, &timeout, &now],
            ),
            ("DELETE FROM tags WHERE job_id = $1::uuid", &[&job.id]),
            (INSERT_TAGS, &[&job.id, &tag_rows(job)]),
        ];
        self.run(&self.writers, &statements, self.patience).await.map(drop)
    }

    pub async fn pause_job(&self, id: &str, now: Timestamp) -> sqlx::Result<()> {
        let sql = "UPDATE jobs SET enabled = FALSE, next_fire_at = NULL, updated_at = $2::timestamptz
            WHERE id = $1::uuid AND enabled";
        self.write(sql, &[id, &stamp(now)]).await.map(drop)
    }

    pub async fn resume_job(&self, id: &str, now: Timestamp, next_fire: Timestamp) -> sqlx::Result<()> {
        let sql = "UPDATE jobs SET enabled = TRUE, next_fire_at = $3::timestamptz, updated_at = $2::timestamptz
            WHERE id = $1::uuid AND NOT enabled";
        self.write(sql, &[id, &stamp(now), &stamp(next_fire)]).await.map(drop)
    }

    /// Deleting the schedule cascades to the job and all that it owns, which can be a great many rows.
    pub async fn delete_job(&self, id: &str) -> sqlx::Result<bool> {
        let sql = "DELETE FROM schedules WHERE id = $1::uuid RETURNING 1";
        Ok(!self.write_within(12 * self.patience, sql, &[id]).await?.is_empty())
    }

    pub async fn job(&self, id: &str) -> sqlx::Result<Option<Job>> {
        let rows = self.read(&format!("{SELECT_JOBS} WHERE j.id = $1::uuid"), &[id]).await?;
        Ok(self.with_tags(&rows).await?.pop())
    }

    pub async fn jobs(&self, filter: &JobFilter, page: Page) -> sqlx::Result<Vec<Job>> {
        let enabled = match filter.enabled {
            Some(true) => "j.enabled",
            Some(false) => "NOT j.enabled",
            None => "TRUE",
        };
        // `replace` finds a substring in both engines, and gives `%` and `_` no meaning.
        let sql = format!(
            "{SELECT_JOBS} WHERE {enabled} AND ($1 = '' OR replace(lower(j.name), lower($1), '') <> lower(j.name))
                AND ($2 = '' OR j.id IN (SELECT job_id FROM tags WHERE key || ':' || value = $2))
            ORDER BY j.created_at DESC, j.id DESC LIMIT $3::bigint OFFSET $4::bigint"
        );
        let [name, tag] = [&filter.name, &filter.tag].map(|text| text.as_deref().unwrap_or_default());
        let [limit, offset] = page.limit_and_offset();
        self.with_tags(&self.read(&sql, &[name, tag, &limit, &offset]).await?).await
    }

    async fn with_tags(&self, rows: &[AnyRow]) -> sqlx::Result<Vec<Job>> {
        let ids: Vec<String> = rows.iter().map(|row| row.try_get("id")).collect::<Result<_, _>>()?;
        let sql = "SELECT t.job_id::text, t.key, t.value
            FROM jsonb_array_elements($1::jsonb) b JOIN tags t ON t.job_id = (b.value->>0)::uuid";
        let mut tags: HashMap<String, BTreeMap<_, _>> = HashMap::new();
        for row in self.read(sql, &[&batch(ids.iter().map(|id| json!([id])))]).await? {
            tags.entry(row.try_get("job_id")?).or_default().insert(row.try_get("key")?, row.try_get("value")?);
        }
        let job = |(row, id): (&AnyRow, String)| {
            Ok(Job {
                tags: tags.remove(&id).unwrap_or_default(),
                id,
                namespace: row.try_get("namespace")?,
                name: row.try_get("name")?,
                enabled: row.try_get::<i64, _>("enabled")? != 0,
                cron_expression: row.try_get("cron_expression")?,
                timezone: row.try_get("timezone")?,
                webhook_url: row.try_get("webhook_url")?,
                secret: row.try_get("secret")?,
                timeout_ms: row.try_get("timeout_ms")?,
                created_at: time(row, "created_at")?,
                updated_at: time(row, "updated_at")?,
            })
        };
        rows.iter().zip(ids).map(job).collect()
    }

    pub async fn due_jobs(&self, now: Timestamp) -> sqlx::Result<Vec<DueJob>> {
        let sql = "SELECT j.id::text, s.cron_expression, s.timezone, j.next_fire_at::text, j.fires
            FROM jobs j JOIN schedules s ON s.id = j.schedule_id
            WHERE j.enabled AND j.next_fire_at <= $1::timestamptz ORDER BY j.next_fire_at LIMIT 1000";
        let job = |row: &AnyRow| {
            Ok(DueJob {
                id: row.try_get("id")?,
                cron_expression: row.try_get("cron_expression")?,
                timezone: row.try_get("timezone")?,
                next_fire_at: time(row, "next_fire_at")?,
                fires: row.try_get("fires")?,
            })
        };
        self.read(sql, &[&stamp(now)]).await?.iter().map(job).collect()
    }

    /// Leaves alone a cursor that something else has moved since it was read.
    pub async fn advance(&self, cursors: &[Cursor]) -> sqlx::Result<()> {
        let sql = "UPDATE jobs SET next_fire_at = (b.value->>2)::timestamptz, fires = fires + (b.value->>3)::bigint
            FROM jsonb_array_elements($1::jsonb) b
            WHERE jobs.id = (b.value->>0)::uuid AND next_fire_at = (b.value->>1)::timestamptz";
        let row = |cursor: &Cursor| json!([cursor.job_id, stamp(cursor.from), cursor.to.map(stamp), cursor.fires]);
        self.write(sql, &[&batch(cursors.iter().map(row))]).await.map(drop)
    }
}
