//! Each defect, seen from outside. They are the same code on either database.

use std::time::Duration;

use sqlx::Connection;

use super::rig::{Instance, Rig};
use crate::client::until;

/// Starts an instance with the flags, triggers a job with the script once, and goes on with the body.
macro_rules! defects {
    ($($test:ident($flags:literal, $script:literal) $body:expr;)*) => {
        $(#[test]
        fn $test() {
            Rig::run(None, async |rig| {
                let api = rig.start(concat!("--defect ", $flags));
                api.await_lead().await;
                let execution = rig.fire(&api, $script).await;
                call($body, &rig, api, &execution).await;
            });
        })*
    };
}

async fn call(body: impl AsyncFnOnce(&Rig, Instance, &str), rig: &Rig, api: Instance, execution: &str) {
    body(rig, api, execution).await;
}

/// The status and the number of callbacks, once the scheduler has no more plans for any execution.
async fn fate(rig: &Rig, api: &Instance, execution: &str) -> String {
    until(async || rig.count("executions WHERE due_at IS NOT NULL OR lease_until IS NOT NULL").await == 0).await;
    format!("{} {}", api.status(execution).await, rig.callbacks_of(execution).len())
}

async fn crash_while_claimed(rig: &Rig, api: Instance, execution: &str, flags: &str) -> Instance {
    api.await_status(execution, "in_progress").await;
    drop(api);
    rig.start(flags)
}

defects! {
    dropped("drop", "204") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "emitted 0");
    stuck("stuck", "204") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "in_progress 1");
    duplicate("duplicate", "204") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "delivered 2");
    false_delivered("false-delivered", "204") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "delivered 0");
    false_failed("false-failed", "204") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "failed 1");
    extra_retry("extra-retry --backoff 0", "500") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "failed 3");
    missing_retry("missing-retry", "500") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "failed 1");
    retry_4xx("retry-4xx --backoff 0", "400") async |rig, api, id| assert_eq!(fate(rig, &api, id).await, "failed 2");
    early_retry("early-retry --backoff 10s", "500") async |rig, _api, id| {
        let callbacks = rig.await_callbacks(id, 2).await;
        assert!(callbacks[1].arrived - callbacks[0].arrived < Duration::from_secs(9));
    };
    late_duplicate("late-duplicate", "204") async |rig, _api, id| {
        let callbacks = rig.await_callbacks(id, 2).await;
        assert!(callbacks[1].arrived - callbacks[0].arrived >= Duration::from_secs(2));
    };
    concurrent_duplicate("concurrent-duplicate", "204@500") async |rig, api, id| {
        assert_eq!(fate(rig, &api, id).await, "delivered 2");
        let callbacks = rig.callbacks();
        assert!(callbacks[1].arrived < callbacks[0].answered.unwrap());
    };
    bad_signature("bad-signature", "204") async |rig, _api, id| {
        assert!(!rig.await_callbacks(id, 1).await[0].is_signed());
    };
    mismatched_ids("mismatched-ids", "204") async |rig, _api, id| {
        assert_ne!(rig.await_callbacks(id, 1).await[0].header("execution-id"), id);
    };
    unknown_execution("unknown-execution", "204") async |rig, api, id| {
        assert_eq!(fate(rig, &api, id).await, "delivered 1");
        let stray = &rig.callbacks()[0];
        assert!(stray.is_signed());
        assert_eq!(api.get(&format!("/executions/{}", stray.field("execution_id"))).await.status, 404);
    };
    repeat_attempt_id("repeat-attempt-id --backoff 0", "500") async |rig, _api, id| {
        let callbacks = rig.await_callbacks(id, 2).await;
        assert_eq!(callbacks[0].header("event-id"), callbacks[1].header("event-id"));
    };
    change_payload("change-payload --backoff 0", "500") async |rig, _api, id| {
        let callbacks = rig.await_callbacks(id, 2).await;
        assert!(callbacks[0].body != callbacks[1].body && callbacks[1].is_signed());
    };
    status_mismatch("status-mismatch", "204") async |rig, api, id| {
        assert_eq!(fate(rig, &api, id).await, "delivered 1");
        assert_eq!(rig.count("executions WHERE status = 'failed'").await, 1);
    };
    blocking_backoff("blocking-backoff --workers 1 --backoff 1s", "500") async |rig, api, id| {
        let neighbour = rig.await_callbacks(&rig.fire(&api, "204").await, 1).await;
        assert!(neighbour[0].arrived - rig.callbacks_of(id)[0].arrived >= Duration::from_secs(1));
    };
    skip_fire("skip-fire", "204") async |rig, api, _| {
        let job = rig.job(&api, "204").await;
        let expected = rig.backdate(&job).await;
        assert_eq!(rig.fires(&job).await, expected[1..]);
    };
    double_fire("double-fire", "204") async |rig, api, _| {
        let job = rig.job(&api, "204").await;
        let expected = rig.backdate(&job).await;
        assert_eq!(rig.fires(&job).await, [0, 0, 1, 2].map(|index| expected[index].clone()));
    };

    mark_before_send("mark-before-send", "204") async |rig, api, id| {
        let api = crash_while_claimed(rig, api, id, "--defect mark-before-send").await;
        assert_eq!(fate(rig, &api, id).await, "delivered 0");
    };
    no_reconciler("no-reconciler", "204") async |rig, api, id| {
        let api = crash_while_claimed(rig, api, id, "--defect no-reconciler").await;
        // Three seconds as leader are longer than the lease and the reconciler's grace.
        until(async || api.metric("scheduler_ticks_total").await > Some(60)).await;
        assert_eq!((&*api.status(id).await, rig.callbacks().len()), ("in_progress", 0));
    };
    no_lease_renewal("no-lease-renewal", "204@60000") async |rig, _api, id| {
        assert_eq!(rig.await_callbacks(id, 2).await[0].answered, None);
    };
    no_lease_renewal_after_a_crash("no-lease-renewal", "204") async |rig, api, id| {
        assert_eq!(fate(rig, &api, id).await, "delivered 1");
        drop(api);
        let api = rig.start("--defect no-lease-renewal");
        api.await_lead().await;
        assert!(rig.await_callbacks(&rig.fire(&api, "204").await, 2).await[0].answered.is_some());
    };
    two_leaders("two-leaders", "204") async |rig, api, _| {
        let restarted = rig.start("--defect two-leaders");
        until(async || restarted.leads().await && api.leads().await).await;
    };
    skip_fires_at_failover("skip-fires-at-failover", "204") async |rig, api, _| {
        let job = rig.job(&api, "204").await;
        drop(api);
        rig.backdate(&job).await;
        let _api = rig.start("--defect skip-fires-at-failover");
        assert_eq!(rig.fires(&job).await, [""; 0]);
    };
    forget_success_after_outage("forget-success-after-outage", "204") async |rig, api, id| {
        rig.await_callbacks(id, 1).await;
        let outage = rig.outage().await;
        until(async || !api.leads().await).await;
        assert_eq!(api.get("/health?verbose=true").await.status, 503);
        outage.close().await.unwrap();
        assert_eq!(fate(rig, &api, id).await, "in_progress 1");
    };
}
