//! Remote and slow sources. They are polled on a thread of their own, and none waits for another.
//!
//! To add one, give [`Source`] a variant and [`open`] an arm that makes its [`Poller`]s.

use std::{
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use loadline_core::tracker::Readings;
use loadline_net::{Connections, local_runtime};
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, timeout},
};
use url::Url;

use crate::{
    ObserveError, Source, docker,
    observers::ReadAttempt,
    prometheus::{Scraper, cadvisor, collector, kubelet, metric, node},
};

const POLL_TIMEOUT: Duration = Duration::from_secs(5);

/// Polling pauses while this many attempts wait to be collected.
const BACKLOG: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct About {
    /// Names the observer in incidents, so it holds no path or secret.
    pub name: String,
    pub kind: &'static str,
    pub components: Vec<String>,
    pub period: Duration,
    /// The time between fresh values to expect until it has been measured.
    pub refresh: Duration,
    /// The boot ids of the machines that a target runs on, where the source knows them.
    pub machines: Vec<String>,
}

pub(crate) struct Poller {
    about: About,
    run: Box<dyn FnOnce(mpsc::Sender<ReadAttempt>) -> LocalBoxFuture<'static, ()>>,
}

impl Poller {
    /// `poll` is called at once and then every period. Its error is the cause in words, free of paths and secrets.
    pub fn new(about: About, mut poll: impl AsyncFnMut() -> Result<Readings, String> + 'static) -> Self {
        let (observer, period) = (about.name.clone(), about.period);
        let run = move |attempts: mpsc::Sender<ReadAttempt>| async move {
            let mut ticks = interval(period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            while let Ok(slot) = attempts.reserve().await {
                ticks.tick().await;
                let result = timeout(POLL_TIMEOUT, poll()).await;
                let result = result.unwrap_or_else(|_| Err(format!("no answer in {} s", POLL_TIMEOUT.as_secs())));
                slot.send(ReadAttempt { observer: observer.clone(), at: Instant::now(), result });
            }
        };
        Self { about, run: Box::new(|attempts| Box::pin(run(attempts))) }
    }
}

fn urls(source: &Source) -> Vec<&Url> {
    match source {
        Source::Cadvisor { url, collector, .. } => [url].into_iter().chain(collector).collect(),
        Source::Collector { url, .. } | Source::NodeExporter { url, .. } | Source::Metric { url, .. } => vec![url],
        Source::Process { .. }
        | Source::Host
        | Source::Cgroup { .. }
        | Source::Docker { .. }
        | Source::Kubernetes { .. } => Vec::new(),
    }
}

async fn open(source: Source, scraper: &Rc<Scraper>) -> Result<Vec<Poller>, ObserveError> {
    match source {
        Source::Cadvisor { url, project, services, collector } => {
            cadvisor::open(scraper, url, project, services, collector).await
        }
        Source::Collector { url, services } => Ok(collector::open(scraper, &url, services, None).await),
        Source::Docker { component, role, containers } => Ok(vec![docker::open(component, role, containers).await?]),
        Source::Kubernetes { component, role, pods, cluster } => {
            Ok(vec![kubelet::open(component, role, pods, cluster).await?])
        }
        Source::NodeExporter { component, url } => Ok(vec![node::open(scraper, component, url)]),
        Source::Metric { name, url, selector, kind, combine } => {
            Ok(vec![metric::open(scraper, url, metric::Query { name, selector, kind, combine })])
        }
        Source::Process { .. } | Source::Host | Source::Cgroup { .. } => Ok(Vec::new()),
    }
}

/// The handle on the thread, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Polled {
    pub observers: Vec<About>,
    pub attempts: mpsc::Receiver<ReadAttempt>,
}

impl Polled {
    pub async fn spawn(sources: Vec<Source>, connections: &Connections) -> Result<Self, ObserveError> {
        let (sender, attempts) = mpsc::channel(BACKLOG);
        if sources.is_empty() {
            return Ok(Self { observers: Vec::new(), attempts });
        }
        let connections = connections.clone();
        let (opened, opening) = oneshot::channel();
        thread::Builder::new().name("observe-polled".to_owned()).spawn(move || match local_runtime() {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    () = sender.closed() => {}
                    () = poll_all(sources, connections, opened, &sender) => {}
                }
            }),
            Err(error) => drop(opened.send(Err(error.into()))),
        })?;
        Ok(Self { observers: opening.await.map_err(std::io::Error::other)??, attempts })
    }
}

async fn poll_all(
    sources: Vec<Source>,
    connections: Connections,
    opened: oneshot::Sender<Result<Vec<About>, ObserveError>>,
    attempts: &mpsc::Sender<ReadAttempt>,
) {
    let scraper = Rc::new(Scraper::new(connections));
    let open_all = async {
        for url in sources.iter().flat_map(urls) {
            scraper.vet(url).await?;
        }
        try_join_all(sources.into_iter().map(|source| open(source, &scraper))).await
    };
    match open_all.await {
        Ok(pollers) => {
            let (about, runs): (_, Vec<_>) =
                pollers.into_iter().flatten().map(|poller| (poller.about, poller.run)).unzip();
            if opened.send(Ok(about)).is_ok() {
                join_all(runs.into_iter().map(|run| run(attempts.clone()))).await;
            }
        }
        Err(error) => drop(opened.send(Err(error))),
    }
}
