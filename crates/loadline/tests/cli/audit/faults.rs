//! Faults on the audit's own stack. These runs mostly wait, so each test starts all of its runs together.

use rustix::process::Signal;

use super::*;
use crate::command::{alone, number, wait_until};

const QUICK: &str = "cronlite --allow-disruptive --requeue-threshold 3s --fault-duration 2s --fail-on-correctness";

fn quick(words: &str) -> Running {
    begin(&format!("{QUICK} {words}"), &[])
}

fn planted(defect: &str, scenario: &str) -> Running {
    quick(&format!("--plant {defect} --scenario {scenario} --timeout 6s --retry-backoff 3s"))
}

#[test]
fn the_sound_scheduler_survives_each_fault() {
    let _alone = alone();
    let runs = ["duplicate-race", "crash-recovery", "leader-failover", "database-outage", "noisy-neighbour"]
        .map(|scenario| quick(&format!("--no-cron --retry-backoff 1s --sample-count 3 --scenario {scenario}")));
    let [race, crash, failover, outage, neighbour] = runs.map(|run| run.wait().exits(0));
    neighbour.says("beside failing ones");
    assert_eq!(number(&record(&race)["cases"][1]["script"][0]["delay_ms"]), 5000.0);

    for (ended, kind, target) in
        [(&crash, "kill", "holder"), (&failover, "kill", "leader"), (&outage, "lock", "database")]
    {
        let record = record(ended);
        let fault = items(&record["faults"]).last().unwrap();
        assert!(fault["kind"] == kind && fault["target"] == target && fault["landed"] == true, "{fault}");
        assert!(fault["recovery_ms"].is_number() && fault["drain_ms"].is_number(), "{fault}");
        assert_eq!(number(&record["watched"]["quiet_ms"]), 4000.0);
        assert!(output(ended, "benchmark-report.html").contains(&format!("{kind} of ")));
    }
    assert!(record(&failover)["faults"][0]["failover_ms"].is_number());
    failover.says("Refused triggers").says("× connection_refused");
    assert!(output(&crash, "benchmark-results.json").contains(r#""reply": "hung_up""#));
}

#[test]
fn defects_that_need_a_fault_or_a_neighbour_are_caught() {
    let _alone = alone();
    let runs = [
        ("no-reconciler", "crash-recovery", "stuck_execution"),
        ("no-lease-renewal", "duplicate-race", "concurrent_duplicate_delivery"),
        ("two-leaders", "leader-failover --no-cron", "two_leaders"),
        ("forget-success-after-outage", "database-outage", "stuck_execution"),
    ];
    // The backoff is far beyond what a busy machine adds to the healthy receiver's allowance.
    let blocking = quick("--plant blocking-backoff --scenario noisy-neighbour --sample-count 6 --retry-backoff 12s");
    for (run, code) in runs.map(|(defect, scenario, code)| (planted(defect, scenario), code)) {
        run.wait().exits(3).says(code).says("planted");
    }
    blocking.wait().exits(1).says("delayed_by_neighbour").says(": held up by another receiver's failures");
}

#[test]
fn a_fault_needs_permission_our_own_stack_and_a_declared_service() {
    let allowed = "--allow-disruptive --scenario";
    let cases = [
        ("--scenario crash-recovery".to_owned(), "--allow-disruptive"),
        ("--scenario capacity".to_owned(), "--allow-disruptive"),
        (format!("{allowed} all --base-url 127.0.0.1:1 --api-key k"), "a stack that the audit starts"),
        (format!("{allowed} chaos --chaos-faults kill:postgres"), "declares only cronlite-1"),
        (format!("{allowed} chaos --chaos-faults melt:leader"), "KIND:TARGET"),
        (format!("{allowed} smoke --chaos-faults kill:leader"), "add it to --scenario"),
        (format!("{allowed} database-outage --stack process --database-url postgres://127.0.0.1:1/a"), "not part of"),
        ("--plant dorp".to_owned(), "possible values"),
        ("--trigger-rate 1000000".to_owned(), "at most 5000"),
        ("--plant drop --base-url 127.0.0.1:1 --api-key k".to_owned(), "stand-in"),
    ];
    for (flags, remedy) in cases {
        begin(&format!("cronlite {flags}"), &[]).wait().exits(2).says(remedy);
    }
}

#[test]
fn an_interruption_undoes_the_fault_and_writes_the_outputs() {
    let runs = [("pause:cronlite-2:5m", "pause of"), ("stop:database:5m", "lock of")]
        .map(|(fault, line)| (quick(&format!("--scenario chaos --chaos-faults {fault}")), line));
    for (run, line) in runs {
        wait_until("the fault lands", || run.stderr().contains(line));
        run.signal(Signal::INT);
        let record = record(&run.wait().exits(130));
        assert!(record["faults"][0]["landed"] == true && record["faults"][0]["ended_at"].is_string());
        // The jobs could not have been deleted through a paused instance or a locked database.
        assert!(items(&record["errors"]).is_empty(), "{}", record["errors"]);
    }
}

#[test]
#[ignore = "needs a minute, for a cron fire and a search"]
fn chaos_passes_a_skipped_fire_is_caught_and_capacity_is_found() {
    let chaos = quick("--scenario chaos --chaos-duration 20s");
    let skipping = planted("skip-fires-at-failover", "leader-failover");
    let capacity = quick("--scenario capacity --receiver-delay 400ms");
    let chaos = record(&chaos.wait().exits(0));
    let targets: BTreeSet<_> = texts(&chaos["faults"], "target").into_iter().collect();
    assert_eq!(targets, ["database", "follower", "holder", "leader"].into());
    skipping.wait().exits(3).says("missed_cron_fire");
    // Six workers, each busy for 0.4 s, while every trigger is accepted.
    let report = &record(&capacity.wait().exits(0).says("Sustained"))["observations"]["capacity"];
    assert!((7.5..=16.0).contains(&number(&report["last_stable_rate"])), "{}", report["last_stable_rate"]);
    assert!(number(&report["phases"][0]["target_rate"]) < 15.0, "the search began with an overload");
    assert_eq!(report["requests"]["failed"], 0);
}

#[test]
fn a_sender_that_never_has_a_leader_is_not_faulted() {
    let directory = TempDir::new().unwrap();
    let (path, file) =
        (directory.path().join("s.yaml"), include_str!("../../../../loadline-plan/senders/cronlite.yaml"));
    let always_zero = file.replace("leader: cronlite_leader_is_leader", "leader: cronlite_reconciler_requeued_total");
    fs::write(&path, always_zero).unwrap();
    let flags = "--allow-disruptive --scenario crash-recovery --timeout 4s --settle 0";
    let ended = begin(&format!("{} {flags}", path.display()), &[]).wait().exits(1).says("no_leader");
    assert!(items(&record(&ended)["faults"]).is_empty());
}
