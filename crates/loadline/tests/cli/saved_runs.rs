//! `report`, `compare` and `--junit`, on runs that the binary itself saved.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    sync::LazyLock,
};

use serde_json::{Value, json};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_loadline");

/// The exit code, and standard output followed by standard error.
fn loadline(directory: &Path, words: &str) -> (i32, String) {
    let output = Command::new(BINARY).args(words.split(' ')).current_dir(directory).output().expect("it starts");
    (output.status.code().expect("it exits"), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// The report and JUnit XML of one real run against a server that takes 20 ms.
static RUN: LazyLock<(Value, String)> = LazyLock::new(|| {
    let mut server = Command::new(BINARY)
        .args(["serve", "queue", "--port=0", "--slots=10", "--service-time=20ms", "--exit-on-stdin-close"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("the server starts");
    let mut line = String::new();
    BufReader::new(server.stdout.take().expect("a pipe")).read_line(&mut line).expect("it says where it listens");
    let url = line.trim().trim_start_matches("listening on ");
    // A busy machine can make the generator late, which rightly voids a run.
    let valid = (0..5).map(|_| TempDir::new().expect("a directory")).find(|place| {
        loadline(place.path(), &format!("run {url} --rate 40 --duration 500ms --output out --junit ci/run.xml")).0 == 0
    });
    server.wait().expect("the server ends with its input");
    let place = valid.expect("a valid run");
    let run = fs::read_dir(place.path().join("out")).expect("the output").flatten().next().expect("the run").path();
    let report = serde_json::from_slice(&fs::read(run.join("report.json")).expect("the report")).expect("JSON");
    (report, fs::read_to_string(place.path().join("ci/run.xml")).expect("the JUnit file"))
});

/// Saves the real run as another, called `name`, with its p95 replaced.
fn save(place: &TempDir, name: &str, p95_ms: f64) -> String {
    let mut report = RUN.0.clone();
    (report["run_id"], report["latency"]["p95_ms"]) = (name.into(), p95_ms.into());
    fs::create_dir_all(place.path().join(name)).expect("a directory");
    fs::write(place.path().join(name).join("report.json"), report.to_string()).expect("a file");
    report.to_string()
}

#[test]
fn a_run_writes_junit() {
    assert!(RUN.1.contains("tests=\"1\"") && RUN.1.contains("Passed: 40/s for 500 ms"), "{}", RUN.1);
}

#[test]
fn a_saved_run_is_rendered_and_judged_again_and_never_changed() {
    let place = TempDir::new().unwrap();
    let original = save(&place, "run", 25.0);
    let read = |name| fs::read_to_string(place.path().join(name)).unwrap();
    assert_eq!(loadline(place.path(), "report run").0, 0);
    assert!(read("run/report.html").contains("<h1>Passed"));

    assert_eq!(loadline(place.path(), "report run --slo p95=9s").0, 0);
    // Lateness excuses a miss only when it could account for it, which here would take a median of 20 ms.
    let (code, text) = loadline(place.path(), "report run --slo p50=0.01ms --junit strict.xml");
    assert!(code == 4 && text.contains("against an objective of 0.01 ms"), "{code}: {text}");
    assert!(read("strict.xml").contains("<failure") && read("run/slo-p50-0-01-ms/summary.md").contains("**Failed"));

    let (code, text) = loadline(place.path(), "report run --slo p95=9s --output run");
    assert!(code == 2 && text.contains("holds measurements"), "{code}: {text}");
    assert_eq!(read("run/report.json"), original);
    assert!(read("run/summary.md").contains("**Passed"));
}

#[test]
fn a_directory_of_runs_stands_for_its_newest() {
    let place = TempDir::new().unwrap();
    for name in ["out/20270102-090000", "out/20270101-230000"] {
        save(&place, name, 25.0);
    }
    let (code, text) = loadline(place.path(), "report out");
    assert!(code == 0 && text.contains("Report: out/20270102-090000"), "{code}: {text}");
}

#[test]
fn a_loose_report_gains_only_a_page() {
    let place = TempDir::new().unwrap();
    fs::write(place.path().join("friday.json"), RUN.0.to_string()).unwrap();
    assert_eq!(loadline(place.path(), "report friday.json").0, 0);
    assert!(place.path().join("friday.html").exists());
    assert_eq!(fs::read_dir(place.path()).unwrap().count(), 2);
}

#[test]
fn a_comparison_exits_with_its_verdict() {
    let place = TempDir::new().unwrap();
    for (side, p95_ms) in [("main", 20.0), ("same", 20.2), ("slow", 26.0)] {
        for repeat in 0..3 {
            save(&place, &format!("{side}/{repeat}"), p95_ms + 0.1 * f64::from(repeat));
        }
    }
    fs::write(place.path().join("cut.json"), &RUN.0.to_string()[..300]).unwrap();
    fs::copy(place.path().join("main/1/report.json"), place.path().join("copy.json")).unwrap();
    for (words, expected, part) in [
        ("--baseline main --candidate same", 0, "No regression"),
        ("--baseline main --candidate slow --markdown --output out", 4, "**Regression: p95 +29.9%**"),
        ("--baseline main --candidate slow --tolerance 50% --json", 0, "\"outcome\": \"no_regression\""),
        ("--baseline main/0 --candidate slow/0/report.json", 5, "no significance"),
        ("--baseline main main/1 --candidate slow", 2, "given twice"),
        ("--baseline main copy.json --candidate slow", 2, "as main/1/report.json and copy.json"),
        ("--baseline main --candidate same copy.json", 0, "1 run, which can hide a change"),
        ("--baseline main", 2, "--candidate"),
        ("main/0 slow/0", 0, "2 runs side by side"),
        ("main/0 cut.json", 2, "cut.json: it is empty or cut off"),
    ] {
        let (code, text) = loadline(place.path(), &format!("compare {words}"));
        assert!(code == expected && text.contains(part), "{words} gave {code}: {text}");
    }
    assert!(fs::read_to_string(place.path().join("out/comparison.html")).unwrap().contains("<h1>Regression"));
}

#[test]
fn saved_matrices_are_compared_and_asked_for_a_size() {
    let place = TempDir::new().unwrap();
    for (name, status, safe) in [("heavy", "measured", 4), ("light", "lower-bound", 10)] {
        let matrix = json!({
            "schema_version": "loadline-matrix/v1", "loadline_version": "0.1.0", "matrix_id": name,
            "scenarios": ["fetch"], "cpus": [0.5], "ram_gib": [1], "stage_duration": "auto", "refine_steps": 0,
            "repeats": 1, "seed": 1,
            "entries": [{"scenario": "fetch", "cpus": 0.5, "ram_gib": 1, "repeat": 1, "status": status, "safe_ops_s": safe}],
        });
        fs::create_dir(place.path().join(name)).unwrap();
        fs::write(place.path().join(name).join("matrix.json"), matrix.to_string()).unwrap();
    }
    for (words, expected, part) in [
        ("compare heavy light", 0, "≥ +150.0%"),
        ("compare --baseline heavy --candidate light", 2, "it is a matrix"),
        ("report heavy --need 10", 0, "1.5 CPU, 3 GiB"),
    ] {
        let (code, text) = loadline(place.path(), words);
        assert!(code == expected && text.contains(part), "{words} gave {code}: {text}");
    }
    assert!(place.path().join("heavy/capacity.svg").exists());
}
