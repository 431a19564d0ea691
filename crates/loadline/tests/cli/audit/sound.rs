use rustix::process::Signal;

use super::*;
use crate::command::{Ended, alone, loadline, number, wait_until};

const COLUMNS: &str = "run_id,scenario,correlation_id,job_id,execution_id,attempt_id,attempt,status_code,\
    signature_valid,duplicate,warmup,trigger_type,final_status,error_class,scheduled_at,fired_at,execution_created_at,\
    attempt_started_at,attempt_finished_at,receiver_arrived_at,api_trigger_latency_ms,scheduler_lag_ms,queue_wait_ms,\
    claim_to_dispatch_ms,webhook_rtt_ms,receiver_processing_ms,terminal_persistence_lag_ms,end_to_end_delivery_ms,\
    measurement_provenance";
const SECTIONS: &str = "Environment and configuration|Correctness findings|Scenario summary|Baseline HTTP latency|\
    API latency|Scheduler accuracy|Delivery latency|Retry timing|Throughput|Failure analysis|\
    Duplicate-delivery findings|Resource usage|Limitations|Reproduction instructions|Raw-file locations";

#[test]
fn a_sound_sender_passes_and_leaves_four_files_and_no_job_or_secret() {
    let scheduler = Scheduler::start("");
    let scenarios = "baseline,smoke,cold-warm,warm-sequential,concurrent,control-plane";
    let flags = "--sample-count 4 --concurrency 1,3 --webhook-secret s3cret-hook --fail-on-correctness";
    let ended = scheduler.audit(&format!("--scenario {scenarios} {flags} --api-key {KEY}"));
    let ended = ended.exits(0).says("Passed: nothing lost or repeated in 19 executions");
    let record = record(&ended);
    assert_eq!((&record["schema_version"], items(&record["faults"]).len()), (&"1.0".into(), 0));
    assert_eq!(texts(&record["scenarios"], "name").join(","), scenarios);
    assert_eq!(texts(&record["scenarios"], "status"), ["passed"; 6]);
    let warm = items(&record["cases"]).iter().find(|case| case["scenario"] == "warm-sequential").unwrap();
    assert_eq!([&warm["counts"]["delivered"], &warm["timings"]["end_to_end_delivery_ms"]["count"]], [5, 4]);
    let measured = &record["executions"][0]["measurements"];
    let provenance = ["api_trigger_latency_ms", "end_to_end_delivery_ms", "queue_wait_ms"];
    assert_eq!(provenance.map(|name| &measured[name]["provenance"]), ["directly_observed", "derived", "unavailable"]);
    assert!(
        items(&record["observations"]["metrics"])
            .iter()
            .all(|it| it["values"]["cronlite_leader_is_leader"].is_number())
    );

    let (csv, markdown) = (output(&ended, "benchmark-results.csv"), output(&ended, "benchmark-report.md"));
    assert_eq!((csv.lines().next(), csv.matches(",1,204,true,false,").count()), (Some(COLUMNS), 19));
    assert_eq!(markdown.lines().filter_map(|line| line.strip_prefix("## ")).collect::<Vec<_>>().join("|"), SECTIONS);
    assert!(markdown.contains("Too few samples"));
    let all = [csv, markdown, record.to_string(), output(&ended, "benchmark-report.html")].concat();
    assert!(!all.contains("s3cret") && all.matches("/hook/").count() == all.matches("/hook/REDACTED").count());
    assert!(!scheduler.has_jobs());
}

#[test]
fn proper_retries_and_slow_replies_are_no_finding() {
    let _alone = alone();
    let flags = format!("--scenario retry,slow-receiver --retry-profile fast-test --retry-backoff {BACKOFF}");
    let record = record(&Scheduler::start("").audit(&flags).exits(0));
    let cases = items(&record["cases"]).iter().filter(|case| case["scenario"] == "retry");
    let mut attempts: Vec<_> = cases.map(|it| format!("{} {}", it["label"], it["counts"]["callbacks"])).collect();
    attempts.sort();
    let expected = r#""400 once" 1|"429 once" 2|"500 once" 2|"503 once" 2|"always 500" 3|"closed port" 0|"dropped once" 2|"timeout once" 2"#;
    assert_eq!(attempts.join("|"), expected);
}

#[test]
fn fast_test_is_skipped_where_the_backoff_cannot_be_shortened() {
    let ended = Scheduler::start("").audit("--scenario retry --retry-profile fast-test --json").exits(5);
    assert_eq!(serde_json::from_str::<Value>(&ended.stdout).unwrap()["scenarios"][0]["status"], "skipped");
}

#[test]
fn at_volume_statuses_are_settled_in_bulk_and_each_level_meets_the_gate_alone() {
    let _alone = alone();
    let scheduler = Scheduler::start("");
    let flags = "--scenario load --sample-count 300 --concurrency 20 --allow-disruptive --keep-data";
    let ended = scheduler.audit(&format!("{flags} --min-load-throughput 1e9")).exits(4).says("At concurrency 20");
    let record = record(&ended);
    assert!(number(&record["observations"]["status_requests"]) <= 0.05 * 300.0);
    assert!(items(&record["executions"]).iter().all(|execution| execution["status"]["text"] == "delivered"));
    assert!(scheduler.has_jobs());
}

#[test]
fn an_interrupted_audit_writes_its_outputs_and_deletes_its_jobs() {
    let scheduler = Scheduler::start("");
    let running = scheduler.begin("--scenario recurring,smoke");
    wait_until("it waits for a fire", || running.stderr().contains("is due at"));
    running.signal(Signal::INT);
    let record = record(&running.wait().exits(130));
    assert_eq!(texts(&record["scenarios"], "status"), ["inconclusive", "skipped"]);
    assert!(items(&record["findings"]).is_empty() && !scheduler.has_jobs());
}

#[test]
#[ignore = "needs PostgreSQL at LOADLINE_TEST_POSTGRES_URL"]
fn diagnostics_give_the_times_that_only_the_database_has() {
    let database = format!("--database-url {}", postgres_url());
    let _alone = alone();
    let record = record(&Scheduler::start(&database).audit(&format!("--diagnostic {database}")).exits(0));
    let timings = &record["cases"][1]["timings"];
    assert_eq!(["queue_wait_ms", "claim_to_dispatch_ms", "webhook_rtt_ms"].map(|it| &timings[it]["count"]), [10; 3]);
    assert_eq!(record["executions"][0]["measurements"]["queue_wait_ms"]["provenance"], "database_observed");
    let gauges = items(&record["observations"]["database"]);
    assert!(gauges.len() >= 5 && gauges.iter().all(|gauge| gauge["value"].is_number()), "{gauges:?}");
}

#[test]
fn a_saved_audit_renders_the_same_again_and_has_a_junit_case_for_each_scenario() {
    let ended = loadline("audit cronlite --scenario smoke,baseline --settle 200ms --junit junit.xml").exits(0);
    let saved = ended.directory.path().join("benchmark-output");
    let again = loadline(&format!("report {} --output benchmark-output --junit junit.xml", saved.display())).exits(0);
    let read = |ended: &Ended, file| std::fs::read_to_string(ended.directory.path().join(file)).unwrap();
    for file in ["benchmark-output/benchmark-report.html", "benchmark-output/benchmark-results.csv", "junit.xml"] {
        assert_eq!(read(&again, file), read(&ended, file), "{file}");
    }
    assert!(read(&ended, "junit.xml").contains(r#"tests="3" skipped="0" errors="0" failures="0""#));
}
