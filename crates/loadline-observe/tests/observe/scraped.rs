use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use loadline_core::resources::{IncidentKind, Role};
use loadline_observe::{Combine, MetricKind, Observers, Reading, Service, Source, collector_page, machine};
use url::Url;

use crate::{
    exporter::{Exporter, Reply},
    waiting::until,
};

fn service(name: &str, role: Role) -> Service {
    Service { name: name.to_owned(), role }
}

fn gauge(name: &str, url: Url) -> Source {
    let selector = name.parse().expect("a metric's name");
    Source::Metric { name: name.to_owned(), url, selector, kind: MetricKind::Gauge, combine: Combine::Sum }
}

fn cadvisor(exporter: &Exporter, services: Vec<Service>, collector: Option<Url>) -> Source {
    Source::Cadvisor { url: exporter.url("/metrics"), project: "shop".to_owned(), services, collector }
}

fn labels(service: &str) -> String {
    format!(
        r#"{{container_label_com_docker_compose_project="shop",container_label_com_docker_compose_service="{service}"}}"#
    )
}

/// `api` as it was at `second`, having used half a core all along.
fn cadvisor_page(second: u32) -> String {
    let (api, used, at) = (labels("api"), f64::from(second) / 2.0, second * 1000);
    format!(
        "container_cpu_usage_seconds_total{{id=\"/\"}} 1 {at}\n\
         container_cpu_usage_seconds_total{api} {used} {at}\n\
         container_memory_working_set_bytes{api} 100 {at}\n"
    )
}

fn collected(service: &str, oom_events: u64) -> Reply {
    let reading = Reading {
        cpu_seconds: Some(1.0),
        working_set_bytes: Some(200),
        oom_events: Some(oom_events),
        ..Reading::default()
    };
    Reply::Page(collector_page(service, &reading))
}

async fn start_error(source: Source) -> String {
    Observers::start(vec![source]).await.expect_err("it must not start").to_string()
}

#[tokio::test]
async fn cadvisor_is_read_by_its_own_clock_until_the_container_goes() {
    let exporter = Exporter::start(|_| Reply::Page(cadvisor_page(100))).await;
    let services = vec![service("api", Role::Target), service("generator", Role::Generator)];
    let mut observers = Observers::start(vec![cadvisor(&exporter, services, None)]).await.unwrap();
    assert_eq!(Vec::from_iter(observers.describe()), [("api".to_owned(), "cadvisor".to_owned())]);
    exporter.switch_to(|_| Reply::Page(cadvisor_page(108)));
    let usage = until(&mut observers, |observation| observation.components.get("api").cloned()).await;
    assert_eq!((usage.span_seconds, usage.cpu_used_cores), (Some(8.0), Some(0.5)));
    assert_eq!(observers.slowest_period(), Duration::from_secs(8));
    exporter.switch_to(|_| Reply::Page(cadvisor_page(108).replace("api", "other")));
    assert_eq!(until(&mut observers, |seen| seen.incidents.first().map(|it| it.kind)).await, IncidentKind::Restart);
}

#[tokio::test]
async fn the_collector_stands_in_for_what_cadvisor_cannot_see() {
    let answer = |oom_events| {
        move |path: &str| match path {
            "/metrics" => Reply::Page(
                cadvisor_page(1) + &format!("container_network_receive_bytes_total{} 77\n", labels("worker")),
            ),
            "/docker-metrics?service=worker" => collected("worker", oom_events),
            _ => Reply::Status(503),
        }
    };
    let exporter = Exporter::start(answer(0)).await;
    let services =
        vec![service("api", Role::Target), service("worker", Role::Target), service("absent", Role::Support)];
    let error = start_error(cadvisor(&exporter, services.clone(), None)).await;
    assert!(error.contains("`worker`") && error.contains("add a collector"), "{error}");

    let source = cadvisor(&exporter, services, Some(exporter.url("/docker-metrics")));
    let mut observers = Observers::start(vec![source]).await.unwrap();
    assert_eq!(Vec::from_iter(observers.describe().into_values()), ["cadvisor", "collector"]);
    let worker = until(&mut observers, |observation| observation.components.get("worker").cloned()).await;
    assert_eq!((worker.working_set_bytes, worker.network_rx_bytes), (Some(200), Some(77)));
    exporter.switch_to(answer(1));
    let incident = until(&mut observers, |observation| observation.incidents.first().cloned()).await;
    assert_eq!((incident.kind, incident.subject.as_str()), (IncidentKind::OomKill, "worker"));
}

#[tokio::test]
async fn metrics_on_one_page_share_one_scrape() {
    let scrapes = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&scrapes);
    let exporter = Exporter::start(move |_| {
        let scrape = counter.fetch_add(1, Ordering::Relaxed);
        Reply::Page(format!("a {scrape}\nb {scrape}\nc {scrape}\n"))
    })
    .await;
    let started = Instant::now();
    let mut observers =
        Observers::start(["a", "b", "c"].map(|name| gauge(name, exporter.url("/"))).into()).await.unwrap();
    until(&mut observers, |observation| observation.metrics.get("c").copied().filter(|scrape| *scrape >= 2.0)).await;
    assert!(u64::from(scrapes.load(Ordering::Relaxed)) <= started.elapsed().as_secs() + 1);
}

