//! Any Prometheus metric, as the input to a user's own stop rule.

use std::{collections::BTreeMap, rc::Rc, str::FromStr, time::Duration};

use loadline_core::tracker::{Combine, MetricKind, MetricReading, Point, Readings};
use prometheus_parse::Scrape;
use url::Url;

use super::{
    Scraper, observer_name,
    page::{Page, Series},
};
use crate::polled::{About, Poller};

const PERIOD: Duration = Duration::from_secs(1);

/// A metric's name and the labels that a series must have, typed as `queue_depth{queue="mail"}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector {
    pub metric: String,
    pub labels: BTreeMap<String, String>,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A selector is a sample line without its value. The timestamp keeps `name 5` from passing for one.
        let line = Scrape::parse([Ok(format!("{text} 0 0"))].into_iter());
        let sample = line.ok().and_then(|mut line| line.samples.pop()).ok_or_else(|| {
            format!("`{text}` is not a metric with exact labels, such as queue_depth{{queue=\"mail\"}}")
        })?;
        Ok(Self {
            labels: sample.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            metric: sample.metric,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Query {
    pub name: String,
    pub selector: Selector,
    pub kind: MetricKind,
    pub combine: Combine,
}

pub(crate) fn open(scraper: &Rc<Scraper>, url: Url, query: Query) -> Poller {
    let name = observer_name(&format!("metric {}", query.name), &url);
    let about =
        About { name, kind: "metric", components: Vec::new(), period: PERIOD, refresh: PERIOD, machines: Vec::new() };
    let scraper = Rc::clone(scraper);
    Poller::new(about, async move || {
        Ok(Readings { components: Vec::new(), metrics: vec![query.read(&*scraper.page(&url, PERIOD).await?)?] })
    })
}

impl Query {
    /// A selector that matches nothing is an error, or a mistyped rule would always pass.
    fn read(&self, page: &Page) -> Result<MetricReading, String> {
        let Selector { metric, labels } = &self.selector;
        let family = page.series(&[metric]);
        let point =
            |series: &Series| (series.labels.to_string(), Point { at_seconds: series.at_seconds, value: series.value });
        let matches = |series: &&Series| labels.iter().all(|(key, value)| series.label(key) == value);
        let mut series: BTreeMap<_, _> = family.iter().filter(matches).map(point).collect();
        if family.is_empty() {
            return Err(format!("its page has no value for `{metric}`; check the metric's name and the URL"));
        }
        if series.is_empty() {
            // A counter's series for, say, one status code appears only when that first happens.
            let keys_exist = labels.keys().all(|key| family.iter().any(|series| series.labels.contains_key(key)));
            if self.kind != MetricKind::Rate || !keys_exist {
                return Err(format!("no series of `{metric}` has the selector's labels; check their names and values"));
            }
            series.insert(String::new(), Point { at_seconds: page.scraped_at_seconds(), value: 0.0 });
        }
        Ok(MetricReading { name: self.name.clone(), kind: self.kind, combine: self.combine, series })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(selector: &str, kind: MetricKind) -> Result<Vec<f64>, String> {
        let page = "# TYPE jobs summary\njobs{queue=\"mail\",quantile=\"0.5\"} 1\njobs{queue=\"mail\",quantile=\"0.9\"} 2\n\
                    jobs{queue=\"pdf\"} 4\njobs_count 8\n";
        let query = Query { name: "rule".into(), selector: selector.parse()?, kind, combine: Combine::Sum };
        Ok(query.read(&Page::of(page))?.series.values().map(|point| point.value).collect())
    }

    #[test]
    fn a_selector_picks_series_by_exact_name_and_labels() {
        assert_eq!(values("jobs", MetricKind::Gauge), Ok(vec![1.0, 2.0, 4.0]));
        assert_eq!(values(" jobs { queue = \"mail\", quantile=\"0.9\" } ", MetricKind::Gauge), Ok(vec![2.0]));
        assert_eq!(values("jobs{quantile=\"\"}", MetricKind::Gauge), Ok(vec![4.0]));
    }

    #[test]
    fn matching_nothing_is_an_error_except_for_a_counter_yet_to_count() {
        assert_eq!(values("jobs{queue=\"sms\"}", MetricKind::Rate), Ok(vec![0.0]));
        assert!(values("jobs{queue=\"sms\"}", MetricKind::Gauge).unwrap_err().contains("labels"));
        assert!(values("jobs{qeue=\"mail\"}", MetricKind::Rate).unwrap_err().contains("labels"));
        assert!(values("job", MetricKind::Rate).unwrap_err().contains("no value for `job`"));
    }

    #[test]
    fn other_query_syntax_is_refused() {
        for text in ["", "jobs 5", "jobs{a!=\"b\"}", "jobs{a=~\"b\"}", "jobs{a=b}", "rate(jobs[1m])", "# jobs"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
