//! What the sender shows of its insides: Prometheus metrics, and with --diagnostic its database.

use std::time::Duration;

use futures_util::future::join_all;
use loadline_history::{Gauge, Scrape, Stored};
use loadline_net::authority;
use loadline_observe::{Database, series_values};
use tokio::time::{sleep, timeout};
use url::Url;

use crate::{ApiReply, Job, case::ActiveCase, session::Session, status::fill};

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_SERIES: usize = 200;
const GAUGE_PERIOD: Duration = Duration::from_secs(2);

impl Session<'_> {
    /// Scrapes every instance. Metrics are optional, so a failure is recorded and fails nothing.
    pub async fn scrape(&self, after: Option<&str>) {
        let job = &Job::default();
        if self.options.metrics_urls.is_empty() {
            let scrapes = self.remote.sender.instances.iter().filter_map(|api| api.metrics.as_ref());
            join_all(scrapes.map(|scrape| {
                let url = scrape.operation.steps.last().and_then(|step| step.action.known_url());
                self.keep(after, url, self.remote.call(scrape, job, &[]))
            }))
            .await;
        } else {
            let addresses = self.options.metrics_urls.iter();
            join_all(addresses.map(|address| self.keep(after, Some(&address.url), self.remote.get(address)))).await;
        }
    }

    async fn keep(&self, after: Option<&str>, url: Option<&Url>, request: impl Future<Output = ApiReply>) {
        let reply = timeout(SCRAPE_TIMEOUT, request).await.map_err(|_| "no answer came in 3 s".to_owned());
        let page = reply.and_then(|reply| self.remote.explain(&reply).map_or(Ok(reply.body), Err));
        let names: Vec<_> = self.remote.sender.metric_names.iter().map(String::as_str).collect();
        let series = page.iter().flat_map(|page| series_values(String::from_utf8_lossy(page).into_owned(), &names));
        let values = series.take(MOST_SERIES).map(|(name, value)| (self.remote.secrets.redact(&name), value)).collect();
        self.observations.borrow_mut().metrics.push(Scrape {
            after: after.map(str::to_owned),
            instance: url.map(authority).unwrap_or_default().to_owned(),
            at: self.clock.now(),
            values,
            error: page.err(),
        });
    }

    pub async fn read_gauges(&self) {
        let (Some(database), Some(queries)) = (&self.database, &self.remote.sender.queries) else { return };
        for (name, query) in &queries.gauges {
            let (at, read) = (self.clock.now(), database.number(query).await);
            let error = read.as_ref().err().map(|error| self.remote.secrets.redact(&error.to_string()));
            let gauge =
                Gauge { scenario: self.scenario_name(), name: name.clone(), at, value: read.ok().flatten(), error };
            self.observations.borrow_mut().database.push(gauge);
        }
    }

    /// Never returns.
    pub async fn watch_gauges(&self) {
        loop {
            sleep(GAUGE_PERIOD).await;
            self.read_gauges().await;
        }
    }

    pub async fn read_database(&self, open: &ActiveCase) -> Result<(), String> {
        let (Some(database), Some(queries)) = (&self.database, &self.remote.sender.queries) else { return Ok(()) };
        let members = open.members.borrow().clone();
        for batch in members.chunks(Database::BATCH) {
            let known: Vec<_> = batch.iter().filter_map(|position| Some((*position, self.id_at(*position)?))).collect();
            let ids: Vec<_> = known.iter().map(|(_, id)| &**id).collect();
            let found = database.executions(queries, &ids, self.clock.now()).await;
            let mut found = found.map_err(|error| self.remote.secrets.redact(&error.to_string()))?;
            if found.is_empty() && !ids.is_empty() && self.remote.sender.status.is_some() {
                return Err("the database holds none of the executions; check that it is the sender's".to_owned());
            }
            let has_statuses = found.values().any(|(stored, _)| stored.status.is_some());
            let absent = Stored { read_at: self.clock.now(), status: Some("no such row".into()), ..Stored::default() };
            let executions = &mut self.history.borrow_mut().executions;
            for (position, id) in &known {
                if let Some((stored, times)) = found.remove(id) {
                    fill(&mut executions[*position].times, times);
                    executions[*position].stored = Some(stored.into());
                } else if has_statuses {
                    executions[*position].stored = Some(absent.clone().into());
                }
            }
        }
        Ok(())
    }
}
