use std::{process::Command, sync::Mutex, thread::sleep, time::Duration};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    command::*,
    stub::{HANG_UP, Stub, THEN_CLOSE, response},
};

#[test]
fn the_server_counts_exactly_what_was_asked_for() {
    let _alone = alone();
    for (load, count) in [
        ("--rate 30 --duration 1s", 30),
        ("--rate 1.25 --duration 2s --threads 7", 3),
        ("--rate 350 --duration 1s --threads 3 --arrivals poisson", 350),
    ] {
        let server = Stub::always(200, "ok");
        let report = loadline(&format!("run {} {load}", server.url)).exits(0).report();
        assert_eq!(counts(&report), [count, count, 0, 0], "{load}");
        assert_eq!(server.requests().len() as u64, count, "{load}");
    }
}

#[test]
fn a_run_writes_its_files_with_nothing_private_in_them() {
    let server = Stub::always(200, "reply-hush");
    let words =
        format!("run {}/path-hush?q=hush -H x-key:hush -u me:hush -d body-hush --duration 500ms --json", server.url);
    let ended = Running::spawn(Command::new(BINARY).args(words.split(' ')).env("http_proxy", "http://127.0.0.1:1"))
        .wait()
        .exits(0);
    let report = ended.report();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&ended.stdout).unwrap(), report);
    assert_eq!((&report["schema_version"], &report["profile"]), (&json!("loadline-report/v1"), &json!("smoke")));
    assert!(ended.runs()[0].to_string_lossy().ends_with("-default-smoke-co-located"));
    for file in ["report.json", "samples.csv", "summary.md", "report.html"] {
        assert!(!ended.file(file).contains("hush"), "{file}");
    }
    assert!(
        server.requests()[0].starts_with("POST /path-hush?q=hush HTTP/1.1\r\n") && ended.stderr.contains("no proxy")
    );
}

#[test]
fn a_freeze_is_charged_to_every_request_that_waited() {
    let _alone = alone();
    let freeze = Mutex::new(());
    let server = Stub::start(move |number, _| {
        let _frozen = freeze.lock();
        sleep(Duration::from_secs((number == 50).into()));
        response(200, "", "")
    });
    let ended =
        loadline(&format!("run {} --rate 100 --duration 3s --connections 2 --slo p95=400ms", server.url)).exits(4);
    let report = ended.report();
    assert_eq!((counts(&report), &report["limiting_signal"]), ([300, 300, 0, 0], &json!("slo")));
    assert!(number(&report["latency"]["p95_ms"]) > 800.0);
}

#[test]
fn timeouts_are_failures_and_percentiles_say_at_least() {
    let server = Stub::start(|number, _| if number % 10 == 0 { String::new() } else { response(200, "", "") });
    let report =
        loadline(&format!("run {} --rate 40 --duration 1s --timeout 1s", server.url)).exits(4).says("p95 ≥ ").report();
    assert_eq!((counts(&report), &report["errors"]), ([40, 36, 4, 0], &json!({"timeout": 4, "total": 4})));
    assert_eq!(report["latency"]["at_least"], json!(["p95", "p99", "max"]));
}

#[test]
fn a_silent_server_is_named_and_every_request_ends() {
    let server = Stub::start(|_, _| String::new());
    let ended = loadline(&format!("run {} --rate 10 --duration 1s --timeout 3500ms", server.url)).exits(4);
    let report = ended.says("has not answered").report();
    assert_eq!(counts(&report), [10, 0, 10, 0]);
    assert!(number(&report["latency"]["p50_ms"]) >= 3500.0);
}

#[test]
fn fast_failures_leave_latency_missing_and_an_objective_unmet() {
    let server = Stub::always(503, "");
    let ended = loadline(&format!("run {} --rate 20 --duration 1s --slo p95=1s,errors=100%", server.url)).exits(4);
    let report = ended.says("no data").says("http_503").report();
    assert_eq!((&report["latency"]["p50_ms"], &report["safe_capacity"]), (&json!(null), &json!(0.0)));
}

#[test]
fn a_paused_generator_invalidates_the_run() {
    let server = Stub::always(200, "");
    let running = Running::start(&format!("run {} --rate 100 --duration 3s", server.url));
    wait_until("load is flowing", || server.requests().len() > 10);
    running.signal(Signal::STOP);
    // The pause is the fault under test.
    sleep(Duration::from_secs(1));
    running.signal(Signal::CONT);
    let report = running.wait().exits(5).says("the generator missed").report();
    let [scheduled, succeeded, _, missed] = counts(&report);
    assert!(scheduled == 300 && missed >= 80 && succeeded == server.requests().len() as u64);
    assert_eq!((&report["limiting_signal"], &report["safe_capacity"]), (&json!("generator"), &json!(0.0)));
}

#[test]
fn an_impossible_rate_ends_on_time_and_blames_the_generator() {
    let _alone = alone();
    let server = Served::start("queue --service-time 0");
    let report = loadline(&format!("run {} --rate 50000000 --duration 500ms --timeout 1s --connections 4", server.url))
        .exits(5)
        .report();
    assert_eq!((counts(&report)[0], &report["limiting_signal"]), (25_000_000, &json!("generator")));
}

