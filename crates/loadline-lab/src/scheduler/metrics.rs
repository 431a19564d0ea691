//! One instance's metrics, under CronLite's names.

use std::fmt;

use jiff::SignedDuration;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::{store::Status, webhook::Answer};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled = Family<Vec<(&'static str, String)>, Counter>;

pub struct Metrics {
    pub acquisitions: Counter,
    pub ticks: Counter,
    pub tick_errors: Counter,
    pub tick_duration: Histogram,
    pub jobs_triggered: Counter,
    pub requeued: Counter,
    is_leader: Gauge,
    in_flight: Gauge,
    attempts: Labelled,
    outcomes: Labelled,
    retries: Labelled,
    webhook_duration: Histogram,
    latency: Histogram,
    registry: Registry,
}

/// Counts a callback as in flight until it is dropped.
pub struct InFlight<'a>(&'a Gauge);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn add_timer(registry: &mut Registry, name: &str, help: &str) -> Histogram {
    let histogram = Histogram::new(exponential_buckets(0.001, 4.0, 11));
    registry.register(name, help, histogram.clone());
    histogram
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("cronlite");
        let all = &mut registry;
        Self {
            is_leader: add(all, "leader_is_leader", "1 while this instance leads"),
            acquisitions: add(all, "leader_acquisitions", "Times that it became the leader"),
            ticks: add(all, "scheduler_ticks", "Looks for cron fires"),
            tick_errors: add(all, "scheduler_tick_errors", "Looks that failed"),
            tick_duration: add_timer(all, "scheduler_tick_duration_seconds", "The length of a look"),
            jobs_triggered: add(all, "scheduler_jobs_triggered", "Cron fires stored"),
            requeued: add(all, "reconciler_requeued", "Executions whose lease ran out"),
            in_flight: add(all, "dispatcher_events_in_flight", "Callbacks awaiting an answer"),
            attempts: add(all, "dispatcher_delivery_attempts", "Attempts that ended"),
            outcomes: add(all, "dispatcher_delivery_outcomes", "Executions that ended"),
            retries: add(all, "dispatcher_retry_attempts", "Retries scheduled"),
            webhook_duration: add_timer(all, "dispatcher_webhook_duration_seconds", "The length of an attempt"),
            latency: add_timer(all, "execution_latency_seconds", "From an execution's creation to its end"),
            registry,
        }
    }

    pub fn in_flight(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }

    pub fn attempted(&self, number: usize, answer: &Answer, took: SignedDuration) {
        let class = match answer {
            Answer::Status(code @ (200..300 | 400..600)) => format!("{}xx", code / 100),
            Answer::Timeout => "timeout".into(),
            Answer::Broken(_) => "connection_error".into(),
            Answer::Status(_) | Answer::Forbidden => "other_error".into(),
        };
        self.attempts.get_or_create(&vec![("attempt", number.to_string()), ("status_class", class)]).inc();
        self.webhook_duration.observe(took.as_secs_f64());
    }

    pub fn retrying(&self) {
        self.retries.get_or_create(&vec![("retryable", "true".into())]).inc();
    }

    pub fn finished(&self, status: Status, latency: SignedDuration) {
        let outcome = if status == Status::Delivered { "success" } else { "failed" };
        self.outcomes.get_or_create(&vec![("outcome", outcome.into())]).inc();
        self.latency.observe(latency.as_secs_f64());
    }

    pub fn render(&self, is_leader: bool) -> Result<String, fmt::Error> {
        self.is_leader.set(is_leader.into());
        let mut text = String::new();
        encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
