//! Generators and the observer on a real Kubernetes cluster. `.ci/cluster test` runs these, inside the cluster's network.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{command::*, generators::report_unless_late};

const ROLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/kubernetes-rbac.yaml");

fn kubectl(words: &str, input: &str) -> String {
    let mut command = Command::new("kubectl");
    command.args(words.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().expect("kubectl is on PATH");
    child.stdin.take().expect("a pipe").write_all(input.as_bytes()).expect("it reads its input");
    let output = child.wait_with_output().expect("it ends");
    assert!(output.status.success(), "kubectl {words}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// A namespace under the strictest pod security, and a context that has only the documented roles there.
struct Namespace(String);

impl Namespace {
    fn new() -> Self {
        assert!(
            std::env::var("KUBECONFIG").is_ok_and(|path| path.contains("loadline-cluster")),
            "run this through .ci/cluster"
        );
        let name = format!("test-{:08x}", fastrand::u32(..));
        kubectl(&format!("create namespace {name}"), "");
        kubectl(&format!("label namespace {name} pod-security.kubernetes.io/enforce=restricted"), "");
        let roles = std::fs::read_to_string(ROLES)
            .expect("the example")
            .replace("namespace: perf", &format!("namespace: {name}"));
        kubectl("apply --filename -", &roles);
        let token = kubectl(&format!("create token loadline --namespace {name}"), "");
        kubectl(&format!("config set-credentials {name} --token {token}"), "");
        kubectl(&format!("config set-context {name} --cluster kubernetes --user {name} --namespace {name}"), "");
        Self(name)
    }

    fn kubectl(&self, words: &str, input: &str) -> String {
        kubectl(&format!("{words} --namespace {}", self.0), input)
    }

    /// Starts a `serve queue`, and gives its URL.
    fn target(&self, flags: &str, limits: &Value) -> String {
        let words: Vec<_> = "serve queue --listen 0.0.0.0:8080".split(' ').chain(flags.split_whitespace()).collect();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shop", "labels": {"app": "shop"}}, "spec": {
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "api", "image": "loadline:test", "args": words, "resources": {"limits": limits},
                "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        }});
        wait_until("the namespace has its account", || self.kubectl("get serviceaccounts", "").contains("default"));
        self.kubectl("create --filename -", &pod.to_string());
        self.kubectl("wait pod/shop --for condition=Ready --timeout 120s", "");
        format!("http://{}:8080", self.kubectl("get pod shop --output jsonpath={.status.podIP}", ""))
    }

    fn start(&self, words: &str) -> Running {
        let image = if words.contains("--image") { "" } else { "--image loadline:test" };
        let cpus = if words.contains("--generator-cpus") { "" } else { "--generator-cpus 0.1" };
        Running::start(&format!("{words} --on kubernetes --context {} {image} {cpus}", self.0))
    }

    fn wait_until_clear(&self) {
        let ours = "get jobs,pods --selector app.kubernetes.io/name=loadline-generator --output name";
        wait_until("nothing of the run is left", || self.kubectl(ours, "").is_empty());
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("kubectl").args(["delete", "namespace", &self.0, "--wait=false"]).output();
    }
}

fn observed(url: &str) -> PlanFile {
    PlanFile::new(&format!(
        "operations: {{get: {{http: '{url}'}}}}\nobserve: {{components: {{shop: {{pods: app=shop}}}}}}"
    ))
}

#[test]
#[ignore = "needs Kubernetes"]
fn eight_pods_send_the_exact_count_and_are_removed() {
    let namespace = Namespace::new();
    let url = namespace.target("--slots 50", &json!({}));
    let ended = namespace.start(&format!("run {url} --rate 101 --duration 3s --slo p95=5s --generators 8")).wait();
    let report = report_unless_late(&ended);
    assert_eq!((counts(&report)[0], counts(&report)[2], &report["settings"]["co_located"]), (303, 0, &json!(true)));
    assert_eq!(report["generators"].as_array().unwrap().len(), 8);
    namespace.wait_until_clear();
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_killed_controller_leaves_nothing_whether_its_pods_ran_or_not() {
    let namespace = Namespace::new();
    let url = namespace.target("--slots 50", &json!({}));
    let loading = namespace.start(&format!("run {url} --rate 20 --duration 1h --generators 2"));
    let waiting = namespace.start(&format!("run {url} --generator-cpus 999 --generator-wait 30s"));
    wait_until("both have their pods", || {
        namespace.kubectl("get pods --output name", "").matches("loadline-").count() == 3
    });
    wait_until("one has begun", || loading.directory().join("loadline-results").exists());
    [&loading, &waiting].into_iter().for_each(|running| running.signal(Signal::KILL));
    namespace.wait_until_clear();
}

#[test]
#[ignore = "needs Kubernetes"]
fn what_keeps_pods_from_running_is_named_and_cleared() {
    let namespace = Namespace::new();
    let url = namespace.target("", &json!({}));
    let run = |flags: &str| namespace.start(&format!("run {url} {flags}")).wait();
    loadline(&format!("run {url} --on kubernetes --image loadline:test --context nowhere")).exits(2).says("nowhere");
    run("--image 127.0.0.1:1/none:1").exits(1).says("image cannot be pulled");
    run("--image pause:test").exits(1).says("its image has no `loadline`");
    run("--generator-cpus 999 --generator-wait 3s")
        .exits(1)
        .says("could not be scheduled in 3 s")
        .says("Insufficient cpu");
    run("--job-patch missing.yaml").exits(2).says("--job-patch cannot be applied");
    let patch = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&patch, "spec: {template: {spec: {nodeSelector: {pool: none}}}}").unwrap();
    run(&format!("--job-patch {} --generator-wait 3s", patch.path().display())).exits(1).says("selector");
    run("--namespace default").exits(1).says("forbidden");
    namespace.kubectl("create quota small --hard pods=1", "");
    run("").exits(1).says("the cluster refuses").says("quota");
    namespace.wait_until_clear();
}

#[test]
#[ignore = "needs Kubernetes"]
fn pods_are_held_to_their_cpu_limit() {
    let namespace = Namespace::new();
    let url = namespace.target("--work cpu --service-time 10ms", &json!({"cpu": "250m", "memory": "128Mi"}));
    let plan = observed(&url);
    let report =
        namespace.start(&format!("run {} --rate 23 --duration 50s --slo p95=10s", plan.path)).wait().exits(4).report();
    let usage = &report["phases"][0]["components"]["shop"];
    assert_eq!((&usage["cpu_quota_cores"], &usage["memory_limit_bytes"]), (&json!(0.25), &json!(128 << 20)));
    assert!(
        (0.85..1.05).contains(&number(&usage["cpu_utilization"])) && usage["throttled_fraction"].is_number(),
        "{usage}"
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_oom_kill_voids_the_run() {
    let namespace = Namespace::new();
    let plan = observed(&namespace.target("--leak 1000000", &json!({"memory": "64Mi"})));
    let report = namespace
        .start(&format!("run {} --rate 20 --duration 20s", plan.path))
        .wait()
        .exits(5)
        .says("shop was OOM-killed")
        .report();
    assert_eq!((&report["safe_capacity"], &report["limiting_signal"]), (&json!(0.0), &json!("restart")));
}
