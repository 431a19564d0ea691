//! Stacks under a real Docker engine, on the image that the binary makes of itself.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::command::*;

pub fn docker(words: &str) -> String {
    let output = Command::new("docker").args(words.split_whitespace()).output().expect("docker runs");
    assert!(output.status.success(), "docker {words}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn listed(plan: &PlanFile, kind: &str) -> String {
    docker(&format!("{kind} --quiet --filter label=com.docker.compose.project={}", plan.project))
}

#[track_caller]
pub fn assert_gone(plan: &PlanFile) {
    assert_eq!(["ps --all", "network ls", "volume ls"].map(|kind| listed(plan, kind)).concat(), "");
}

/// `flags` are those of `serve queue`, each with a comma before it.
pub fn queue(stack: &str, flags: &str, service: &str) -> PlanFile {
    PlanFile::new(&format!(
        r#"
stack:
  backend: compose
  {stack}
  services:
    api:
      command: [loadline, serve, queue, --listen, "{{{{ stack.listen }}}}" {flags}]
      env: {{DATA: "{{{{ stack.data }}}}", PRICE: "$5"}}
      ready: {{path: /healthz}}
      {service}
operations:
  get: {{http: "{{{{ targets.api }}}}/"}}
"#
    ))
}

#[test]
#[ignore = "needs Docker"]
fn an_isolated_stack_has_no_route_out_and_leaves_nothing_however_it_ends() {
    let _alone = alone();
    let plan = queue("isolated: true", "", "cpus: 0.5");
    let report = loadline(&format!("run {} --duration 3s", plan.path)).exits(0).report();
    assert_eq!(report["phases"][0]["components"]["api"]["cpu_quota_cores"], 0.5);
    assert_gone(&plan);

    for signal in [Signal::INT, Signal::KILL] {
        let running = Running::start(&format!("run {} --duration 10m", plan.path));
        wait_until("the run has begun", || running.stderr().contains("no proxy"));
        assert_eq!(docker(&format!("network inspect --format {{{{.Internal}}}} {}-network", plan.project)), "true");
        let api = docker(&format!("inspect {}-api-1", plan.project));
        assert!(api.contains("PRICE=$5") && !api.contains("_published") && !listed(&plan, "volume ls").is_empty());
        loadline(&format!("run {}", plan.path)).exits(2).says("another run");
        running.signal(signal);
        if running.wait().code.is_none() {
            loadline(&format!("stack down {}", plan.path)).exits(0).says("2 containers");
        }
        assert_gone(&plan);
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_container_that_is_oom_killed_or_restarted_voids_the_run() {
    let _alone = alone();
    // One call passes the limit. A process that creeps up to it can thrash there for good, and never be killed.
    let leaking = queue("", ", --leak=100000000, --slots=1", "memory: 64m");
    let report =
        loadline(&format!("run {} --rate 50 --duration 30s", leaking.path)).exits(5).says("OOM-killed").report();
    assert_eq!((&report["safe_capacity"], &report["limiting_signal"]), (&json!(0.0), &json!("restart")));
    assert_gone(&leaking);

    let plan = queue("", "", "");
    let running = Running::start(&format!("run {} --profile soak --rate 5 --slo errors=100%,p95=9s", plan.path));
    wait_until("the run has begun", || running.stderr().contains("no proxy"));
    docker(&format!("restart {}", listed(&plan, "ps")));
    assert_eq!(running.wait().exits(5).says("restarted").report()["safe_capacity"], 0.0);
}

#[test]
#[ignore = "needs Docker"]
fn a_published_port_is_traced_to_its_container_and_the_collector_reports_it() {
    let _alone = alone();
    let plan = queue("", "", "memory: 128m");
    let url =
        loadline(&format!("stack up {}", plan.path)).exits(0).stdout.split_whitespace().last().unwrap().to_owned();
    let report = loadline(&format!("run {url} --duration 3s")).exits(0).report();
    assert_eq!(report["phases"][0]["components"]["target"]["memory_limit_bytes"], 128 << 20);

    let collector = Served::start(&format!("collector --project {}", plan.project));
    let remote = PlanFile::new(&format!(
        "observe: {{collector: '{}/docker-metrics', components: {{api: {{}}}}}}\noperations: {{get: {{http: '{url}'}}}}",
        collector.url
    ));
    let report = loadline(&format!("run {} --duration 4s", remote.path)).exits(0).report();
    assert_eq!(report["settings"]["observers"]["api"], "collector");
    assert_eq!(report["phases"][0]["components"]["api"]["memory_limit_bytes"], 128 << 20);
    loadline(&format!("probe {}/docker-metrics?service=other --expect-status 400", collector.url)).exits(0);
}

#[test]
#[ignore = "needs Docker"]
fn a_project_that_is_not_ours_is_never_touched() {
    let _alone = alone();
    let plan = queue("", "", "");
    loadline(&format!("stack up {}", plan.path)).exits(0);
    let image = docker(&format!("inspect --format {{{{.Image}}}} {}", listed(&plan, "ps")));
    loadline(&format!("stack down {}", plan.path)).exits(0);
    let foreign = docker(&format!("create --label com.docker.compose.project={} {image}", plan.project));
    let (run, down) = (loadline(&format!("run {}", plan.path)), loadline(&format!("stack down {}", plan.path)));
    // This fails if it is gone.
    docker(&format!("rm {foreign}"));
    run.exits(2).says("not started by Loadline");
    down.exits(0).says("0 containers");
}

#[test]
#[ignore = "needs Docker"]
fn the_suite_runs_from_a_generator_container_and_a_checkouts_file_is_valid() {
    let _alone = alone();
    let directory = tempfile::TempDir::new().unwrap();
    let suite = |words: &str, checkout: &str| {
        let mut command = Command::new(BINARY);
        command.args(words.split(' ')).env("LOADTEST_CHECKOUT", checkout).env("LOADTEST_RESULTS", directory.path());
        command.env("LOADTEST_UID", rustix::process::getuid().as_raw().to_string());
        Running::spawn(command.env("LOADTEST_CADVISOR_IMAGE", "").env("LOADTEST_NODE_EXPORTER_IMAGE", ""))
            .wait()
            .exits(0)
    };
    suite("stack run searchbase loadtest --scenario core-mixed --duration 3s", "").says("stand-ins").says("of 512 MiB");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    assert_eq!(docker("ps --all --quiet --filter label=com.docker.compose.project=searchbase-loadtest"), "");

    let file = directory.path().join("compose.json");
    std::fs::write(&file, suite("stack config searchbase", "checkout").stdout).unwrap();
    let accepts = |program: &str, first: &[&str]| {
        let checked = Command::new(program).args(first).arg("--file").arg(&file).arg("config").output();
        checked.is_ok_and(|checked| String::from_utf8_lossy(&checked.stdout).contains("checkout/search-gateway"))
    };
    assert!(accepts("docker", &["compose"]) || accepts("docker-compose", &[]));
}
