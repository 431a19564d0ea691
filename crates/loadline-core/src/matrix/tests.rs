use super::*;
use crate::record::{Latency, Profile, StageRecord};

fn amounts(values: &[f64]) -> Vec<Amount> {
    values.iter().map(|&value| Amount(value)).collect()
}

fn matrix(cpus: &[f64], ram_gib: &[f64], repeats: u32) -> Matrix {
    let scenarios = vec!["fetch".to_owned()];
    Matrix { scenarios, cpus: amounts(cpus), ram_gib: amounts(ram_gib), repeats, seed: 42, ..Matrix::default() }
}

fn entry(cpus: f64, ram_gib: f64, repeat: u32, status: CellStatus, safe: f64) -> Entry {
    let trial = MatrixTrial { scenario: "fetch".to_owned(), cpus: Amount(cpus), ram_gib: Amount(ram_gib), repeat };
    Entry { status, safe_ops_s: Some(safe), ..Entry::begun(trial) }
}

fn cell(matrix: &Matrix, cpus: f64, ram_gib: f64) -> GridCell {
    matrix.cells().into_iter().find(|cell| cell.is_at("fetch", Amount(cpus), Amount(ram_gib))).unwrap()
}

#[test]
fn the_order_depends_on_the_seed_alone_and_holds_each_trial_once() {
    let order = matrix(&[0.5, 1.0, 2.0], &[1.0, 2.0], 2).order();
    assert_eq!(order.len(), 12);
    assert!(order.iter().all(|trial| order.iter().filter(|other| *other == trial).count() == 1));
    assert_eq!(order, matrix(&[2.0, 1.0, 0.5, 1.0], &[2.0, 1.0], 2).order());
    assert_ne!(order, Matrix { seed: 43, ..matrix(&[0.5, 1.0, 2.0], &[1.0, 2.0], 2) }.order());
}

#[test]
fn resuming_repeats_only_what_did_not_finish() {
    let mut matrix = matrix(&[0.5, 1.0], &[1.0, 2.0], 1);
    let order = matrix.order();
    for (trial, status) in
        order.iter().zip([CellStatus::Measured, CellStatus::Failed("OOM".into()), CellStatus::Incomplete])
    {
        matrix.record(Entry { status, ..Entry::begun(trial.clone()) });
    }
    let mut saved: Matrix = serde_json::from_str(&serde_json::to_string(&matrix).unwrap()).unwrap();
    assert_eq!(saved.remaining(), order[2..]);
    saved.record(Entry { status: CellStatus::LowerBound, ..Entry::begun(order[2].clone()) });
    assert_eq!((saved.remaining(), saved.entries.len()), (order[3..].to_vec(), 3));
}

#[test]
fn a_cell_is_the_median_of_its_valid_repeats_and_missing_without_one() {
    let mut matrix = matrix(&[1.0, 2.0, 4.0], &[2.0], 4);
    matrix.entries = vec![
        entry(1.0, 2.0, 1, CellStatus::Measured, 10.0),
        entry(1.0, 2.0, 2, CellStatus::Failed("invalid".into()), 0.0),
        entry(1.0, 2.0, 3, CellStatus::Measured, 13.0),
        entry(1.0, 2.0, 4, CellStatus::Incomplete, 99.0),
        entry(2.0, 2.0, 1, CellStatus::Failed("OOM".into()), 0.0),
        entry(4.0, 2.0, 1, CellStatus::Measured, 30.0),
    ];
    let first = cell(&matrix, 1.0, 2.0);
    assert_eq!((first.safe.unwrap().rate, first.valid_repeats, first.total_repeats), (11.5, 2, 4));
    assert_eq!((cell(&matrix, 2.0, 2.0).safe, cell(&matrix, 2.0, 2.0).remark.unwrap()), (None, "OOM".to_owned()));
    assert_eq!(cell(&matrix, 4.0, 2.0).cpu_gain, None, "a gain does not reach over a missing cell");
}

fn square(corner: CellStatus) -> Matrix {
    let mut matrix = matrix(&[0.5, 1.0], &[1.0, 2.0], 1);
    matrix.entries = vec![
        entry(0.5, 1.0, 1, corner, 8.0),
        entry(0.5, 2.0, 1, CellStatus::Measured, 8.0),
        entry(1.0, 1.0, 1, CellStatus::Measured, 16.0),
        entry(1.0, 2.0, 1, CellStatus::Measured, 12.0),
    ];
    matrix
}

#[test]
fn gains_compare_with_the_next_lower_setting_and_h_with_two_halves() {
    let large = cell(&square(CellStatus::Measured), 1.0, 2.0);
    assert_eq!((large.cpu_gain, large.ram_gain), (Some(0.5), Some(-0.25)));
    assert_eq!((large.two_replica_proxy, large.horizontal_wins()), (Some(16.0), Some(true)));
}

#[test]
fn nothing_is_worked_out_from_a_lower_bound() {
    let matrix = square(CellStatus::LowerBound);
    assert_eq!(cell(&matrix, 1.0, 1.0).cpu_gain, None);
    assert_eq!(cell(&matrix, 0.5, 2.0).ram_gain, None);
    assert_eq!(cell(&matrix, 1.0, 2.0).horizontal_wins(), None);
}

#[test]
fn a_need_names_the_smallest_cell_that_carries_it() {
    let need = |rate| square(CellStatus::Measured).need(Rate::clamped(rate)).remove(0);
    let smallest = need(16.0).smallest.unwrap();
    assert_eq!((smallest.cpus.get(), smallest.ram_gib.get()), (1.0, 1.0));
    assert_eq!(need(17.0).smallest, None);
    assert_eq!(need(17.0).projections.iter().map(|found| found.replicas).collect::<Vec<_>>(), [3, 3, 2, 2]);
}

#[test]
fn probes_narrow_the_bracket_and_are_held_to_the_baseline() {
    let discovery = Report {
        profile: Profile::Discover,
        verdict: Verdict::Passed,
        sizing: true,
        safe_capacity: 70.0,
        first_unstable_rate: Some(Rate::clamped(200.0)),
        baseline_p95_ms: Some(10.0),
        stable_stage: Some(0),
        stages: vec![StageRecord { target_rate: Some(Rate::clamped(100.0)), ..StageRecord::default() }],
        ..Report::default()
    };
    let mut entry = Entry::begun(matrix(&[1.0], &[1.0], 1).order().remove(0));
    entry.record_discovery(&discovery, "discovery", "api");
    for (expected, p95) in [(150.0, 12.0), (175.0, 45.0)] {
        let rate = entry.next_probe(2).unwrap();
        assert_eq!(rate.get(), expected);
        let latency = Latency { p95_ms: Some(p95), ..Latency::default() };
        let probe = Report { verdict: Verdict::Passed, throughput: expected, latency, ..Report::default() };
        entry.record_probe(rate, &probe, &format!("probe at {expected}"));
    }
    assert_eq!((entry.next_probe(2), entry.first_unstable_target), (None, Some(175.0)));
    assert_eq!((entry.safe_ops_s, entry.representative_report.unwrap()), (Some(105.0), "probe at 150".to_owned()));
}
