//! Sources that serve the Prometheus text format.

pub(crate) mod cadvisor;
pub(crate) mod collector;
mod container;
pub(crate) mod kubelet;
pub(crate) mod metric;
pub(crate) mod node;
mod page;
mod scraper;

use loadline_net::authority;
pub(crate) use scraper::Scraper;
use url::Url;

/// The finite values of the named metrics on a page, each under its series as the page writes it.
pub fn series_values(text: String, metrics: &[&str]) -> std::collections::BTreeMap<String, f64> {
    let series = page::Page { text, scraped_at: jiff::Timestamp::UNIX_EPOCH }.series(metrics).into_iter();
    let named = series.filter(|series| series.value.is_finite()).map(|series| match series.labels.is_empty() {
        true => (series.metric, series.value),
        false => (format!("{}{{{}}}", series.metric, series.labels), series.value),
    });
    named.collect()
}

/// An exporter's name for messages, which leave out its URL's path and credentials.
fn observer_name(kind: &str, url: &Url) -> String {
    format!("{kind} at {}", authority(url))
}
