//! A job, and the rules for creating and changing one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{cron::Schedule, webhook::check_url};

/// Serializes as the API shows it.
#[derive(Default, Serialize)]
pub struct Job {
    pub id: String,
    pub namespace: String,
    pub name: String,
    pub enabled: bool,
    pub cron_expression: String,
    pub timezone: String,
    pub webhook_url: String,
    #[serde(skip)]
    pub secret: String,
    #[serde(skip)]
    pub timeout_ms: i64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// The body of a request that creates or changes a job.
#[derive(Deserialize)]
pub struct Fields {
    name: Option<String>,
    cron_expression: Option<String>,
    timezone: Option<String>,
    webhook_url: Option<String>,
    webhook_secret: Option<String>,
    webhook_timeout_seconds: Option<i64>,
    tags: Option<BTreeMap<String, String>>,
}

pub struct Invalid {
    pub code: &'static str,
    pub message: String,
}

impl Job {
    pub fn blank(id: String, now: Timestamp) -> Self {
        Self { id, namespace: "default".into(), enabled: true, timeout_ms: 30_000, created_at: now, ..Self::default() }
    }

    /// The changed job, and its first fire after `now`.
    pub fn with(self, fields: Fields, now: Timestamp) -> Result<(Self, Timestamp), Invalid> {
        let job = Self {
            name: fields.name.unwrap_or(self.name),
            cron_expression: fields.cron_expression.unwrap_or(self.cron_expression),
            timezone: fields.timezone.unwrap_or(self.timezone),
            webhook_url: fields.webhook_url.unwrap_or(self.webhook_url),
            secret: fields.webhook_secret.unwrap_or(self.secret),
            timeout_ms: fields.webhook_timeout_seconds.map_or(self.timeout_ms, |seconds| seconds.saturating_mul(1000)),
            tags: fields.tags.unwrap_or(self.tags),
            updated_at: now,
            ..self
        };
        let next_fire = job.next_fire(now)?;
        let invalid = |code, message: &str| Invalid { code, message: message.into() };
        check_url(&job.webhook_url).map_err(|message| invalid("invalid_webhook_url", message))?;
        if !(1000..=3_600_000).contains(&job.timeout_ms) {
            return Err(invalid("invalid_timeout", "webhook_timeout_seconds must be from 1 to 3600"));
        }
        let tags = job.tags.iter().flat_map(|(key, value)| [key, value]);
        if tags.chain([&job.name, &job.secret, &job.webhook_url]).any(|text| text.contains('\0')) {
            return Err(invalid("invalid_text", "a job's text cannot hold a NUL character"));
        }
        Ok((job, next_fire))
    }

    pub fn next_fire(&self, after: Timestamp) -> Result<Timestamp, Invalid> {
        Schedule::parse(&self.cron_expression, &self.timezone)
            .and_then(|schedule| schedule.next_after(after).ok_or_else(|| "the cron expression never fires".into()))
            .map_err(|message| Invalid { code: "invalid_cron", message })
    }
}
