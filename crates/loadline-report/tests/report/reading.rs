use std::fs;

use loadline_core::{
    compare::ComparedMetric,
    record::{Report, Verdict},
};
use loadline_report::{ReadError, RunDirectory, Saved, to_json};
use serde_json::{Value, json};

use crate::records::{discovery, invalid, scratch};

fn read(bytes: impl AsRef<[u8]>) -> Result<Report, ReadError> {
    let directory = tempfile::tempdir().expect("a directory");
    let path = directory.path().join("theirs.json");
    fs::write(&path, bytes).expect("the file is written");
    Saved::read(&path)?.run().cloned()
}

/// As Searchbase's runner writes it, with the optional fields left out.
fn searchbase() -> Value {
    let stage = |name, rate: f64, minute: u32, stable| {
        let at = |minute| format!("2026-09-24T15:{minute}:00Z");
        json!({"name": name, "target_rate": rate, "started_at": at(minute), "ended_at": at(minute + 1),
               "achieved_rate": rate.min(7.5), "stable": stable})
    };
    json!({
        "schema_version": "searchbase-load-report/v1", "run_id": "1", "suite": "searchbase-core",
        "scenario": "worker-static", "profile": "discover", "comparable": false, "instance_label": "co-located",
        "started_at": "2026-09-24T15:10:00Z", "finished_at": "2026-09-24T17:15:00+02:00",
        "detected_cpus": 8, "detected_memory_bytes": 0,
        "phases": [stage("warmup", 4.0, 10, false), stage("stage", 4.0, 11, true), stage("stage", 8.0, 12, false),
                   stage("refine", 6.0, 13, true), stage("cooldown", 0.0, 14, false)],
        "throughput": 5.5, "latency": {"count": 1000, "p50_ms": 200, "p95_ms": 410.5, "p99_ms": 900},
        "errors": {"http_502": 5, "total": 5}, "samples": null, "last_stable_rate": 6, "safe_capacity": 4.2,
        "resource_per_successful_operation": {"cpu_seconds": 0.4},
    })
}

#[test]
fn searchbases_own_report_keeps_its_figures_and_gains_a_verdict() {
    let report = read(searchbase().to_string()).unwrap();
    assert_eq!((report.verdict, report.safe_capacity, report.lower_bound), (Verdict::Passed, 4.2, false));
    assert_eq!((report.stable_stage, report.first_unstable_rate.unwrap().get()), (Some(3), 8.0));
    assert_eq!(
        [ComparedMetric::P95Ms, ComparedMetric::ErrorRate].map(|metric| metric.read(&report).unwrap().value),
        [410.5, 0.005]
    );
}

#[test]
fn searchbases_unsaid_lower_bound_and_invalidity_are_worked_out() {
    let mut theirs = searchbase();
    theirs["phases"][2]["stable"] = true.into();
    theirs["samples"] = json!([{"at": "2026-09-24T15:12:05Z", "stage": "stage", "target_rate": 8, "errors": 0,
        "latency": {"count": 40, "p50_ms": 0, "p95_ms": 300}, "components": {"fixture": {"working_set_bytes": 9}}}]);
    let report = read(theirs.to_string()).unwrap();
    assert!(report.lower_bound);
    assert_eq!((report.stages[2].latency.p50_ms, report.stages[2].latency.p95_ms), (None, Some(300.0)));
    assert_eq!(report.stages[2].components["fixture"].role, loadline_core::resources::Role::Support);

    theirs["invalid_reasons"] = json!(["run interrupted"]);
    assert_eq!(ComparedMetric::SafeCapacity.read(&read(theirs.to_string()).unwrap()), None);
}

#[test]
fn a_report_saved_by_a_windows_shell_reads_the_same() {
    let text = format!("\u{feff}{}", to_json(&discovery()).replace('\n', "\r\n"));
    assert_eq!(read(&text).unwrap(), discovery());
    assert_eq!(read(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), discovery());
}

#[test]
fn a_file_that_is_no_report_is_refused_by_name_with_the_reason() {
    let whole = to_json(&discovery());
    for (text, reason) in [
        (&whole[..500], "cut off"),
        ("", "empty"),
        ("at,stage\n", "not JSON"),
        ("{\"metrics\": {}}", "no `schema_version`"),
        ("[1, 2]", "no `schema_version`"),
        ("{\"schema_version\": \"1.0\"}", "missing field `run_id`"),
        ("{\"schema_version\": \"7\"}", "\"7\" is not that of a load report"),
        (&whole.replace("loadline-report/v1", "loadline-report/v2"), "newer than the loadline-report/v1"),
        ("{\"schema_version\": \"searchbase-load-report/v1\"}", "missing field `scenario`"),
        (&whole.replace("\"safe_capacity\": 693.0,", ""), "missing field `safe_capacity`"),
    ] {
        let message = read(text).unwrap_err().to_string();
        assert!(message.contains("theirs.json") && message.contains(reason), "{message}");
    }
}

#[test]
fn a_directory_of_runs_gives_each_of_them() {
    let output = scratch("several");
    assert!(Saved::read_all(&output).unwrap_err().to_string().contains("holds no report.json"));
    for report in [discovery(), Report { scenario: "weekend".to_owned(), ..invalid() }] {
        RunDirectory::create(&output, &report).unwrap().checkpoint(&report).unwrap();
    }
    let verdicts: Vec<_> = Saved::read_all(&output).unwrap().iter().map(|saved| saved.run().unwrap().verdict).collect();
    assert_eq!(verdicts, [Verdict::Passed, Verdict::Invalid]);
}
