//! The one row that says who leads, and until when.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::Row;

use super::{Store, stamp};

impl Store {
    /// Takes or renews the office, and gives its term. A statement that runs late never shortens it.
    pub async fn campaign(
        &self,
        candidate: &str,
        now: Timestamp,
        until: Timestamp,
        patience: Duration,
    ) -> sqlx::Result<Option<i64>> {
        let sql = "UPDATE leader SET holder = $1, expires_at = $3::timestamptz,
                term = CASE WHEN expires_at < $2::timestamptz THEN term + 1 ELSE term END
            WHERE expires_at < $2::timestamptz OR (holder = $1 AND expires_at <= $3::timestamptz) RETURNING term";
        let rows = self.write_within(patience, sql, &[candidate, &stamp(now), &stamp(until)]).await?;
        rows.first().map(|row| row.try_get("term")).transpose()
    }

    pub async fn resign(&self, candidate: &str, patience: Duration) -> sqlx::Result<()> {
        let sql = "UPDATE leader SET expires_at = $2::timestamptz WHERE holder = $1";
        self.write_within(patience, sql, &[candidate, &stamp(Timestamp::UNIX_EPOCH)]).await.map(drop)
    }

    pub async fn term(&self) -> sqlx::Result<i64> {
        self.read("SELECT term FROM leader", &[]).await?.first().ok_or(sqlx::Error::RowNotFound)?.try_get("term")
    }

    /// An empty write, because a SQLite file whose write lock is held can still be read.
    pub async fn probe(&self) -> sqlx::Result<()> {
        self.write_within(Duration::from_secs(1), "UPDATE leader SET term = term WHERE term < 0", &[]).await.map(drop)
    }
}
