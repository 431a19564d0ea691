//! The Searchbase suite on its stand-ins, as local processes.

use std::{fs, path::Path, process::Command};

use loadline_core::record::Latency;
use loadline_report::{Saved, report_json};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::*;

const NO_BROWSER: (&str, &str) = ("RENDERER", "none");

/// Runs `loadline` with no LOADTEST_ variables but these.
fn with(variables: &[(&str, &str)], words: &str) -> Ended {
    let mut command = Command::new(BINARY);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("LOADTEST_")) {
        command.env_remove(name);
    }
    command.envs(variables.iter().map(|(name, value)| (format!("LOADTEST_{name}"), value)));
    let _alone = alone();
    Running::spawn(command.args(words.split_whitespace())).wait()
}

/// Each report of the run, checked for what holds of them all.
fn reports(ended: &Ended) -> Vec<Value> {
    let read = |run: &Path| {
        let text = fs::read_to_string(run.join("report.json")).expect("a report");
        let saved = Saved::read(run).expect("it reads back");
        let record = saved.run().expect("a run");
        // A histogram has more than one encoding, so those are compared by their percentiles.
        let plain = |json: &str| json.lines().filter(|line| !line.contains("\"HISTF")).collect::<Vec<_>>().join("\n");
        assert_eq!(plain(&report_json(record)), plain(&text));
        assert!(record.measured_stages().all(|stage| Latency::of(&stage.total()) == stage.latency));
        for name in ["report.json", "samples.csv", "summary.md"] {
            let text = fs::read_to_string(run.join(name)).expect("the run wrote this file");
            for private in ["://", "load-test-query", "/site/", "fixture text"] {
                assert!(!text.contains(private), "{name} holds {private}");
            }
        }
        let report: Value = serde_json::from_str(&text).expect("it is JSON");
        assert_eq!([&report["schema_version"], &report["suite"]], ["searchbase-load-report/v1", "searchbase-core"]);
        report
    };
    ended.runs().iter().map(|run| read(run)).collect()
}

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().expect("a list").iter().map(|item| &item[key]).collect()
}

#[test]
fn the_sizing_scenarios_pass_and_those_that_need_a_browser_are_skipped() {
    let ended = with(&[NO_BROWSER, ("GIT_REVISION", "abc123")], "run searchbase --scenario all --stage-duration 1s");
    let ended = ended.exits(0).says("Skipped worker-javascript: the stand-in worker has no browser");
    let reports = reports(&ended);
    assert_eq!(reports.len(), 9);
    assert!(reports.iter().all(|report| counts(report)[1] > 0 && report["git_revision"] == "abc123"));
    assert_eq!([&reports[0]["mode"], &reports[0]["payload"]], ["open", "small"]);
    assert_eq!((&reports[5]["mode"], counts(&reports[5])[1]), (&json!("idle"), 100));
    let mixed = &reports[8];
    assert_eq!(each(&mixed["operations"], "weight"), [40, 30, 25]);
    assert_eq!((number(&mixed["safe_capacity"]), &mixed["stand_ins"][0]), (0.0, &json!("crawl-worker")));
    assert!(ended.runs()[0].to_string_lossy().ends_with("-gateway-rest-search-smoke-co-located"));
    assert_eq!(
        ended.file("samples.csv").lines().next().expect("a header"),
        "at,stage,target_rate,achieved_rate,active_requests,p50_ms,p95_ms,p99_ms,errors,missed_requests,\
         gateway_working_set_bytes,worker_working_set_bytes,host_memory_used_bytes,gateway_cpu_utilization,\
         worker_cpu_utilization,observer_health"
    );
}

#[test]
fn the_diagnostics_sweep_the_sizes_and_see_each_failure() {
    let ended = with(&[NO_BROWSER], "run searchbase --scenario diagnostics --rate 10 --stage-duration 400ms").exits(0);
    let [sweep, failures] = &reports(&ended)[..] else { panic!("two reports") };
    assert_eq!([&sweep["mode"], &sweep["profile"], &sweep["loadline_profile"]], ["sweep", "smoke", "fixed"]);
    assert_eq!(sweep["payload_classes"], json!(["small", "medium", "large"]));
    assert_eq!(each(&sweep["phases"], "name")[..3], ["warmup", "sweep-rest-search-small", "sweep-rest-fetch-small"]);
    assert_eq!(counts(failures), [4, 0, 4, 0]);
    assert_eq!(["http_503", "invalid_json", "timeout"].map(|class| &failures["errors"][class]), [1, 1, 1]);
}

