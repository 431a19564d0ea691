use statrs::distribution::{ContinuousCDF, Normal};

use super::*;
use crate::{record::Latency, tally::Requests, units::Rate};

fn discovery(safe_capacity: f64) -> Report {
    Report { profile: Profile::Discover, verdict: Verdict::Passed, sizing: true, safe_capacity, ..Report::default() }
}

fn fixed(p95_ms: f64) -> Report {
    Report {
        profile: Profile::Fixed,
        verdict: Verdict::Passed,
        latency: Latency { p95_ms: Some(p95_ms), ..Latency::default() },
        requests: Requests { scheduled: 10_000, succeeded: 10_000, failed: 0, missed: 0 },
        ..Report::default()
    }
}

fn judged(baseline: &[Report], candidate: &[Report]) -> Comparison {
    compare(&baseline.iter().collect::<Vec<_>>(), &candidate.iter().collect::<Vec<_>>(), DEFAULT_TOLERANCE)
}

fn three(run: impl Fn(f64) -> Report, around: f64) -> [Report; 3] {
    [0.99, 1.0, 1.01].map(|noise| run(around * noise))
}

/// How many of 1,000 comparisons end in `outcome`, with 5% noise in every run.
fn simulate(run: fn(f64) -> Report, runs: usize, factor: f64, outcome: ComparisonOutcome) -> usize {
    let (mut random, noise) = (fastrand::Rng::with_seed(5), Normal::new(1.0, 0.05).unwrap());
    let mut side = |mean: f64| (0..runs).map(|_| run(mean * noise.inverse_cdf(random.f64()))).collect::<Vec<_>>();
    (0..1000).filter(|_| judged(&side(100.0), &side(100.0 * factor)).outcome == outcome).count()
}

#[test]
fn noise_rarely_raises_an_alarm_and_a_regression_rarely_escapes() {
    for (name, run, worse) in [("capacity", discovery as fn(f64) -> Report, 0.8), ("p95", fixed, 1.2)] {
        for (runs, floor) in [(5, 950), (3, 900)] {
            let alarms = simulate(run, runs, 1.0, ComparisonOutcome::Regression);
            let passes = simulate(run, runs, 1.0, ComparisonOutcome::NoRegression);
            let caught = simulate(run, runs, worse, ComparisonOutcome::Regression);
            println!("{name}, {runs} runs a side: {alarms} false alarms, {passes} passes, {caught} caught, of 1000");
            assert!(alarms <= 50 && passes >= floor && caught >= floor);
        }
    }
}

#[test]
fn a_sure_change_within_the_tolerance_passes() {
    assert_eq!(judged(&three(discovery, 100.0), &three(discovery, 94.0)).outcome, ComparisonOutcome::NoRegression);
    let better = judged(&three(discovery, 100.0), &three(discovery, 150.0));
    assert_eq!(
        (better.outcome, better.differences[0].finding),
        (ComparisonOutcome::NoRegression, MetricVerdict::Better)
    );
}

#[test]
fn one_run_against_one_shows_a_change_and_claims_nothing() {
    let comparison = judged(&[discovery(100.0)], &[discovery(50.0)]);
    let change = comparison.differences[0].change.unwrap();
    assert!((change.estimate + 0.5).abs() < 1e-9);
    assert_eq!((comparison.outcome, change.interval), (ComparisonOutcome::Inconclusive, None));
}

#[test]
fn runs_too_noisy_to_show_a_regression_do_not_pass() {
    let wild = [50.0, 100.0, 200.0].map(discovery);
    assert_eq!(judged(&wild, &wild).outcome, ComparisonOutcome::Inconclusive);
}

#[test]
fn a_lower_bound_proves_only_what_it_can() {
    let bounded = |rate| Report { lower_bound: true, ..discovery(rate) };
    for (baseline, candidate, outcome) in [
        (three(discovery, 100.0), three(bounded, 50.0), ComparisonOutcome::Inconclusive),
        (three(discovery, 100.0), three(bounded, 100.0), ComparisonOutcome::NoRegression),
        (three(bounded, 100.0), three(discovery, 50.0), ComparisonOutcome::Regression),
        (three(bounded, 100.0), three(discovery, 200.0), ComparisonOutcome::Inconclusive),
        (three(bounded, 100.0), three(bounded, 100.0), ComparisonOutcome::Inconclusive),
    ] {
        assert_eq!(judged(&baseline, &candidate).outcome, outcome);
    }
}

#[test]
fn a_candidate_with_no_stable_rate_is_a_regression() {
    let unstable = |_| Report { verdict: Verdict::Failed, ..discovery(0.0) };
    let comparison = judged(&three(discovery, 100.0), &three(unstable, 0.0));
    assert_eq!(
        (comparison.outcome, comparison.differences[0].change.unwrap().estimate),
        (ComparisonOutcome::Regression, -1.0)
    );
}

#[test]
fn new_errors_are_a_regression_and_a_stray_one_is_not() {
    let failing = |failed| Report {
        requests: Requests { scheduled: 10_000, succeeded: 10_000 - failed, failed, missed: 0 },
        ..fixed(10.0)
    };
    assert_eq!(judged(&three(fixed, 10.0), &[190, 200, 210].map(failing)).outcome, ComparisonOutcome::Regression);
    assert_eq!(judged(&three(fixed, 10.0), &[0, 1, 0].map(failing)).outcome, ComparisonOutcome::NoRegression);
}

#[test]
fn an_invalid_run_is_left_out_and_forbids_a_pass() {
    let mut candidate = three(discovery, 100.0).to_vec();
    candidate.push(Report { verdict: Verdict::Invalid, ..discovery(0.0) });
    let comparison = judged(&three(discovery, 100.0), &candidate);
    assert_eq!((comparison.outcome, comparison.candidate_runs), (ComparisonOutcome::Inconclusive, 3));
    assert_eq!(comparison.differences[0].finding, MetricVerdict::WithinTolerance);
}

#[test]
fn runs_at_another_rate_prove_nothing() {
    let mut candidate = three(fixed, 50.0);
    candidate.iter_mut().for_each(|run| run.settings.rate = Some(Rate::clamped(900.0)));
    let comparison = judged(&three(fixed, 10.0), &candidate);
    assert_eq!((comparison.outcome, comparison.unlike_workload), (ComparisonOutcome::Inconclusive, vec!["rate"]));
}
