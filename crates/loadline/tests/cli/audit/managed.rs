//! The stack that the built-in sender file declares.

use std::net::TcpStream;

use super::*;
use crate::command::{alone, number};

#[test]
fn with_no_flags_three_stand_ins_are_started_audited_and_removed() {
    let _alone = alone();
    let ended = begin("cronlite", &[]).wait().exits(0).says("in 10 executions (the built-in stand-in for cronlite)");
    let record = record(&ended);
    assert_eq!(number(&record["watched"]["quiet_ms"]), 3000.0);
    let instances: BTreeSet<_> = texts(&record["observations"]["metrics"], "instance").into_iter().collect();
    assert_eq!(instances.len(), 3);
    assert!(instances.into_iter().all(|address| TcpStream::connect(address).is_err()));
}

#[test]
fn a_stand_in_is_never_given_the_real_senders_database() {
    let variables = [("CRONLITE_BENCHMARK_DATABASE_URL", "postgres://127.0.0.1:1/real")];
    begin("cronlite --stack process --scenario control-plane", &variables).wait().exits(0);
}

#[test]
fn without_docker_the_scenarios_are_skipped() {
    let empty = TempDir::new().unwrap();
    let ended = begin("cronlite --start-compose --diagnostic", &[("PATH", empty.path().to_str().unwrap())]).wait();
    assert_eq!(texts(&record(&ended.exits(5).says("Docker"))["scenarios"], "status"), ["skipped"]);
}

#[test]
fn deletion_needs_every_gate_and_a_project_of_ours() {
    let empty = TempDir::new().unwrap();
    let cases = [
        ("--start-compose --cleanup-environment", "--allow-disruptive"),
        ("--cleanup-environment --allow-disruptive", "--start-compose"),
        ("--start-compose --cleanup-environment --allow-disruptive --compose-project shop", "cronlite-benchmark-"),
        ("--compose-project cronlite-benchmark-a", "--start-compose"),
        ("--start-compose --compose-file none.yaml", "none.yaml"),
        ("--stack process --base-url 127.0.0.1:1", "--base-url"),
        ("--diagnostic", "--database-url"),
    ];
    for (flags, remedy) in cases {
        let path = [("PATH", empty.path().to_str().unwrap())];
        begin(&format!("cronlite {flags}"), &path).wait().exits(2).says(remedy);
    }
}