fn under_ulimit(limit: &str, words: &str) -> Ended {
    Running::spawn(Command::new("sh").args(["-c", &format!("ulimit {limit} && exec \"$0\" {words}"), BINARY])).wait()
}

#[test]
fn the_soft_descriptor_limit_is_raised_and_the_hard_one_is_named() {
    let _alone = alone();
    let server = Served::start("queue --slots 1000 --service-time 1s");
    let words = format!("run {} --rate 150 --duration 3s --threads 1", server.url);
    assert_eq!(counts(&under_ulimit("-Sn 64", &words).exits(0).report()), [450, 450, 0, 0]);
    let report = under_ulimit("-n 64", &words).exits(5).says("file descriptors").says("is 64").report();
    assert_eq!((counts(&report)[2], &report["limiting_signal"]), (0, &json!("generator")));
}

#[test]
#[ignore = "needs root, unshare and ip"]
fn running_out_of_ports_is_the_generators_limit() {
    let script = "ip link set lo up && echo 40000 40019 > /proc/sys/net/ipv4/ip_local_port_range && \
        { sleep 4 | \"$0\" serve queue --port 8080 --slots 1000 --service-time 1s --exit-on-stdin-close & } | head -n 1 && \
        exec \"$0\" run http://127.0.0.1:8080 --rate 100 --duration 1s";
    let ended = Running::spawn(Command::new("unshare").args(["--net", "sh", "-c", script, BINARY])).wait();
    let report = ended.exits(5).says("local ports").report();
    assert_eq!((counts(&report)[2], &report["limiting_signal"]), (0, &json!("generator")));
}

#[test]
fn a_closed_loop_is_judged_on_errors_and_sizes_nothing() {
    let _alone = alone();
    let server = Stub::always(200, "");
    let report = loadline(&format!("run {} --rate max --duration 500ms --connections 3", server.url)).exits(0).report();
    assert_eq!(counts(&report)[1], server.requests().len() as u64);
    assert_eq!((&report["mode"], &report["safe_capacity"]), (&json!("closed"), &json!(0.0)));
}

#[test]
fn a_soak_leaves_a_failing_stage_early() {
    let server = Stub::start(|number, _| response(if number < 30 { 200 } else { 500 }, "", ""));
    let report = loadline(&format!("run {} --profile soak --rate 40", server.url)).exits(4).report();
    assert_eq!(
        (&report["phases"][0]["planned_seconds"], &report["limiting_signal"]),
        (&json!(1800.0), &json!("errors"))
    );
}

#[test]
fn a_server_that_hangs_up_on_requests_fails_although_they_are_resent() {
    let server = Stub::start(|number, _| if number % 10 == 9 { HANG_UP.to_owned() } else { response(200, "", "") });
    loadline(&format!("run {} --rate 90 --duration 1s --threads 1", server.url))
        .exits(4)
        .says("hung up")
        .says("sent again");
}

#[test]
fn a_connection_cap_that_binds_is_not_blamed_on_the_target() {
    let _alone = alone();
    let server = Served::start("queue --slots 100 --service-time 100ms");
    let run = |flags| loadline(&format!("run {} --duration 2s --slo p95=600ms {flags}", server.url));
    run("--rate 20 --connections 1 --timeout 1s").exits(5).says("--connections");
    run("--rate 24 --connections 3 --threads 2").exits(0).says("1 load thread");
}

#[test]
fn a_run_shorter_than_its_flows_never_held_its_load() {
    let server = Stub::always(200, "");
    let plan = PlanFile::new(&format!(
        "operations: {{visit: {{steps: [{{http: '{0}', think: 1s}}, {{http: '{0}'}}]}}}}",
        server.url
    ));
    loadline(&format!("run {} --rate 2 --duration 1s", plan.path)).exits(5).says("never held");
    let ended = loadline(&format!("run {} --rate 2 --duration 3s", plan.path)).exits(0).says("Rules kept");
    assert!(!ended.file("summary.md").contains("baseline"), "a fixed run has none to judge by");
}

#[test]
fn a_server_that_closes_after_every_reply_causes_no_error() {
    let server = Stub::start(|_, _| response(200, "", "ok") + THEN_CLOSE);
    for load in ["--rate max --connections 1", "--rate max --connections 4", "--rate 200"] {
        let report = loadline(&format!("run {} -d order=1 {load} --duration 500ms", server.url)).report();
        assert!(counts(&report)[1] > 3 && report["errors"] == json!({}), "{load}: {}", report["errors"]);
    }
}

#[test]
fn an_objective_can_be_set_on_a_streams_first_event() {
    let server = Stub::start(|_, _| response(200, "content-type: text/event-stream\r\n", "data: a\n\n"));
    let run =
        |limit| loadline(&format!("run {} --sse --rate 5 --duration 1s --slo first_event.p95={limit}", server.url));
    assert_eq!(run("9s").exits(0).says("first_event.p95 ≤ 9 s").report()["unit"], "streams");
    let report = run("1us").exits(4).says("first_event.p95 was").report();
    assert!(
        report["phases"][0]["breaches"].as_array().unwrap().iter().any(|it| it["objective"]["metric"] == "first_event")
    );
}
