//! Soaks, spikes and faults.

use serde_json::json;

use crate::{
    command::*,
    stub::{Stub, response},
};

#[test]
#[cfg(target_os = "linux")]
fn a_soak_fails_on_memory_that_would_run_out_within_a_day() {
    let _alone = alone();
    let soak = |flags| {
        let server = Served::start(&format!("queue --slots 100 {flags}"));
        loadline(&format!("run {} --profile soak --rate 100 --duration 13s --slo p95=5s", server.url))
    };
    let (leaking, sound) = std::thread::scope(|scope| {
        let leaking = scope.spawn(|| soak("--leak 100000"));
        let sound = soak("");
        (leaking.join().unwrap(), sound)
    });
    let drift = &leaking.exits(4).says("growth of").says("would reach its limit").report()["drift"]["memory"]["target"];
    assert!((80_000.0..130_000.0).contains(&number(&drift["bytes_per_operation"])), "{drift}");
    assert_eq!(sound.exits(0).says("no steady growth").report()["drift"]["memory"]["target"]["growing"], false);
}

#[test]
fn a_spike_is_followed_until_its_backlog_has_gone() {
    let _alone = alone();
    // A second at 250/s leaves 150 waiting, which the spare 50/s clears in three more.
    let server = Served::start("queue --slots 2 --service-time 20ms");
    let words = format!("run {} --profile spike --rate 50 --spike-rate 250 --duration 1s --slo p95=200ms", server.url);
    let report = loadline(&words).exits(0).says("Time to recover").report();
    assert!((2.0..6.0).contains(&number(&report["recovery"]["seconds"])), "{}", report["recovery"]);
}

#[test]
fn a_target_that_never_recovers_fails_its_spike() {
    let server = Stub::start(|number, _| response(if number < 60 { 200 } else { 503 }, "", ""));
    let words = format!("run {} --profile spike --rate 40 --duration 500ms", server.url);
    let report = loadline(&words).exits(4).says("never recovered").report();
    assert_eq!((&report["recovery"]["seconds"], &report["safe_capacity"]), (&json!(null), &json!(0.0)));
}

#[test]
fn a_fault_under_load_shows_its_errors_and_the_time_to_recover() {
    let _alone = alone();
    let plan = PlanFile::new(
        r#"
stack: {services: {api: {command: [loadline, serve, queue, --listen, "{{ stack.listen }}"]}}}
operations: {get: {http: "{{ targets.api }}"}}
slo: {p95: 2s}
scenarios:
  crash: {faults: [{kill: api, at: 1s, for: 1s}]}
"#,
    );
    for (flags, remedy) in [
        ("", "--allow-disruptive"),
        ("--allow-disruptive --stack none", "services that it started"),
        ("--allow-disruptive --profile discover", "--rate N"),
        ("--allow-disruptive --duration 2s", "--duration"),
    ] {
        loadline(&format!("run {} {flags}", plan.path)).exits(2).says(remedy);
    }
    let report = loadline(&format!("run {} --rate 50 --duration 8s --allow-disruptive", plan.path))
        .exits(4)
        .says("kill api")
        .report();
    assert!(
        counts(&report)[2] >= 40 && (0.9..4.0).contains(&number(&report["recovery"]["seconds"])),
        "{}",
        report["recovery"]
    );
    assert_eq!((&report["faults"][0]["landed"], &report["invalid_reasons"]), (&json!(true), &json!([])));
}
