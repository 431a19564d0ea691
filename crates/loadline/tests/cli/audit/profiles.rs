//! The harness's documented command lines, with shorter timings.

use super::*;

const CLEANUP: &str = "--cleanup-environment --allow-disruptive";
const STEADY: &str = "--scenario baseline,smoke,cold-warm,warm-sequential,concurrent,control-plane,slow-receiver \
                      --sample-count 10 --concurrency 1,5,10,25,50,100 --timeout 120s --retry-profile fast-test";
const RECURRING: &str = "--scenario recurring --sample-count 1 --timeout 4m";
const RETRY: &str = "--scenario retry --retry-profile fast-test --timeout 120s";
const SATURATION: &str = "--scenario load --sample-count 100 --concurrency 100,250,500,1000 --timeout 5m";
const RESILIENCE: &str = "--scenario duplicate-race,crash-recovery,leader-failover,database-outage --sample-count 1 \
                          --timeout 120s --requeue-threshold 5s --fault-duration 2s --no-cron";

/// Each scenario that was asked for must have run, and passed.
fn passes(ended: Ended) -> Value {
    let record = record(&ended.exits(0));
    assert!(texts(&record["scenarios"], "status").iter().all(|status| *status == "passed"), "{}", record["scenarios"]);
    record
}

#[test]
#[ignore = "needs a minute, for a cron fire"]
fn every_profile_passes_on_processes() {
    let start = |words| begin(&format!("cronlite {words} --allow-disruptive --fail-on-correctness"), &[]);
    for run in [STEADY, RECURRING, RETRY, SATURATION, RESILIENCE].map(start) {
        passes(run.wait());
    }
}

#[test]
fn all_is_fourteen_scenarios() {
    let empty = TempDir::new().unwrap();
    let without_docker = [("PATH", empty.path().to_str().unwrap())];
    let ended = begin("cronlite --start-compose --scenario all --allow-disruptive", &without_docker).wait();
    assert_eq!(items(&record(&ended.exits(5))["scenarios"]).len(), 14);
}

/// One after another, because the stack's ports are fixed. `recurring` differs in nothing that Compose could affect.
#[test]
#[ignore = "needs Docker"]
fn the_profiles_pass_under_compose() {
    // The Searchbase suite publishes one of the same ports.
    let _alone = crate::command::alone();
    let run = |words: &str| {
        let words = format!("audit cronlite --start-compose --diagnostic {words} {CLEANUP} --fail-on-correctness");
        let mut command = Command::new(BINARY);
        passes(Running::spawn(command.args(words.split_whitespace()).env("BENCHMARK_REQUEUE_THRESHOLD", "5s")).wait())
    };
    for words in [STEADY, RETRY, SATURATION] {
        run(words);
    }
    let faults = &run(RESILIENCE)["faults"];
    assert_eq!(texts(faults, "service").last(), Some(&"postgres"));
    assert!(items(faults).iter().all(|fault| fault["landed"] == true && fault["drain_ms"].is_number()), "{faults}");
}
