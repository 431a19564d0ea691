use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{
    command::*,
    stub::{Stub, response},
};

#[test]
fn the_demo_finds_what_it_planted() {
    let _alone = alone();
    let report = loadline("demo")
        .exits(0)
        .says("True capacity")
        .says("Gave out first")
        .says("The planted loss was found")
        .report();
    let proof = &report["phases"][number(&report["proof_phase"]) as usize];
    assert_eq!((&proof["target_rate"], &proof["stable"]), (&report["safe_capacity"], &json!(true)));
    assert!(number(&report["safe_capacity"]) <= 0.7 * number(&report["last_stable_rate"]));
    assert!(number(&report["limit_range"]["low"]) <= number(&report["last_stable_rate"]));
    assert_eq!(report["unit"], "requests");
    assert!(number(&report["first_unstable_rate"]) > number(&report["last_stable_rate"]));
}

#[test]
fn fixed_stages_bracket_a_rate_limiter() {
    let _alone = alone();
    let server = Served::start("queue --rate-limit 90 --burst 8");
    let words = format!("discover {} --stage-duration 1s --start-rate 40 --slo p95=1s", server.url);
    let report = loadline(&words).exits(0).says("http_429").report();
    assert!((70.0..=100.0).contains(&number(&report["last_stable_rate"])), "{}", report["last_stable_rate"]);
    assert_eq!((&report["limiting_signal"], &report["lower_bound"]), (&json!("errors"), &json!(false)));
}

#[test]
fn a_ceiling_is_a_lower_bound_and_the_listener_is_observed() {
    let _alone = alone();
    let server = Served::start("queue --slots 100");
    let words = format!("discover {} --stage-duration 1s --max-rate 50 --slo p95=1s", server.url);
    let report = loadline(&words).exits(0).says("≥").report();
    assert_eq!((&report["last_stable_rate"], &report["lower_bound"]), (&json!(50.0), &json!(true)));
    assert_eq!((&report["first_unstable_rate"], &report["limiting_signal"]), (&json!(null), &json!(null)));
    if cfg!(target_os = "linux") {
        for component in ["target", "generator"] {
            assert!(number(&report["samples"][0]["components"][component]["working_set_bytes"]) > 0.0);
        }
    }
}

#[test]
fn a_connection_cap_is_not_the_targets_limit() {
    let _alone = alone();
    let server = Served::start("queue --slots 1000 --service-time 100ms");
    let words = format!("discover {} --stage-duration 1s --start-rate 20 --connections 3", server.url);
    let report = loadline(&words).exits(0).says("--connections").report();
    assert_eq!((&report["limiting_signal"], &report["lower_bound"]), (&json!("generator"), &json!(true)));
}

#[test]
fn a_target_that_is_down_or_always_fails_is_named_after_a_few_requests() {
    loadline("discover http://127.0.0.1:1/").exits(4).says("nothing listens on 127.0.0.1:1");
    let server = Stub::always(500, "");
    let report = loadline(&format!("discover {}", server.url)).exits(4).says("http_500").report();
    assert!(server.requests().len() < 20);
    assert_eq!((&report["safe_capacity"], &report["invalid_reasons"]), (&json!(0.0), &json!([])));
}

#[test]
#[cfg(target_os = "linux")]
fn a_target_that_dies_voids_the_run() {
    let server = Served::start("queue --slots 100");
    let running = Running::start(&format!("discover {} --stage-duration 2s --slo p95=5s", server.url));
    wait_until("a stage has passed", || running.stderr().contains(" stable"));
    drop(server);
    let report = running.wait().exits(5).says("at least").report();
    assert_eq!((&report["limiting_signal"], &report["safe_capacity"]), (&json!("restart"), &json!(0.0)));
}

#[test]
fn an_apology_with_a_good_status_is_a_failure() {
    let _alone = alone();
    // Four workers of 50 ms, so 80 a second.
    let busy = AtomicU32::new(0);
    let server = Stub::start(move |_, _| {
        if busy.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |busy| (busy < 4).then_some(busy + 1)).is_err() {
            return response(200, "content-type: text/html\r\n", "<h1>Sorry, we are too busy just now.</h1>");
        }
        thread::sleep(Duration::from_millis(50));
        busy.fetch_sub(1, Ordering::SeqCst);
        response(200, "", "ok")
    });
    let words = format!("discover {} --stage-duration 1s --start-rate 30 --max-rate 480 --slo p95=5s", server.url);
    let report = loadline(&format!("{words} --generators 2")).exits(0).says("degraded_reply").report();
    assert!(number(&report["last_stable_rate"]) < 100.0, "{}", report["last_stable_rate"]);
}

#[test]
fn flows_are_sized_in_flows_requests_and_users_and_the_slow_step_is_named() {
    let _alone = alone();
    let (quick, slow) = (Served::start("queue --slots 1000"), Served::start("queue --slots 4 --service-time 100ms"));
    let plan = PlanFile::new(&format!(
        "slo: {{p95: 2s}}\noperations:\n  visit:\n    steps:\n      - {{name: look, http: '{}', think: 1s}}\n      \
         - {{name: buy, http: '{}', slo: {{p95: 500ms}}}}",
        quick.url, slow.url
    ));
    let ended = loadline(&format!("discover {} --budget 90s", plan.path)).exits(0).says("within 90 s");
    let report = ended.says("flows/s, which is").says("concurrent users").report();
    assert_eq!((&report["unit"], &report["limiting_operation"]), (&json!("flows"), &json!("visit/buy")));
    let (safe, at) = (number(&report["safe_capacity"]), &report["at_safe_capacity"]);
    assert!((10.0..30.0).contains(&safe), "{safe}");
    assert_eq!(number(&at["requests_per_second"]), 2.0 * safe);
    assert!((1.1 * safe..2.0 * safe).contains(&number(&at["concurrent_users"])), "{at}");
}

#[test]
fn a_budget_too_short_or_an_objective_on_nothing_is_refused() {
    let server = Stub::always(200, "");
    loadline(&format!("discover {} --budget 5s", server.url)).exits(2).says("needs a --budget of 20 s or more");
    loadline(&format!("run {} --budget 1m", server.url)).exits(2).says("only to a discovery");
    for metric in ["ttft", "first_event"] {
        let ended = loadline(&format!("discover {} --slo {metric}.p95=1s", server.url)).exits(2);
        ended.says(&format!("`{metric}.p95`")).says("latency, wire, first_byte, connect");
    }
    assert_eq!(server.requests().len(), 0);
}
