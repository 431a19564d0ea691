//! Stacks of local processes.

use std::{fs, net::TcpListener, path::Path, process::Command};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    command::*,
    stub::{Stub, response},
};

/// A queue, started by a shell that also leaves behind a daemon which ignores SIGTERM's group and its parent.
/// Their ids go into `directory`.
fn family(directory: &Path) -> PlanFile {
    let pids = directory.join("pids");
    PlanFile::new(&format!(
        r#"
stack:
  services:
    api:
      command: [sh, -c, '(perl -e "setpgrp; sleep 600" & echo $! $$ > "$1"); exec "$0" serve queue --slots 100 --port $PORT', "{BINARY}", "{}"]
      ready: {{path: /healthz}}
operations:
  get: {{http: "{{{{ targets.api }}}}/"}}
"#,
        pids.display()
    ))
}

fn living(directory: &Path) -> usize {
    let pids = fs::read_to_string(directory.join("pids")).expect("the service started");
    let states =
        Command::new("ps").args(["-o", "stat=", "-p", &pids.trim().replace(' ', ",")]).output().expect("ps runs");
    String::from_utf8_lossy(&states.stdout).lines().filter(|state| !state.trim().starts_with('Z')).count()
}

#[test]
fn every_start_of_a_service_has_the_same_descriptor_limit() {
    let directory = TempDir::new().unwrap();
    let limits = directory.path().join("limits");
    let plan = PlanFile::new(&format!(
        "stack: {{services: {{api: {{command: [sh, -c, 'ulimit -Sn >>$1; exec $0 serve queue --port $PORT', '{BINARY}', '{}']}}}}}}\n\
         operations: {{get: {{http: '{{{{ targets.api }}}}'}}}}\nscenarios: {{one: {{}}, two: {{}}}}",
        limits.display()
    ));
    let line = format!("ulimit -Sn 256; exec {BINARY} run {} --scenario all --rate 1 --duration 100ms", plan.path);
    Running::spawn(Command::new("sh").args(["-c", &line])).wait();
    let limits = fs::read_to_string(limits).unwrap();
    assert!(matches!(limits.lines().collect::<Vec<_>>()[..], [first, second] if first == second), "{limits}");
}

#[test]
fn nothing_is_left_after_success_failure_or_ctrl_c() {
    let directory = TempDir::new().unwrap();
    let plan = family(directory.path());
    let report = loadline(&format!("run {} --duration 1s", plan.path)).exits(0).report();
    assert_eq!((&report["settings"]["stack"], living(directory.path())), (&json!("process"), 0));
    if cfg!(target_os = "linux") {
        assert!(number(&report["phases"][0]["components"]["api"]["peak_working_set_bytes"]) > 0.0);
    }
    loadline(&format!("run {} --duration 1s --slo p50=1ms", plan.path)).exits(4);
    assert_eq!(living(directory.path()), 0);

    let running = Running::start(&format!("run {} --duration 10m", plan.path));
    wait_until("the run has begun", || running.stderr().contains("no proxy"));
    assert_eq!(living(directory.path()), 2);
    running.signal(Signal::INT);
    assert_eq!(running.wait().exits(130).report()["invalid_reasons"], json!(["run interrupted"]));
    assert_eq!(living(directory.path()), 0);
}

#[test]
fn down_clears_what_a_killed_run_left_and_spares_a_living_one() {
    let directory = TempDir::new().unwrap();
    let plan = family(directory.path());
    let running = Running::start(&format!("run {} --duration 10m", plan.path));
    wait_until("the run has begun", || running.stderr().contains("no proxy"));
    loadline(&format!("stack down {}", plan.path)).exits(0).says("still going");
    running.signal(Signal::KILL);
    running.wait();
    assert_eq!(living(directory.path()), 2);
    loadline(&format!("stack down {}", plan.path)).exits(0).says("Removed 2 processes");
    assert_eq!(living(directory.path()), 0);
}

#[test]
fn up_leaves_services_running_that_reach_each_other() {
    let plan = PlanFile::new(
        r#"
stack:
  services:
    fixture: {command: [loadline, serve, fixture, --listen, "{{ stack.listen }}"], role: support}
    gateway:
      command: [loadline, serve, gateway, --listen, "{{ stack.listen }}", --fixture, "{{ services.fixture }}"]
      after: [fixture]
      url: "{{ env.GATEWAY | default('') }}"
      stand_in: true
operations:
  search: {http: {url: "{{ targets.gateway }}/api/v1/search", method: POST, json: {query: q}}}
"#,
    );
    loadline(&format!("run {} --duration 300ms", plan.path)).exits(0).says("stand-ins: gateway");
    let up = loadline(&format!("stack up {}", plan.path)).exits(0);
    let url = up.stdout.split_whitespace().last().unwrap();
    let run = || {
        Running::spawn(Command::new(BINARY).args(["run", &plan.path, "--duration=300ms"]).env("GATEWAY", url)).wait()
    };
    assert_eq!(run().exits(0).report()["settings"]["stack"], json!(null));
    loadline(&format!("stack down {}", plan.path)).exits(0).says("Removed 2 processes");
    run().exits(4).says("connection_refused");
}