#[test]
fn a_failure_that_does_not_happen_fails_the_run() {
    let healthy = Served::start("queue --service-time 1ms");
    let words = "run searchbase --scenario controlled-failure --rate 10 --duration 400ms";
    assert_eq!(with(&[("FIXTURE", &healthy.url)], words).exits(4).report()["errors"]["unexpected_success"], 4);
}

#[test]
fn running_services_are_measured_and_a_failed_extraction_is_counted() {
    let fixture = Served::start("fixture");
    let worker = Served::start(&format!("worker --renderer none --fixture {}", fixture.url));
    let variables = [("WORKER", worker.url.as_str()), ("FIXTURE_PUBLIC_URL", &fixture.url)];
    let ended = with(&variables, "run searchbase --scenario worker-static,worker-javascript --duration 200ms").exits(4);
    let [plain, script] = &reports(&ended)[..] else { panic!("two reports") };
    assert_eq!((counts(plain), &plain["settings"]["stack"]), ([1, 1, 0, 0], &Value::Null));
    assert_eq!((&script["errors"]["extract_failure"], &script["js_render"]), (&json!(1), &json!(true)));
}

#[test]
fn a_page_whose_script_never_ran_is_no_success() {
    let renderer = ("RENDERER", "sh -c 'echo \"<p>Loadline fixture text</p>\"'");
    let ended = with(&[renderer], "run searchbase --scenario core-rest-fetch-javascript --duration 200ms");
    assert_eq!(ended.exits(4).report()["errors"]["check_json"], 1);
}

#[test]
fn short_stages_shorten_the_whole_discovery() {
    let ended = with(&[NO_BROWSER], "discover searchbase --stage-duration 1200ms --max-rate 10").exits(0);
    let report = &reports(&ended)[0];
    let seconds: Vec<_> = each(&report["phases"], "planned_seconds").into_iter().map(number).collect();
    assert_eq!((&seconds[1..3], seconds.last()), (&[0.6, 1.2][..], Some(&0.1)));
    assert_eq!(number(&report["settings"]["interval_ms"]), 1000.0);
}

#[test]
fn every_kind_of_a_scenario_file_reaches_its_target() {
    let searches =
        ["rest-search", "mcp-http-search", "mcp-sse-search", "rest-fetch", "mcp-http-fetch", "mcp-sse-fetch"];
    let failures = ["fixture-status", "fixture-invalid-json", "fixture-timeout", "fixture-disconnect"];
    let operation = |kind, target, js| json!({"kind": kind, "target": target, "js_render": js, "weight": 1});
    let mut operations = vec![operation("worker-fetch", "worker", false), operation("worker-fetch", "fixture", true)];
    operations.extend(searches.map(|kind| operation(kind, "gateway", false)));
    operations.extend(searches.map(|kind| operation(kind, "isolated-gateway", true)));
    operations.extend(failures.map(|kind| operation(kind, "fixture", false)));
    let directory = TempDir::new().expect("a temporary directory");
    let file =
        json!({"name": "each", "kind": "mixed", "target": "gateway", "start_rate": 18, "operations": operations});
    fs::write(directory.path().join("each.yaml"), file.to_string()).expect("the file is written");
    let words = format!("run searchbase --scenarios {} --duration 1s", directory.path().display());
    let report = &reports(&with(&[NO_BROWSER], &words).exits(0))[0];
    assert_eq!(counts(report), [18, 14, 4, 0]);
    assert_eq!(each(&report["operations"], "target"), each(&file["operations"], "target"));
}

#[test]
fn init_writes_a_plan_that_works_as_the_suite_does() {
    let written = with(&[], "init searchbase").exits(0);
    let plan = written.directory.path().join("plan.yaml");
    with(&[], &format!("probe {} --scenario core-mcp-http-fetch", plan.display())).exits(0).says("every check passed");
    with(&[NO_BROWSER], "probe searchbase --scenario worker-javascript").exits(5).says("has no browser");
    with(&[], "matrix searchbase --dry-run").exits(0).says("90 cells");
    with(&[], "run searchbase --scenario core-mixd").exits(2).says("did you mean `core-mixed`");
    with(&[], "run searchbase --profile soak").exits(2).says("needs a rate");
}

#[test]
#[ignore = "needs Chromium"]
fn javascript_pages_are_rendered() {
    let scenarios = "worker-javascript,core-rest-fetch-javascript";
    let ended =
        with(&[("WORKER_CPUS", "64")], &format!("run searchbase --scenario {scenarios} --duration 1s")).exits(0);
    assert_eq!(reports(&ended).iter().map(counts).collect::<Vec<_>>(), [[1, 1, 0, 0]; 2]);
}
