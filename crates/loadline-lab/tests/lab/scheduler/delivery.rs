use std::{collections::HashSet, time::Duration};

use futures_util::future::join_all;
use serde_json::json;

use super::rig::Rig;
use crate::client::until;

on_both_databases!(
    retries_repeat_the_body_and_follow_the_backoff,
    a_timeout_is_retried,
    a_worker_is_held_by_a_callback_but_not_by_a_wait,
    a_callback_may_outlast_its_first_lease,
    several_instances_deliver_each_execution_once,
    overdue_fires_are_caught_up_once_and_paused_ones_never,
);

async fn retries_repeat_the_body_and_follow_the_backoff(rig: Rig) {
    let api = rig.start("--backoff 100ms,200ms,300ms");
    for (script, status, count) in
        [("500", "failed", 4), ("429,503,204", "delivered", 3), ("400", "failed", 1), ("307", "failed", 1)]
    {
        let execution = rig.fire(&api, script).await;
        api.await_status(&execution, status).await;
        let callbacks = rig.callbacks_of(&execution);
        assert_eq!(callbacks.len(), count, "{script}");
        for (callback, number) in callbacks.iter().zip(1..) {
            assert!(callback.is_signed() && callback.body == callbacks[0].body);
            assert_eq!(callback.header("execution-id"), execution);
            let row = format!("delivery_attempts WHERE id = '{}' AND attempt = {number}", callback.header("event-id"));
            assert_eq!(rig.count(&row).await, 1);
        }
        for (pair, step) in callbacks.windows(2).zip(1..) {
            assert!(pair[1].arrived - pair[0].answered.unwrap() >= step * Duration::from_millis(99));
        }
    }
    assert_eq!(api.metric(r#"dispatcher_delivery_outcomes_total{outcome="failed"}"#).await, Some(3));
    assert_eq!(api.metric(r#"dispatcher_delivery_attempts_total{attempt="2",status_class="5xx"}"#).await, Some(2));
}

async fn a_timeout_is_retried(rig: Rig) {
    let api = rig.start("--backoff 10ms");
    let job = rig.job(&api, "204@60000,204").await;
    api.call("PATCH", &format!("/jobs/{job}"), json!({"webhook_timeout_seconds": 1})).await;
    api.await_status(&api.trigger(&job).await, "delivered").await;
    assert_eq!(rig.count("delivery_attempts WHERE attempt = 1 AND status_code = 0 AND error = 'timeout'").await, 1);
}

async fn a_worker_is_held_by_a_callback_but_not_by_a_wait(rig: Rig) {
    // With no polling to fall back on, a trigger must wake the worker.
    let api = rig.start("--workers 1 --backoff 1h --poll-interval 1h");
    let waiting = rig.fire(&api, "500").await;
    let job = rig.job(&api, "204@100").await;
    for execution in join_all([(); 3].map(|()| api.trigger(&job))).await {
        api.await_status(&execution, "delivered").await;
    }
    assert!(rig.callbacks().windows(2).all(|pair| pair[0].answered.unwrap() <= pair[1].arrived));
    assert_eq!(api.status(&waiting).await, "in_progress");
}

async fn a_callback_may_outlast_its_first_lease(rig: Rig) {
    let api = rig.start("");
    let execution = rig.fire(&api, "204@3000").await;
    until(async || api.metric("dispatcher_events_in_flight").await == Some(1)).await;
    api.await_status(&execution, "delivered").await;
    assert_eq!((rig.callbacks().len(), api.metric("dispatcher_events_in_flight").await), (1, Some(0)));
}

async fn several_instances_deliver_each_execution_once(rig: Rig) {
    let instances = [(); 3].map(|()| rig.start("--lease 30s"));
    let job = rig.job(&instances[0], "204").await;
    let accepted: HashSet<_> = join_all((0..150).map(|n| instances[n % 3].trigger(&job))).await.into_iter().collect();
    until(async || rig.count("executions WHERE status = 'delivered'").await == 150).await;
    assert_eq!(rig.callbacks().len(), 150);
    assert_eq!(rig.callbacks().iter().map(|callback| callback.field("execution_id")).collect::<HashSet<_>>(), accepted);
}

async fn overdue_fires_are_caught_up_once_and_paused_ones_never(rig: Rig) {
    let api = rig.start("");
    let (job, paused) = (rig.job(&api, "204").await, rig.job(&api, "204").await);
    // The second round is a tick that died between storing its fires and moving the cursor.
    for _ in 0..2 {
        let expected = rig.backdate(&job).await;
        assert_eq!(rig.fires(&job).await, expected);
    }
    api.post(&format!("/jobs/{paused}/pause")).await;
    rig.backdate(&paused).await;
    api.post(&format!("/jobs/{paused}/resume")).await;
    assert_eq!(rig.fires(&paused).await, [""; 0]);
    assert_eq!(rig.count("executions WHERE trigger_type = 'scheduled'").await, 3);
}