#[test]
fn a_service_that_cannot_start_is_named_with_its_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for (service, code, cause) in [
        ("{command: [no-such-program]}".to_owned(), 1, "no-such-program"),
        ("{command: [sh, -c, 'echo out of cheese; exit 3']}".to_owned(), 1, "out of cheese"),
        ("{command: [sleep, '600'], ready: {timeout: 300ms}}".to_owned(), 1, "ready.timeout"),
        (format!("{{command: [sleep, '600'], publish: {port}}}"), 1, "free that port"),
        ("{command: [sleep, '600'], after: [databse]}".to_owned(), 2, "databse"),
        ("{compose: {image: x}}".to_owned(), 2, "--stack compose"),
    ] {
        let plan = PlanFile::new(&format!(
            "stack: {{services: {{api: {service}}}}}\noperations: {{get: {{http: '{{{{ targets.api }}}}'}}}}"
        ));
        loadline(&format!("stack up {} --stack process", plan.path)).exits(code).says(cause);
        assert!(!loadline(&format!("stack down {}", plan.path)).stdout.contains("Removed 1"));
    }
}

#[test]
fn a_process_that_outlives_its_leader_and_drops_its_mark_is_still_ended() {
    let directory = TempDir::new().unwrap();
    let command = format!("[sh, -c, 'env -i /bin/sleep 600 & echo $! > {}/pids']", directory.path().display());
    let plan = PlanFile::new(&format!(
        "stack: {{services: {{api: {{command: {command}}}}}}}\noperations: {{get: {{http: localhost}}}}"
    ));
    loadline(&format!("stack up {}", plan.path)).exits(1).says("ended before it was ready");
    assert_eq!(living(directory.path()), 0);
}

#[test]
fn a_collector_that_falls_silent_voids_the_run() {
    let page = "container_cpu_usage_seconds_total{container_label_com_docker_compose_service=\"api\"} 1\n\
                container_memory_working_set_bytes{container_label_com_docker_compose_service=\"api\"} 1\n";
    let collector = Stub::start(move |number, _| if number < 2 { response(200, "", page) } else { String::new() });
    let target = Stub::always(200, "");
    let observe = format!("observe: {{collector: '{}', components: {{api: {{}}}}}}", collector.url);
    let plan = PlanFile::new(&format!("{observe}\noperations: {{get: {{http: '{}'}}}}", target.url));
    loadline(&format!("run {} --rate 5 --duration 8s", plan.path)).exits(5).says("could not be observed");
}

#[test]
fn without_docker_compose_says_so() {
    let plan = PlanFile::new(
        "stack: {services: {api: {command: [loadline, serve, queue]}}}\noperations: {get: {http: '{{ targets.api }}'}}",
    );
    let words = ["run", &plan.path, "--stack", "compose"];
    Running::spawn(Command::new(BINARY).args(words).env("PATH", "/nonexistent"))
        .wait()
        .exits(1)
        .says("--stack process");
}

#[test]
fn operations_that_the_stack_cannot_serve_are_skipped_with_the_reason() {
    let plan = PlanFile::new(
        r#"
stack: {services: {worker: {command: [loadline, serve, worker, --listen, "{{ stack.listen }}", --renderer, none]}}}
operations:
  health: {http: "{{ targets.worker }}/healthz"}
  render:
    http: "{{ targets.worker }}/nowhere"
    skip: {reason: there is no browser, if: {http: "{{ targets.worker }}/healthz", check: {json: {"$.renderer": false}}}}
scenarios: {both: {}, render: {mix: {render: 1}}}
"#,
    );
    loadline(&format!("run {} --scenario render", plan.path)).exits(5).says("Skipped render: there is no browser");
    let report =
        loadline(&format!("run {} --scenario all --duration 300ms", plan.path)).exits(0).says("no browser").report();
    assert_eq!((&report["settings"]["mix"], &report["safe_capacity"]), (&json!({"health": 1}), &json!(0.0)));
}

#[test]
fn a_metric_of_the_users_own_stops_a_run() {
    let server = Stub::always(200, "queue_depth{queue=\"mail\"} 70\nqueue_depth{queue=\"logs\"} 9000\n");
    let plan = |most| {
        PlanFile::new(&format!(
            "observe: {{metrics: {{mail: {{url: '{0}/metrics', series: 'queue_depth{{queue=\"mail\"}}'}}}}}}\n\
             rules: {{metrics: {{mail: {{max: {most}}}}}}}\noperations: {{get: {{http: '{0}'}}}}",
            server.url
        ))
    };
    let (loose, strict) = (plan(100), plan(50));
    loadline(&format!("run {} --duration 3s", loose.path)).exits(0);
    let report = loadline(&format!("run {} --duration 3s", strict.path)).exits(4).says("mail was 70").report();
    assert_eq!(report["limiting_signal"], "metric");
}
