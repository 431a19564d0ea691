//! Sources that serve the Prometheus text format.

pub(crate) mod cadvisor;
pub(crate) mod collector;
mod container;
pub(crate) mod metric;
pub(crate) mod node;
mod page;
mod scraper;

use loadline_plan::authority;
pub(crate) use scraper::Scraper;
use url::Url;

/// An exporter's name for messages, which leave out its URL's path and credentials.
fn observer_name(kind: &str, url: &Url) -> String {
    format!("{kind} at {}", authority(url))
}
