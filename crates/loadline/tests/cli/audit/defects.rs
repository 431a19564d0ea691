//! Each finding, raised end to end by a planted defect.

use super::*;
use crate::command::alone;

/// The defect must raise `expected`, and nothing but that and `allowed`.
#[track_caller]
fn assert_raises(ended: Ended, scenario: &str, expected: &str, allowed: &[&str]) {
    let record = record(&ended.says(expected));
    let mut codes = codes(&record, scenario);
    codes.retain(|code| !allowed.contains(code));
    assert_eq!(codes, [expected].into());
    assert_eq!(record["scenarios"][0]["status"], "failed");
    for finding in items(&record["findings"]) {
        assert!(finding["execution_id"].is_string() || finding["code"] == "missed_cron_fire");
        assert!(items(&finding["timeline"]).len() >= 2);
    }
}

#[track_caller]
fn in_smoke(defect: &str, flags: &str, expected: &str, allowed: &[&str]) {
    let scheduler = Scheduler::start(&format!("--defect {defect}"));
    let ended = scheduler.audit(&format!("--sample-count 3 --fail-on-correctness {flags}"));
    assert_raises(ended.exits(3), "smoke", expected, allowed);
}

#[track_caller]
fn in_retry(defect: &str, expected: &str, allowed: &[&str]) {
    let flags = format!("--scenario retry --retry-profile fast-test --retry-backoff {BACKOFF}");
    let ended = Scheduler::start(&format!("--defect {defect}")).audit(&flags);
    assert_raises(ended.exits(1), "retry", expected, allowed);
}

/// What a busy machine can add to any retry.
const LATE: &str = "wrong_retry_timing";
const REPEATS: [&str; 3] = ["duplicate_execution_delivery", "callback_after_terminal", "late_duplicate"];

#[test]
fn every_code_is_documented_and_raised_here() {
    let (manual, tests) =
        (include_str!("../../../../../docs/audit.md"), concat!(include_str!("defects.rs"), include_str!("faults.rs")));
    for code in loadline_history::Code::ALL.iter().map(|code| code.name()) {
        assert!(manual.contains(&format!("`{code}`")) && tests.contains(&format!("\"{code}\"")), "{code}");
    }
}

#[test]
fn a_delivery_that_never_comes_or_never_ends() {
    in_smoke("drop", "--timeout 3s", "lost_delivery", &[]);
    in_smoke("stuck", "--timeout 3s", "stuck_execution", &[]);
    in_smoke("false-delivered", "", "missing_callback", &[]);
}

#[test]
fn a_delivery_that_comes_twice() {
    in_smoke("duplicate", "--settle 1s", REPEATS[0], &REPEATS[1..]);
    in_smoke("late-duplicate", "--settle 4s", REPEATS[2], &REPEATS[..2]);
}

#[test]
fn a_callback_after_the_terminal_status() {
    in_smoke("late-duplicate", "--settle 4s", REPEATS[1], &[REPEATS[0], REPEATS[2]]);
}

#[test]
fn two_callbacks_at_once() {
    in_smoke("concurrent-duplicate", "--settle 1s", "concurrent_duplicate_delivery", &REPEATS);
}

#[test]
fn a_callback_that_is_not_what_it_should_be() {
    in_smoke("bad-signature", "", "invalid_webhook_signature", &[]);
    in_smoke("unknown-execution", "--settle 1s", "unknown_execution", &[]);
    in_smoke("repeat-attempt-id", "", "duplicate_attempt_id", &[]);
    in_smoke("mismatched-ids", "", "execution_id_mismatch", &[]);
}

#[test]
fn a_status_that_contradicts_the_receiver() {
    in_smoke("false-failed", "", "status_contradicts_receiver", &[]);
}

#[test]
fn a_wrong_number_of_retries() {
    for defect in ["extra-retry", "missing-retry", "retry-4xx"] {
        in_retry(defect, "wrong_retry_count", &[LATE]);
    }
}

#[test]
fn a_retry_that_is_early_or_changed() {
    in_retry("early-retry", "wrong_retry_timing", &["wrong_retry_count"]);
    in_retry("change-payload", "unexpected_payload_change", &[LATE]);
}

#[test]
#[ignore = "needs PostgreSQL at LOADLINE_TEST_POSTGRES_URL"]
fn an_api_that_contradicts_its_database() {
    let database = format!("--database-url {}", postgres_url());
    let _alone = alone();
    let (defect, flags) = (format!("status-mismatch {database}"), format!("--diagnostic {database}"));
    in_smoke(&defect, &flags, "api_database_status_mismatch", &["status_contradicts_receiver"]);
}

#[test]
#[ignore = "needs a real cron minute"]
fn cron_fires_come_once_each() {
    let schedulers = ["", "--defect skip-fire", "--defect double-fire"].map(Scheduler::start);
    let running = schedulers.each_ref().map(|it| it.begin("--scenario recurring --sample-count 1 --timeout 5s"));
    let [sound, skipping, doubling] = running.map(Running::wait);
    let sound = record(&sound.exits(0));
    assert_eq!(texts(&sound["executions"], "trigger_type"), ["scheduled"]);
    assert_eq!(sound["cases"][1]["timings"]["scheduler_lag_ms"]["count"], 1);
    assert_raises(skipping.exits(1), "recurring", "missed_cron_fire", &[]);
    assert_raises(doubling.exits(1), "recurring", "extra_cron_fire", &[]);
}
