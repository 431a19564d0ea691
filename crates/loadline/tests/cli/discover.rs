use serde_json::json;

use crate::{command::*, stub::Stub};

#[test]
fn the_demo_finds_what_it_planted() {
    let _alone = alone();
    let report = loadline("demo")
        .exits(0)
        .says("True capacity")
        .says("Gave out first")
        .says("The planted loss was found")
        .report();
    assert_eq!(number(&report["safe_capacity"]), 0.7 * number(&report["last_stable_rate"]));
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