#[tokio::test]
async fn a_stalled_observer_holds_up_nothing_and_then_fails() {
    let (stalling, steady) =
        (Exporter::start(|_| Reply::Page("a 1".into())).await, Exporter::start(|_| Reply::Page("b 1".into())).await);
    let sources = vec![gauge("a", stalling.url("/secret-path?token=1")), gauge("b", steady.url("/"))];
    let mut observers = Observers::start(sources).await.unwrap();
    stalling.switch_to(|_| Reply::Stall);
    let mut steady_samples = 0;
    let incident = until(&mut observers, |observation| {
        steady_samples += u32::from(observation.metrics.contains_key("b"));
        observation.incidents.first().cloned()
    })
    .await;
    assert!(incident.kind == IncidentKind::ObserverFailed && steady_samples > 4, "{incident:?} {steady_samples}");
    let health = observers.health().unwrap();
    assert!(health.starts_with("metric a at 127.0.0.1:") && !health.contains("secret"), "{health}");
    stalling.switch_to(|_| Reply::Page("a 2".into()));
    until(&mut observers, |observation| observation.metrics.get("a").copied()).await;
    assert_eq!(observers.health(), None);
}

#[tokio::test]
async fn an_observer_that_fails_at_the_start_says_why() {
    let exporter = Exporter::start(|path| match path {
        "/endless" => Reply::Endless,
        "/page" => Reply::Page("<html></html>".into()),
        _ => Reply::Status(404),
    })
    .await;
    let node = |path| Source::NodeExporter { component: "host".to_owned(), url: exporter.url(path) };
    let collector = Source::Collector { url: exporter.url("/typo"), services: vec![service("db", Role::Support)] };
    for (source, cause) in [
        (node("/typo"), "404"),
        (node("/endless"), "32 MiB"),
        (node("/page"), "node_memory_MemTotal_bytes"),
        (gauge("typo", exporter.url("/page")), "`typo`"),
        (cadvisor(&exporter, Vec::new(), None), "404"),
        (collector, "404"),
    ] {
        let error = start_error(source).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn credentials_in_a_url_are_sent_and_never_shown() {
    let exporter = Exporter::start(|asked| {
        if asked == "/ Basic YW5uOnMzY3JldA==" { Reply::Page("a 1".into()) } else { Reply::Status(401) }
    })
    .await;
    let source = |password| {
        let mut url = exporter.url("/");
        url.set_username("ann").and(url.set_password(Some(password))).unwrap();
        gauge("a", url)
    };
    Observers::start(vec![source("s3cret")]).await.unwrap();
    let error = start_error(source("mistyped")).await;
    assert!(error.contains("401") && !error.contains("mistyped"), "{error}");
}

#[tokio::test]
async fn two_sources_cannot_share_a_name() {
    let exporter = Exporter::start(|_| collected("api", 0)).await;
    let collector = Source::Collector { url: exporter.url("/"), services: vec![service("api", Role::Target)] };
    for source in [collector, gauge("container_spec_cpu_period", exporter.url("/"))] {
        let error = Observers::start(vec![source.clone(), source]).await.unwrap_err().to_string();
        assert!(error.contains("its own name"), "{error}");
    }
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[tokio::test]
#[ignore = "needs prometheus-node-exporter"]
async fn a_real_node_exporter_describes_this_machine() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("prometheus-node-exporter");
    command.arg(format!("--web.listen-address={address}")).arg("--collector.disable-defaults");
    let _server =
        Server(command.args(["--collector.cpu", "--collector.meminfo"]).stderr(Stdio::null()).spawn().unwrap());
    let deadline = Instant::now() + Duration::from_secs(30);
    while tokio::net::TcpStream::connect(address).await.is_err() {
        assert!(Instant::now() < deadline, "the exporter did not start");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let url: Url = format!("http://{address}/metrics").parse().unwrap();
    let selector = "node_cpu_seconds_total".parse().unwrap();
    let all_modes = Source::Metric {
        name: "cores".into(),
        url: url.clone(),
        selector,
        kind: MetricKind::Rate,
        combine: Combine::Sum,
    };
    let mut observers =
        Observers::start(vec![Source::NodeExporter { component: "vm".into(), url }, all_modes]).await.unwrap();
    let cpus = f64::from(machine().cpus);
    let vm =
        until(&mut observers, |seen| seen.components.get("vm").filter(|vm| vm.span_seconds.is_some()).cloned()).await;
    assert_eq!((vm.memory_limit_bytes, vm.cpu_available_cores), (Some(machine().memory_bytes), Some(cpus)));
    assert!(vm.memory_utilization().unwrap() < 1.0 && vm.cpu_utilization.is_some());
    // Every core spends each second in some mode.
    until(&mut observers, |seen| seen.metrics.get("cores").copied().filter(|cores| (cores / cpus - 1.0).abs() < 0.2))
        .await;
}
