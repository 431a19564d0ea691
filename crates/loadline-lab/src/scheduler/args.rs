//! The scheduler's flags. Their variables are CronLite's, so that one stack can run either.

use std::time::Duration;

use clap::{
    ArgAction,
    builder::{BoolishValueParser, NonEmptyStringValueParser},
    value_parser,
};
use loadline_core::units::{parse_duration, parse_positive_duration};

use super::defect::Defect;
use crate::Listen;

#[derive(Debug, Clone, clap::Args)]
pub struct SchedulerArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// A SQLite file (PATH or sqlite://PATH) or a postgres:// URL; several instances may share it
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    #[arg(default_value = "loadline-scheduler.db", value_parser = NonEmptyStringValueParser::new())]
    pub(super) database_url: String,
    /// The bearer token that the API asks for; without one it is open, and listens only on loopback
    #[arg(long, value_name = "KEY", env = "API_KEY", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(super) api_key: Option<String>,
    /// API requests a second that this instance takes before it answers 429 [default: no limit]
    #[arg(long, value_name = "N", env = "RATE_LIMIT", value_parser = value_parser!(u32).range(1..))]
    pub(super) rate_limit: Option<u32>,
    /// Callbacks that this instance has in flight at once
    #[arg(long, value_name = "N", env = "DISPATCHER_WORKERS", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    pub(super) workers: u16,
    /// The wait before each retry
    #[arg(long, value_name = "D,D,D", env = "RETRY_BACKOFF", default_value = "30s,2m,10m", value_delimiter = ',')]
    #[arg(value_parser = parse_duration)]
    pub(super) backoff: Vec<Duration>,
    /// How often idle workers look for work that came through another instance
    #[arg(long, value_name = "D", env = "DB_POLL_INTERVAL", default_value = "100ms")]
    #[arg(value_parser = parse_positive_duration)]
    pub(super) poll_interval: Duration,
    /// How often the leader looks for cron fires
    #[arg(long, value_name = "D", env = "TICK_INTERVAL", default_value = "1s", value_parser = parse_positive_duration)]
    pub(super) tick_interval: Duration,
    /// How long a claim on an execution lasts unless it is renewed
    #[arg(long, visible_alias = "requeue-threshold", value_name = "D", env = "RECONCILE_REQUEUE_THRESHOLD")]
    #[arg(default_value = "30s", value_parser = parse_lease)]
    pub(super) lease: Duration,
    /// Whether the leader requeues executions whose lease has run out
    #[arg(long, value_name = "BOOL", env = "RECONCILE_ENABLED", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub(super) reconcile: bool,
    /// How often it does so
    #[arg(long, value_name = "D", env = "RECONCILE_INTERVAL", default_value = "1s")]
    #[arg(value_parser = parse_positive_duration)]
    pub(super) reconcile_interval: Duration,
    /// How often a follower tries to become the leader
    #[arg(long, value_name = "D", env = "LEADER_RETRY_INTERVAL", default_value = "1s")]
    #[arg(value_parser = parse_positive_duration)]
    pub(super) leader_retry_interval: Duration,
    /// How often the leader renews its office, which lasts four times as long
    #[arg(long, value_name = "D", env = "LEADER_HEARTBEAT_INTERVAL", default_value = "500ms")]
    #[arg(value_parser = parse_positive_duration)]
    pub(super) leader_heartbeat_interval: Duration,
    /// How long a request waits for the database before it gets 500
    #[arg(long, value_name = "D", env = "DB_OP_TIMEOUT", default_value = "5s", value_parser = parse_positive_duration)]
    pub(super) db_timeout: Duration,
    /// How long callbacks in flight may take after SIGTERM, before they are cut and handed back
    #[arg(long, value_name = "D", default_value = "8s", value_parser = parse_duration)]
    pub(super) drain_timeout: Duration,
    /// Plant a fault, for an audit to find; repeatable
    #[arg(long = "defect", value_name = "NAME", env = "SCHEDULER_DEFECTS", value_delimiter = ',')]
    pub(super) defects: Vec<Defect>,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(lease) if lease >= Duration::from_millis(100) => Ok(lease),
        Ok(_) => Err("a lease under 100ms could run out before its callback is sent; give a longer one".into()),
        Err(error) => Err(error.to_string()),
    }
}
