use std::fs;

use loadline_core::{
    matrix::Matrix,
    record::{Mode, Report},
    units::Rate,
};
use loadline_report::{MatrixDirectory, html, matrix::MatrixComparison, terminal};
use serde_json::json;

use crate::records::{MARKUP, assert_inert, assert_inert_markdown, discovery, read, scratch, start};

/// In Searchbase's format. Each cell is CPUs, GiB, status and safe rate.
fn matrix(backend: &str, scenario: &str, cells: &[(f64, u32, &str, f64)]) -> Matrix {
    let entries = cells.iter().map(|&(cpus, ram_gib, status, safe)| {
        json!({"scenario": scenario, "cpus": cpus, "ram_gib": ram_gib, "repeat": 1, "status": status,
               "gateway_cpus": "1.0", "gateway_memory": "512m", "safe_ops_s": safe, "peak_worker_mib": 700.0 * cpus,
               "runs": [{"profile": "discover", "report": "run/report.json"}]})
    });
    let directory = tempfile::tempdir().expect("a directory");
    let saved = json!({
        "schema_version": "searchbase-capacity-matrix/v1", "matrix_id": "m", "worker_backend": backend,
        "scenarios": [scenario], "cpus": [0.5, 1, 2, 4], "ram_gib": [1, 2], "stage_duration": "60s",
        "refine_steps": 2, "repeats": 1, "seed": 42, "entries": entries.collect::<Vec<_>>(),
    });
    fs::write(directory.path().join("matrix.json"), saved.to_string()).expect("the file is written");
    MatrixDirectory::open(directory.path()).expect("the matrix loads").1
}

fn heavy(scenario: &str) -> Matrix {
    let cells = [
        (0.5, 1, "measured", 2.0),
        (0.5, 2, "measured", 2.1),
        (1.0, 1, "measured", 4.0),
        (1.0, 2, "measured", 4.0),
        (2.0, 1, "invalid: worker was OOM-killed", 0.0),
        (2.0, 2, "measured", 6.0),
        (4.0, 2, "lower-bound", 7.0),
    ];
    matrix("heavy", scenario, &cells)
}

#[test]
fn a_matrix_saves_its_gains_bounds_and_gaps() {
    let mut matrix = heavy("fetch");
    let directory = MatrixDirectory::create(&scratch("matrix"), &mut matrix, start()).unwrap();
    directory.save(&matrix, Some(Rate::clamped(5.0))).unwrap();
    assert!(directory.path().ends_with("matrix-heavy-20260924-151828-078366"));
    assert_eq!(MatrixDirectory::open(directory.path()).unwrap().1, matrix);
    assert_eq!(
        read(directory.path(), "capacity.csv").lines().collect::<Vec<_>>(),
        [
            "scenario,cpus,ram_gib,valid_repeats,total_repeats,safe_ops_s,lower_bound,peak_worker_mib,cpu_gain_pct,\
             ram_gain_pct,two_replica_proxy_ops_s,horizontal_proxy_wins",
            "fetch,0.5,1,1,1,2.000,False,350.000,,,,",
            "fetch,0.5,2,1,1,2.100,False,350.000,,5.0,,",
            "fetch,1,1,1,1,4.000,False,700.000,100.0,,,",
            "fetch,1,2,1,1,4.000,False,700.000,90.5,0.0,4.000,False",
            "fetch,2,1,0,1,,,,,,,",
            "fetch,2,2,1,1,6.000,False,1400.000,50.0,,8.000,True",
            "fetch,4,1,0,0,,,,,,,",
            "fetch,4,2,1,1,7.000,True,2800.000,,,,",
        ]
    );
    let (svg, summary) = (read(directory.path(), "capacity.svg"), read(directory.path(), "summary.md"));
    for part in [">6/s H<", ">≥ 7/s<", ">C +90.5% · M +0.0%<", ">peak 1.37 GiB<", ">missing<", "was not measured"] {
        assert!(svg.contains(part), "{part}");
    }
    for part in ["Smallest for 5/s: fetch: 2 CPU, 2 GiB", "| 3 | 1.5 CPU, 3 GiB | projected |", "1 run still to do"] {
        assert!(summary.contains(part), "{part} in {summary}");
    }
}

#[test]
fn a_scenarios_name_stays_text() {
    let path = scratch("matrix-markup");
    MatrixDirectory::at(&path).save(&heavy(MARKUP), None).unwrap();
    assert_inert(&read(&path, "matrix.html"));
    assert_inert(&read(&path, "capacity.svg"));
    assert!(!read(&path, "capacity.svg").contains('\u{1b}'));
    assert_inert_markdown(&read(&path, "summary.md"));
    assert!(read(&path, "capacity.csv").contains("\n\"'=1+1"));
}

#[test]
fn two_matrices_compare_cell_by_cell_and_keep_their_bounds() {
    let cells = [(0.5, 1, "measured", 5.0), (1.0, 1, "lower-bound", 10.0), (4.0, 2, "lower-bound", 10.0)];
    let document = MatrixComparison::of(&heavy("fetch"), &matrix("light", "fetch", &cells)).document();
    fs::write(scratch("matrices").join("comparison.html"), html::render(&document)).unwrap();
    let text = terminal::render(&document).split_whitespace().collect::<Vec<_>>().join(" ");
    for row in [
        "0.5 CPU, 1 GiB 2/s 5/s +150.0%",
        "1 CPU, 1 GiB 4/s ≥ 10/s ≥ +150.0%",
        "1 CPU, 2 GiB 4/s missing –",
        "4 CPU, 2 GiB ≥ 7/s ≥ 10/s –",
        "light is higher in 2 of 8 cells, lower in 0",
    ] {
        assert!(text.contains(row), "{row} in {text}");
    }
}

#[test]
fn idle_sessions_are_never_worded_as_rates() {
    let mut matrix = heavy("hold");
    for entry in &mut matrix.entries {
        entry.record_discovery(&Report { mode: Mode::Idle, ..discovery() }, "report.json", "api");
    }
    let summary = loadline_report::matrix::document(&matrix, Some(Rate::clamped(500.0)));
    assert!(terminal::render(&summary).contains("Smallest for 500 sessions"));
    for document in [summary, MatrixComparison::of(&matrix, &matrix).document()] {
        let page = html::render(&document).replace("</", "");
        assert!(page.contains("693 sessions") && !page.contains("0/s") && !page.contains("3/s"), "{page}");
    }
}
