//! The collector's `/docker-metrics?service=NAME`, from both ends: ten series under cAdvisor's names, for one container.

use std::{rc::Rc, time::Duration};

use futures_util::future::{OptionFuture, join, join_all};
use loadline_core::{
    resources::Role,
    tracker::{Reading, Readings},
};
use url::Url;

use super::{
    Scraper,
    cadvisor::Project,
    container::{self, SERVICE_LABEL, containers, is_whole},
    observer_name,
    page::Page,
    scraper::ScrapeError,
};
use crate::{
    Service,
    polled::{About, Poller},
};

const PERIOD: Duration = Duration::from_secs(1);
const CPU_PERIOD_MICROS: f64 = 100_000.0;

/// The page for one service. A limit of 0 means none, and whatever else is unknown is left out.
pub fn collector_page(service: &str, reading: &Reading) -> String {
    let service = service.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let count = |count: Option<u64>| count.map(|count| count as f64);
    [
        (container::CPU, reading.cpu_seconds),
        (container::QUOTA, Some((reading.cpu_quota_cores.unwrap_or(0.0) * CPU_PERIOD_MICROS).round())),
        (container::PERIOD, Some(CPU_PERIOD_MICROS)),
        (container::PERIODS, count(reading.cpu_periods)),
        (container::THROTTLED, count(reading.throttled_periods)),
        (container::WORKING_SET, count(reading.working_set_bytes)),
        (container::MEMORY_LIMIT, count(reading.memory_limit_bytes.or(Some(0)))),
        (container::OOM_EVENTS, count(reading.oom_events)),
        (container::RESTARTS, count(reading.restarts)),
        (container::STARTED, reading.started_at_seconds),
    ]
    .into_iter()
    .filter_map(|(metric, value)| Some(format!("{metric}{{{SERVICE_LABEL}=\"{service}\"}} {}\n", value?)))
    .collect()
}

fn reading(page: &Page, service: &str) -> Result<Reading, String> {
    let mut found = containers(page, |series| Some(series.label(SERVICE_LABEL)));
    let reading = found.remove(service).and_then(|mut readings| readings.pop()).filter(is_whole);
    reading.ok_or_else(|| format!("its page has no CPU and memory for `{service}`"))
}

/// A poller for each service, but for those that are not targets and that the collector says are not running.
pub(crate) async fn open(
    scraper: &Rc<Scraper>,
    url: &Url,
    services: Vec<Service>,
    cadvisor: Option<&Project>,
) -> Vec<Poller> {
    let open = async |Service { name: service, role }: Service| {
        let mut url = url.clone();
        url.query_pairs_mut().append_pair("service", &service);
        if role != Role::Target && matches!(scraper.page(&url, PERIOD).await, Err(ScrapeError::Status(400 | 503))) {
            return None;
        }
        let name = observer_name(&format!("collector of {service}"), &url);
        let about = About {
            name,
            kind: "collector",
            components: vec![service.clone()],
            period: PERIOD,
            refresh: PERIOD,
            machines: Vec::new(),
        };
        let (scraper, cadvisor) = (Rc::clone(scraper), cadvisor.cloned());
        Some(Poller::new(about, async move || {
            let traffic = OptionFuture::from(cadvisor.as_ref().map(|project| project.services(&scraper)));
            let (page, traffic) = join(scraper.page(&url, PERIOD), traffic).await;
            let mut reading = reading(&*page?, &service)?;
            // No rule reads these counters, so a cAdvisor that cannot give them is no failure.
            if let Some([seen]) = traffic.and_then(|services| services.ok()?.remove(&service)).as_deref() {
                (reading.network_rx_bytes, reading.network_tx_bytes) = (seen.network_rx_bytes, seen.network_tx_bytes);
                (reading.block_read_bytes, reading.block_write_bytes) = (seen.block_read_bytes, seen.block_write_bytes);
            }
            Ok(Readings::of(&service, role, reading))
        }))
    };
    join_all(services.into_iter().map(open)).await.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unlimited() -> Reading {
        Reading {
            at_seconds: 1000.0,
            cpu_seconds: Some(12.25),
            cpu_periods: Some(40),
            throttled_periods: Some(4),
            working_set_bytes: Some(600),
            started_at_seconds: Some(1_700_000_000.5),
            restarts: Some(1),
            oom_events: Some(0),
            ..Reading::default()
        }
    }

    fn limited() -> Reading {
        Reading { cpu_quota_cores: Some(1.1), memory_limit_bytes: Some(1 << 34), ..unlimited() }
    }

    #[test]
    fn the_page_has_the_ten_series_of_the_format() {
        let expected = "container_cpu_usage_seconds_total{L} 12.25\n\
                        container_spec_cpu_quota{L} 110000\n\
                        container_spec_cpu_period{L} 100000\n\
                        container_cpu_cfs_periods_total{L} 40\n\
                        container_cpu_cfs_throttled_periods_total{L} 4\n\
                        container_memory_working_set_bytes{L} 600\n\
                        container_spec_memory_limit_bytes{L} 17179869184\n\
                        container_oom_events_total{L} 0\n\
                        container_restart_count{L} 1\n\
                        container_start_time_seconds{L} 1700000000.5\n";
        let label = "container_label_com_docker_compose_service=\"api\"";
        assert_eq!(collector_page("api", &limited()), expected.replace('L', label));
    }

    #[test]
    fn a_page_reads_back_as_written_whatever_the_service_is_called() {
        let service = "a\"} 1\nb\\";
        for written in [limited(), unlimited()] {
            let page = Page::of(&collector_page(service, &written));
            assert_eq!(reading(&page, service), Ok(written));
            assert!(reading(&page, "other").is_err());
        }
    }
}
