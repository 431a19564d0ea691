use super::*;
use crate::{
    record::Latency,
    tally::{OperationTally, Tally},
};

fn stage(kind: StageKind, rate: f64, seconds: f64, millis: u64, breach: Option<Signal>) -> StageRecord {
    let mut tally = Tally::default();
    (0..200).for_each(|_| tally.succeed(Duration::from_millis(millis)));
    StageRecord {
        kind,
        target_rate: Some(Rate::clamped(rate)),
        achieved_rate: rate,
        planned_seconds: seconds,
        window_seconds: seconds,
        stable: breach.is_none(),
        breaches: breach.map(|signal| Breach::new(signal, "too slow")).into_iter().collect(),
        operations: vec![OperationTally { tally, ..OperationTally::named("get") }],
        ..StageRecord::default()
    }
}

/// Stable at 390/s with a p95 of 18 ms. Its edge at 400/s breaks `edge`.
fn discovery(edge: Signal) -> Report {
    let stages = vec![
        stage(StageKind::Stage, 100.0, 2.0, 10, None),
        stage(StageKind::Stage, 200.0, 2.0, 12, None),
        stage(StageKind::Stage, 400.0, 2.0, 40, Some(edge)),
        stage(StageKind::Recovery, 250.0, 2.0, 12, None),
        stage(StageKind::Refine, 300.0, 2.0, 16, None),
        stage(StageKind::Confirm, 390.0, 15.0, 18, None),
    ];
    let mut report = Report { profile: Profile::Discover, sizing: true, stages, ..Report::default() };
    conclude(
        &mut report,
        &SearchResult { stable: Some(5), unstable: Some(2), ..SearchResult::default() },
        Ending::Finished,
    );
    report
}

fn steady(profile: Profile, stage: StageRecord) -> Report {
    let mut report = Report { profile, stages: vec![stage], ..Report::default() };
    let finding = fixed_finding(&report.stages);
    conclude(&mut report, &finding, Ending::Finished);
    report
}

fn under(report: &Report, slo: &str) -> Report {
    judge_again(report, &slo.parse().unwrap()).unwrap()
}

#[test]
fn a_stricter_objective_claims_only_a_rate_that_ran_and_passes_it() {
    let report = under(&discovery(Signal::Latency), "p95=14ms");
    assert_eq!((report.last_stable_rate, report.first_unstable_rate.unwrap().get()), (200.0, 300.0));
    assert_eq!((report.safe_capacity, report.limiting_signal), (140.0, Some(Signal::Slo)));
    assert!(report.notes[1].contains("coarse: the limit may lie up to 50%") && report.notes[2].contains("unconfirmed"));

    let report = under(&discovery(Signal::Latency), "p95=5ms");
    assert_eq!((report.verdict, report.safe_capacity), (Verdict::Failed, 0.0));
}

#[test]
fn a_looser_objective_gives_a_lower_bound_unless_another_rule_holds_the_edge() {
    let report = under(&discovery(Signal::Latency), "p95=1s");
    assert_eq!((report.last_stable_rate, report.lower_bound, report.first_unstable_rate), (390.0, true, None));
    assert!(report.notes[1].contains("has become a lower bound"));

    let report = under(&discovery(Signal::Backlog), "p95=1s");
    assert_eq!((report.lower_bound, report.limiting_signal, report.notes.len()), (false, Some(Signal::Backlog), 1));
}

#[test]
fn an_error_objective_leaves_the_relative_latency_rule_in_force() {
    let report = under(&discovery(Signal::Latency), "errors=5%");
    assert_eq!((report.last_stable_rate, report.limiting_signal), (390.0, Some(Signal::Latency)));
}

#[test]
fn a_fixed_run_passes_or_fails_on_its_totals() {
    let passed = steady(Profile::Fixed, stage(StageKind::Stage, 100.0, 2.0, 30, None));
    assert_eq!(under(&passed, "p95=20ms").verdict, Verdict::Failed);
    let mut failed = steady(Profile::Fixed, stage(StageKind::Stage, 100.0, 2.0, 30, Some(Signal::Slo)));
    failed.rules = Rules::default().with_slo(&"p95=20ms".parse().unwrap());
    assert_eq!(under(&failed, "p95=40ms").verdict, Verdict::Passed);
}

#[test]
fn a_soak_fails_on_two_slow_intervals_that_its_totals_hide() {
    let mut report = steady(Profile::Soak, stage(StageKind::Stage, 100.0, 600.0, 10, None));
    let sample = |p95| Sample {
        seconds: 1.0,
        achieved_rate: 100.0,
        latency: Latency { p95_ms: Some(p95), ..Latency::default() },
        ..Sample::default()
    };
    report.samples = [10.0, 19.0, 10.0, 19.0].map(sample).to_vec();
    assert_eq!(under(&report, "p95=15ms").verdict, Verdict::Passed);
    report.samples.push(sample(19.0));
    assert_eq!(under(&report, "p95=15ms").verdict, Verdict::Failed);
}

#[test]
fn a_soak_that_was_left_early_cannot_pass() {
    let stage =
        StageRecord { window_seconds: 20.0, ..stage(StageKind::Stage, 100.0, 600.0, 30, Some(Signal::Latency)) };
    let report = under(&steady(Profile::Soak, stage), "p95=1s");
    assert_eq!(report.verdict, Verdict::Invalid);
    assert!(report.invalid_reasons[0].contains("left early"));
}

#[test]
fn what_cannot_be_judged_is_refused() {
    let valid = discovery(Signal::Latency);
    for (report, refusal) in [
        (Report { verdict: Verdict::Invalid, ..valid.clone() }, Unjudgeable::Invalid),
        (Report { stages: Vec::new(), ..valid.clone() }, Unjudgeable::NoHistograms),
        (Report { mode: Mode::Closed, ..valid.clone() }, Unjudgeable::ClosedLoop),
        (under(&valid, "p95=1s"), Unjudgeable::NotOriginal),
    ] {
        assert_eq!(judge_again(&report, &"p95=2s".parse().unwrap()), Err(refusal));
    }
}
