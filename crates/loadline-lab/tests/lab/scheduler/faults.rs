use rustix::process::Signal;
use sqlx::Connection;

use super::rig::Rig;
use crate::client::until;

on_both_databases!(
    a_crash_hands_over_the_lead_the_callback_and_the_retry,
    sigterm_finishes_quick_callbacks_and_hands_back_slow_ones,
    a_stopped_leader_wakes_as_a_follower_and_repeats_nothing,
    a_success_during_an_outage_is_recorded_after_it,
);

async fn a_crash_hands_over_the_lead_the_callback_and_the_retry(rig: Rig) {
    let first = rig.start("--backoff 2s");
    first.await_lead().await;
    let (held, retried) = (rig.fire(&first, "204@60000,204").await, rig.fire(&first, "500,204").await);
    let cron = rig.job(&first, "204").await;
    rig.await_callbacks(&held, 1).await;
    until(async || rig.count("executions WHERE attempts > 0").await > 0).await;
    drop(first);
    let expected = rig.backdate(&cron).await;

    let second = rig.start("");
    for execution in [held, retried] {
        second.await_status(&execution, "delivered").await;
        assert_eq!(rig.callbacks_of(&execution).len(), 2);
    }
    assert_eq!(rig.fires(&cron).await, expected);
    assert_eq!(rig.count("delivery_attempts WHERE attempt = 2").await, 1);
}

async fn sigterm_finishes_quick_callbacks_and_hands_back_slow_ones(rig: Rig) {
    // Neither lease nor office would run out in time, so both must be given up.
    let mut first = rig.start("--lease 1h --leader-heartbeat-interval 1h --drain-timeout 2s");
    first.await_lead().await;
    let (slow, quick) = (rig.fire(&first, "204@60000,204").await, rig.fire(&first, "204@500").await);
    until(async || rig.callbacks().len() == 2).await;
    first.signal(Signal::TERM);
    assert!(first.child.wait().unwrap().success());

    let second = rig.start("");
    second.await_lead().await;
    second.await_status(&slow, "delivered").await;
    assert_eq!((&*second.status(&quick).await, rig.callbacks_of(&quick).len()), ("delivered", 1));
}

async fn a_stopped_leader_wakes_as_a_follower_and_repeats_nothing(rig: Rig) {
    let first = rig.start("--backoff 0");
    first.await_lead().await;
    let execution = rig.fire(&first, "500@2000,204").await;
    rig.await_callbacks(&execution, 1).await;
    // Holding SQLite's write lock at this moment keeps the leader from being stopped with it.
    let lock = rig.outage().await;
    first.signal(Signal::STOP);
    let pid = rustix::process::Pid::from_child(&first.child);
    rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::UNTRACED).unwrap();
    lock.close().await.unwrap();

    let second = rig.start("");
    second.await_lead().await;
    second.await_status(&execution, "delivered").await;
    first.signal(Signal::CONT);
    assert!(!first.leads().await);
    until(async || rig.count("delivery_attempts").await == 2).await;
    first.await_status(&rig.fire(&first, "204").await, "delivered").await;
    assert_eq!((&*first.status(&execution).await, rig.callbacks_of(&execution).len()), ("delivered", 2));
}

async fn a_success_during_an_outage_is_recorded_after_it(rig: Rig) {
    let api = rig.start("--db-timeout 1s");
    let job = rig.job(&api, "204@1000").await;
    let execution = api.trigger(&job).await;
    rig.await_callbacks(&execution, 1).await;
    let outage = rig.outage().await;
    until(async || !api.leads().await).await;
    assert_eq!(api.get("/health").await.status, 200);
    assert_eq!(api.get("/health?verbose=true").await.status, 503);
    assert_eq!(api.post(&format!("/jobs/{job}/trigger")).await.status, 500);
    outage.close().await.unwrap();

    api.await_lead().await;
    api.await_status(&execution, "delivered").await;
    api.await_status(&api.trigger(&job).await, "delivered").await;
    assert_eq!(rig.callbacks_of(&execution).len(), 1);
}
