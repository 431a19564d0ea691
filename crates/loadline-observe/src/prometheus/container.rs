//! cAdvisor's container metrics, which the collector's format borrows.

use std::collections::BTreeMap;

use loadline_core::tracker::Reading;

use super::page::{Page, Series, total};

pub(super) const SERVICE_LABEL: &str = "container_label_com_docker_compose_service";

pub(super) const CPU: &str = "container_cpu_usage_seconds_total";
pub(super) const QUOTA: &str = "container_spec_cpu_quota";
pub(super) const PERIOD: &str = "container_spec_cpu_period";
pub(super) const PERIODS: &str = "container_cpu_cfs_periods_total";
pub(super) const THROTTLED: &str = "container_cpu_cfs_throttled_periods_total";
pub(super) const WORKING_SET: &str = "container_memory_working_set_bytes";
pub(super) const MEMORY_LIMIT: &str = "container_spec_memory_limit_bytes";
pub(super) const OOM_EVENTS: &str = "container_oom_events_total";
pub(super) const RESTARTS: &str = "container_restart_count";
pub(super) const STARTED: &str = "container_start_time_seconds";
const RECEIVED: &str = "container_network_receive_bytes_total";
const TRANSMITTED: &str = "container_network_transmit_bytes_total";
const READ: &str = "container_fs_reads_bytes_total";
const WRITTEN: &str = "container_fs_writes_bytes_total";

const METRICS: [&str; 14] = [
    CPU,
    QUOTA,
    PERIOD,
    PERIODS,
    THROTTLED,
    WORKING_SET,
    MEMORY_LIMIT,
    OOM_EVENTS,
    RESTARTS,
    STARTED,
    RECEIVED,
    TRANSMITTED,
    READ,
    WRITTEN,
];

/// A reading of each container on the page, under the name that `component_of` gives its series.
pub(crate) fn containers(
    page: &Page,
    component_of: impl Fn(&Series) -> Option<&str>,
) -> BTreeMap<String, Vec<Reading>> {
    let mut by_container: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for series in page.series(&METRICS) {
        if let Some(component) = component_of(&series) {
            by_container.entry((component.to_owned(), series.label("id").to_owned())).or_default().push(series);
        }
    }
    let mut components: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((component, id), series) in by_container {
        components.entry(component).or_default().push(reading(id, &series, page));
    }
    components
}

/// Whether a reading has the figures that the rules need.
pub(crate) fn is_whole(reading: &Reading) -> bool {
    reading.cpu_seconds.is_some() && reading.working_set_bytes.is_some()
}

fn reading(instance: String, series: &[Series], page: &Page) -> Reading {
    let value = |metric| total(series, metric);
    let count = |metric| value(metric).map(|value| value as u64);
    let limit = |metric| value(metric).filter(|limit| *limit > 0.0);
    let cpu = series.iter().find(|series| series.metric == CPU);
    // cAdvisor has no restart metric, only a label that appears with the first restart.
    let labelled_restarts = cpu.map(|series| series.label("container_label_restartcount").parse().unwrap_or(0));
    Reading {
        instance,
        at_seconds: cpu.map_or(page.scraped_at_seconds(), |series| series.at_seconds),
        cpu_seconds: value(CPU),
        cpu_quota_cores: limit(QUOTA).zip(limit(PERIOD)).map(|(quota, period)| quota / period),
        cpu_periods: count(PERIODS),
        throttled_periods: count(THROTTLED),
        working_set_bytes: count(WORKING_SET),
        memory_limit_bytes: limit(MEMORY_LIMIT).map(|bytes| bytes as u64),
        network_rx_bytes: count(RECEIVED),
        network_tx_bytes: count(TRANSMITTED),
        block_read_bytes: count(READ),
        block_write_bytes: count(WRITTEN),
        started_at_seconds: value(STARTED),
        restarts: count(RESTARTS).or(labelled_restarts),
        oom_events: count(OOM_EVENTS),
        ..Reading::default()
    }
}
