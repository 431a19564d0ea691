use rustix::process::Signal;
use serde_json::json;

use crate::{
    command::*,
    stub::{Stub, response},
};

#[test]
fn a_signal_leaves_a_whole_report_marked_invalid() {
    for signal in [Signal::INT, Signal::TERM] {
        let server = Stub::start(|number, _| if number < 10 { response(200, "", "") } else { String::new() });
        let running = Running::start(&format!("run {} --rate 20 --duration 10m --timeout 10m", server.url));
        wait_until("requests are hanging", || server.requests().len() > 12);
        running.signal(signal);
        let ended = running.wait().exits(130);
        let report = ended.report();
        let [_, succeeded, failed, _] = counts(&report);
        assert_eq!((succeeded, &report["errors"]["unfinished"]), (10, &json!(failed)));
        assert_eq!((&report["invalid_reasons"], &report["safe_capacity"]), (&json!(["run interrupted"]), &json!(0.0)));
        assert!(ended.file("summary.md").contains("Interrupted") && ended.file("samples.csv").lines().count() > 1);
    }
}

#[test]
fn finished_stages_survive_sigkill() {
    let server = Served::start("queue --slots 100");
    let running = Running::start(&format!("discover {} --stage-duration 1s --slo p95=5s", server.url));
    wait_until("two stages have passed", || running.stderr().matches(" stable").count() >= 2);
    running.signal(Signal::KILL);
    let report = running.wait().report();
    assert!(
        report["phases"].as_array().unwrap().iter().any(|stage| stage["name"] == "stage" && stage["stable"] == true)
    );
    assert_eq!((&report["verdict"], &report["safe_capacity"]), (&json!("invalid"), &json!(0.0)));
}
