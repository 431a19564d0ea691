//! Lending executions to workers. Every claim has a token of its own, which fences off a holder that has lost it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use sqlx::{Row, any::AnyRow};

use super::{Status, Store, batch, stamp, time};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lease {
    pub execution_id: String,
    token: String,
}

pub struct Claim {
    pub lease: Lease,
    pub job_id: String,
    pub job_name: String,
    /// Its place among its job's executions. Triggers that race may share one.
    pub ordinal: i64,
    /// Those that have been recorded. One that a crash cut short does not count.
    pub attempts: usize,
    pub scheduled_at: Timestamp,
    pub fired_at: Timestamp,
    pub webhook_url: String,
    pub secret: String,
    pub timeout: Duration,
}

pub struct Attempt {
    pub id: String,
    pub number: usize,
    pub status_code: u16,
    pub error: String,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

/// How a claim ended.
pub struct Outcome {
    pub lease: Lease,
    pub status: Status,
    /// When the execution may be claimed again, if ever.
    pub due_at: Option<Timestamp>,
    pub attempt: Option<Attempt>,
}

const UNCLAIMED: &str = "claim_token = NULL, lease_until = NULL";

impl Store {
    /// Waits as long as the lease, so that a claim which commits after this has given up has already run out.
    pub async fn claim(&self, token: &str, count: usize, lease: Duration) -> sqlx::Result<Vec<Claim>> {
        let sql = "WITH picked AS MATERIALIZED (SELECT id FROM executions WHERE due_at <= $1::timestamptz
                ORDER BY due_at LIMIT $2::bigint FOR UPDATE SKIP LOCKED)
            UPDATE executions SET status = 'in_progress', due_at = NULL, claimed_at = $1::timestamptz,
                claim_token = $3::uuid, lease_until = $4::timestamptz
            WHERE id IN (SELECT id FROM picked)
            RETURNING id::text, job_id::text, job_name, ordinal, attempts, scheduled_at::text, fired_at::text,
                (SELECT webhook_url FROM jobs WHERE jobs.id = job_id) AS webhook_url,
                (SELECT secret FROM jobs WHERE jobs.id = job_id) AS secret,
                (SELECT timeout_ms FROM jobs WHERE jobs.id = job_id) AS timeout_ms";
        let now = Timestamp::now();
        let rows =
            self.write_within(lease, sql, &[&stamp(now), &count.to_string(), token, &stamp(now + lease)]).await?;
        let claim = |row: &AnyRow| {
            Ok(Claim {
                lease: Lease { execution_id: row.try_get("id")?, token: token.into() },
                job_id: row.try_get("job_id")?,
                job_name: row.try_get("job_name")?,
                ordinal: row.try_get("ordinal")?,
                attempts: row.try_get::<i64, _>("attempts")? as usize,
                scheduled_at: time(row, "scheduled_at")?,
                fired_at: time(row, "fired_at")?,
                webhook_url: row.try_get("webhook_url")?,
                secret: row.try_get("secret")?,
                timeout: Duration::from_millis(row.try_get::<i64, _>("timeout_ms")? as u64),
            })
        };
        rows.iter().map(claim).collect()
    }

    pub async fn release(&self, token: &str) -> sqlx::Result<()> {
        let sql = format!(
            "UPDATE executions SET status = 'emitted', due_at = created_at, {UNCLAIMED}
            WHERE lease_until IS NOT NULL AND claim_token = $1::uuid"
        );
        self.write(&sql, &[token]).await.map(drop)
    }

    /// Gives how many of the leases were still ours.
    pub async fn renew(&self, leases: &[Lease], length: Duration, patience: Duration) -> sqlx::Result<usize> {
        let sql = "UPDATE executions SET lease_until = $2::timestamptz FROM jsonb_array_elements($1::jsonb) b
            WHERE executions.id = (b.value->>0)::uuid AND claim_token = (b.value->>1)::uuid RETURNING 1";
        let leases = batch(leases.iter().map(|lease| json!([lease.execution_id, lease.token])));
        Ok(self.write_within(patience, sql, &[&leases, &stamp(Timestamp::now() + length)]).await?.len())
    }

    /// Ends the claims whose lease ran out before `now`, and gives how many there were.
    pub async fn take_back_expired(&self, now: Timestamp, status: Status) -> sqlx::Result<usize> {
        let sql = format!(
            "UPDATE executions SET status = $2, due_at = CASE WHEN $2 = 'emitted' THEN created_at END, {UNCLAIMED}
            WHERE id IN (SELECT id FROM executions WHERE lease_until < $1::timestamptz FOR UPDATE SKIP LOCKED)
            RETURNING 1"
        );
        Ok(self.write(&sql, &[&stamp(now), status.name()]).await?.len())
    }

    /// Safe to repeat. Attempts go first, so that whoever sees a final status also sees them.
    pub async fn record(&self, outcomes: &[Outcome]) -> sqlx::Result<()> {
        let sql =
            "INSERT INTO delivery_attempts (execution_id, id, attempt, status_code, error, started_at, finished_at)
            SELECT e.id, (b.value->>1)::uuid, (b.value->>2)::integer, (b.value->>3)::integer, b.value->>4,
                (b.value->>5)::timestamptz, (b.value->>6)::timestamptz
            FROM jsonb_array_elements($1::jsonb) b CROSS JOIN executions e WHERE e.id = (b.value->>0)::uuid
            ON CONFLICT DO NOTHING";
        let attempts = outcomes.iter().filter_map(|Outcome { lease, attempt, .. }| {
            let Attempt { id, number, status_code, error, started_at, finished_at } = attempt.as_ref()?;
            Some(json!([lease.execution_id, id, number, status_code, error, stamp(*started_at), stamp(*finished_at)]))
        });
        self.write(sql, &[&batch(attempts)]).await?;

        // A success stands even if its lease was lost: the receiver has the callback, so no one should send it again.
        let sql = format!(
            "UPDATE executions SET status = b.value->>2, due_at = (b.value->>3)::timestamptz,
                attempts = coalesce((b.value->>4)::integer, attempts), {UNCLAIMED}
            FROM jsonb_array_elements($1::jsonb) b
            WHERE executions.id = (b.value->>0)::uuid
                AND (claim_token = (b.value->>1)::uuid OR b.value->>2 = 'delivered')"
        );
        let ends = outcomes.iter().map(|Outcome { lease, status, due_at, attempt }| {
            let attempts = attempt.as_ref().map(|attempt| attempt.number);
            json!([lease.execution_id, lease.token, status.name(), due_at.map(stamp), attempts])
        });
        self.write(&sql, &[&batch(ends)]).await.map(drop)
    }
}
