//! A host, as the node exporter sees it.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use loadline_core::{
    resources::Role,
    tracker::{Reading, Readings},
};
use url::Url;

use super::{
    Scraper, observer_name,
    page::{Page, total},
};
use crate::polled::{About, Poller};

const PERIOD: Duration = Duration::from_secs(2);

const MEMORY: &str = "node_memory_MemTotal_bytes";
const AVAILABLE: &str = "node_memory_MemAvailable_bytes";
const CPU: &str = "node_cpu_seconds_total";

pub(crate) fn open(scraper: &Rc<Scraper>, component: String, url: Url) -> Poller {
    let name = observer_name("node exporter", &url);
    let about = About {
        name,
        kind: "node exporter",
        components: vec![component.clone()],
        period: PERIOD,
        refresh: PERIOD,
        machines: Vec::new(),
    };
    let scraper = Rc::clone(scraper);
    Poller::new(about, async move || {
        Ok(Readings::of(&component, Role::Host, reading(&*scraper.page(&url, PERIOD).await?)?))
    })
}

fn reading(page: &Page) -> Result<Reading, String> {
    let mut series = page.series(&[MEMORY, AVAILABLE, CPU]);
    let (memory, available) = (total(&series, MEMORY).zip(total(&series, AVAILABLE)))
        .ok_or_else(|| format!("its page lacks {MEMORY} or {AVAILABLE}; check the URL and its meminfo collector"))?;
    let cores = series.iter().filter(|series| series.metric == CPU).map(|series| series.label("cpu"));
    let cores = cores.collect::<BTreeSet<_>>().len();
    series.retain(|series| !matches!(series.label("mode"), "idle" | "iowait"));
    Ok(Reading {
        at_seconds: page.scraped_at_seconds(),
        cpu_seconds: total(&series, CPU),
        cpu_available_cores: (cores > 0).then_some(cores as f64),
        working_set_bytes: Some((memory - available) as u64),
        memory_limit_bytes: Some(memory as u64),
        ..Reading::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn used_memory_is_what_is_not_available_and_busy_cpu_is_what_is_not_idle() {
        let memory =
            "node_memory_MemTotal_bytes 2.5e+10\nnode_memory_MemFree_bytes 1\nnode_memory_MemAvailable_bytes 2e+10\n";
        let modes = [(0, "idle", 900), (0, "iowait", 70), (0, "user", 3), (1, "steal", 4), (1, "idle", 900)];
        let cpu =
            modes.map(|(cpu, mode, seconds)| format!("{CPU}{{cpu=\"{cpu}\",mode=\"{mode}\"}} {seconds}\n")).concat();
        let host = reading(&Page::of(&format!("{memory}{cpu}"))).unwrap();
        assert_eq!((host.working_set_bytes, host.memory_limit_bytes), (Some(5_000_000_000), Some(25_000_000_000)));
        assert_eq!((host.cpu_seconds, host.cpu_available_cores), (Some(7.0), Some(2.0)));
        assert_eq!(reading(&Page::of(memory)).unwrap().cpu_seconds, None);
        assert!(reading(&Page::of(&cpu)).is_err());
    }
}
