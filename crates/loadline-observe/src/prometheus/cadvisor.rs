//! The containers of a Compose project, as cAdvisor sees them.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use loadline_core::{
    resources::Role,
    tracker::{ComponentReading, Reading, Readings},
};
use url::Url;

use super::{
    Scraper, collector,
    container::{CPU, SERVICE_LABEL, containers, is_whole},
    observer_name,
    page::{Page, total},
};
use crate::{
    ObserveError, Service,
    polled::{About, Poller},
};

const PERIOD: Duration = Duration::from_secs(2);

/// A common housekeeping interval is 5 s, which cAdvisor stretches at random by up to two.
const REFRESH: Duration = Duration::from_secs(10);

const PROJECT_LABEL: &str = "container_label_com_docker_compose_project";

#[derive(Debug, Clone)]
pub(crate) struct Project {
    url: Url,
    name: String,
}

impl Project {
    /// The replicas of each service.
    pub async fn services(&self, scraper: &Scraper) -> Result<BTreeMap<String, Vec<Reading>>, String> {
        Ok(services(&*scraper.page(&self.url, PERIOD).await?, &self.name))
    }
}

fn services(page: &Page, project: &str) -> BTreeMap<String, Vec<Reading>> {
    containers(page, |series| (series.label(PROJECT_LABEL) == project).then(|| series.label(SERVICE_LABEL)))
}

/// Each service keeps the source that it starts with, since the two sources' readings do not continue each other.
pub(crate) async fn open(
    scraper: &Rc<Scraper>,
    url: Url,
    project: String,
    wanted: Vec<Service>,
    collector: Option<Url>,
) -> Result<Vec<Poller>, ObserveError> {
    let name = observer_name("cAdvisor", &url);
    let failed = |cause| ObserveError::Failed { observer: name.clone(), cause };
    let project = Project { url, name: project };
    let known = project.services(scraper).await.map_err(failed)?;
    let is_seen = |service: &Service| known.get(&service.name).is_some_and(|replicas| replicas.iter().all(is_whole));
    let (seen, unseen): (Vec<_>, Vec<_>) = wanted.into_iter().partition(is_seen);
    let mut pollers = match (collector, unseen.iter().find(|service| service.role == Role::Target)) {
        (Some(collector), _) => collector::open(scraper, &collector, unseen, Some(&project)).await,
        (None, None) => Vec::new(),
        (None, Some(Service { name: service, .. })) => {
            return Err(failed(format!(
                "it has no CPU and memory for the service `{service}` of the Compose project `{}`; check both names, \
                 and if this cAdvisor cannot identify containers, add a collector",
                project.name
            )));
        }
    };
    if !seen.is_empty() {
        let components = seen.iter().map(|service| service.name.clone()).collect();
        let about =
            About { name, kind: "cadvisor", components, period: PERIOD, refresh: REFRESH, machines: Vec::new() };
        let scraper = Rc::clone(scraper);
        let poll = async move || readings(&*scraper.page(&project.url, PERIOD).await?, &project.name, &seen);
        pollers.push(Poller::new(about, poll));
    }
    Ok(pollers)
}

fn readings(page: &Page, project: &str, wanted: &[Service]) -> Result<Readings, String> {
    let mut found = services(page, project);
    let component = |Service { name, role }: &Service| {
        let instances = found.remove(name).unwrap_or_default();
        if !instances.iter().all(is_whole) || (instances.is_empty() && !is_complete(page)) {
            return Err(format!("it no longer has CPU and memory for `{name}`"));
        }
        Ok(ComponentReading { component: name.clone(), role: *role, instances })
    };
    Ok(Readings { components: wanted.iter().map(component).collect::<Result<_, _>>()?, metrics: Vec::new() })
}

/// Whether a container that is missing from the page is really gone. A sound page has at least the root group.
fn is_complete(page: &Page) -> bool {
    const SCRAPE_ERROR: &str = "container_scrape_error";
    let series = page.series(&[CPU, SCRAPE_ERROR]);
    total(&series, CPU).is_some() && total(&series, SCRAPE_ERROR).is_none_or(|errors| errors == 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(project: &str, id: &str) -> String {
        let labels = format!(
            r#"{PROJECT_LABEL}="{project}",{SERVICE_LABEL}="api",container_label_note="a, b",container_label_restartcount="2",id="{id}""#
        );
        format!(
            "# TYPE container_cpu_usage_seconds_total counter\n\
             container_cpu_usage_seconds_total{{{labels},cpu=\"cpu00\"}} 1.5 1700000000500\n\
             container_cpu_usage_seconds_total{{{labels},cpu=\"cpu01\"}} 2 1700000000500\n\
             container_spec_cpu_quota{{{labels}}} 25000\n\
             container_spec_cpu_period{{{labels}}} 50000\n\
             container_cpu_cfs_periods_total{{{labels}}} 40 1700000000500\n\
             container_cpu_cfs_throttled_periods_total{{{labels}}} 4 1700000000500\n\
             container_memory_working_set_bytes{{{labels}}} 1.048576e+06 1700000000500\n\
             container_memory_failcnt{{{labels}}} 9 1700000000500\n\
             container_spec_memory_limit_bytes{{{labels}}} 0\n\
             container_start_time_seconds{{{labels}}} 1.6e+09\n\
             container_network_receive_bytes_total{{{labels},interface=\"eth0\"}} 5 1700000000500\n\
             container_network_receive_bytes_total{{{labels},interface=\"eth1\"}} 6 1700000000500\n\
             container_fs_writes_bytes_total{{{labels},device=\"/dev/sda\"}} 7 1700000000500\n"
        )
    }

    fn api(text: &str) -> Result<Vec<Reading>, String> {
        let wanted = [Service { name: "api".into(), role: Role::Target }];
        Ok(readings(&Page::of(text), "shop", &wanted)?.components.remove(0).instances)
    }

    #[test]
    fn reads_each_replica_of_the_project_at_its_own_timestamp() {
        let replica = |id: &str| Reading {
            instance: id.into(),
            at_seconds: 1_700_000_000.5,
            cpu_seconds: Some(3.5),
            cpu_quota_cores: Some(0.5),
            cpu_periods: Some(40),
            throttled_periods: Some(4),
            working_set_bytes: Some(1 << 20),
            network_rx_bytes: Some(11),
            block_write_bytes: Some(7),
            started_at_seconds: Some(1.6e9),
            restarts: Some(2),
            ..Reading::default()
        };
        let page = container("shop", "/docker/a") + &container("shop", "/docker/b") + &container("dev", "/docker/c");
        assert_eq!(api(&page), Ok(vec![replica("/docker/a"), replica("/docker/b")]));
    }

    #[test]
    fn a_missing_container_is_gone_only_if_the_page_is_sound() {
        let root = "container_cpu_usage_seconds_total{id=\"/\"} 1\n";
        assert_eq!(api(&format!("{root}container_scrape_error 0\n")), Ok(vec![]));
        assert!(api(&format!("{root}container_scrape_error 1\n")).is_err());
        assert!(api("<html>Starting</html>").is_err());
    }
}
