//! The search and the rules against simulated targets whose limits are known.

mod target;

use std::time::Duration;

use loadline_core::{
    record::{PhaseKind, Report, Verdict},
    rules::{Rules, Signal},
    schedule::Arrivals,
    search::{Policy, Settings},
    units::Rate,
};
use proptest::{prelude::*, test_runner::RngSeed};
use target::{Simulation, Target};

struct Run {
    report: Report,
    seconds: f64,
}

impl Run {
    fn with(target: &Target, seed: u64, settings: Settings, rules: &Rules) -> Self {
        let mut simulation = Simulation::new(target.clone(), seed);
        Self { report: simulation.discover(settings, rules), seconds: simulation.now }
    }

    fn of(target: &Target, seed: u64) -> Self {
        Self::with(target, seed, Settings::default(), &Rules::default())
    }

    fn story(&self) -> String {
        let lines = self.report.phases.iter().map(|phase| {
            let rate = phase.target_rate.map_or(0.0, Rate::get);
            format!(
                "{} {rate}/s {:.1} s: {}\n",
                phase.name,
                phase.window_seconds,
                phase.reason.as_deref().unwrap_or("ok")
            )
        });
        format!("{}found {} in {:.0} s", lines.collect::<String>(), self.report.last_stable_rate, self.seconds)
    }

    #[track_caller]
    fn finds(&self, limit: f64, tolerance: f64, seconds: f64) {
        let close = (self.report.last_stable_rate / limit - 1.0).abs() <= tolerance;
        assert!(
            self.report.verdict == Verdict::Passed && close && self.seconds <= seconds,
            "limit {limit}\n{}",
            self.story()
        );
        let stable = self.report.stable().expect("a passed run has a stable stage");
        assert!(stable.stable && stable.target_rate < self.report.first_unstable_rate, "{}", self.story());
        assert_eq!(self.report.safe_capacity, 0.7 * self.report.last_stable_rate);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_queue_is_found_within_five_percent(slots in 1usize..40, millis in 5u32..100, seed: u64) {
        let service = f64::from(millis) / 1e3;
        prop_assume!(slots as f64 / service >= 50.0);
        let run = Run::of(&Target { jitter: 0.1, ..Target::queue(slots, service) }, seed);
        run.finds(slots as f64 / service, 0.05, 75.0);
        let stable = run.report.stable().expect("a passed run has a stable stage");
        prop_assert!(stable.kind == PhaseKind::Confirm && stable.window_seconds >= 15.0);
    }

    #[test]
    fn a_burst_allowance_does_not_flatter_a_rate_limiter(limit in 50f64..3000.0, burst in 0f64..2.0, seed: u64) {
        let target = Target { limiter: Some((limit, 2.0 + limit * burst)), ..Target::queue(1000, 0.001) };
        let run = Run::of(&target, seed);
        run.finds(limit, 0.05, 75.0);
        prop_assert_eq!(run.report.limiting_signal, Some(Signal::Errors));
    }

    #[test]
    fn a_target_that_stays_sick_is_given_time(slots in 2usize..20, sick_for in 1f64..8.0, seed: u64) {
        Run::of(&Target { sick_for, ..Target::queue(slots, 0.02) }, seed).finds(slots as f64 * 50.0, 0.05, 120.0);
    }

    #[test]
    fn hiccups_and_stray_errors_do_not_pass_for_the_limit(slots in 10usize..30, seed: u64) {
        let noisy = Target { hiccups: Some((5.0, 0.02)), error_share: 0.001, jitter: 0.3, ..Target::queue(slots, 0.02) };
        Run::of(&noisy, seed).finds(slots as f64 * 50.0, 0.05, 120.0);
    }

    #[test]
    fn pauses_that_the_rules_allow_are_not_the_limit(seed: u64) {
        let pausing = Target { hiccups: Some((10.0, 0.05)), ..Target::queue(4, 0.01) };
        let run = Run::of(&pausing, seed);
        prop_assert!(run.report.last_stable_rate > 250.0, "{}", run.story());
    }

    #[test]
    fn a_trickle_of_errors_under_the_limit_is_not_the_limit(seed: u64) {
        Run::of(&Target { error_share: 0.003, ..Target::queue(8, 0.02) }, seed).finds(400.0, 0.05, 200.0);
    }

    #[test]
    fn a_slow_tail_at_any_load_is_not_the_limit(share in 0.02f64..0.09, seed: u64) {
        Run::of(&Target { slow_tail: (share, 0.1), ..Target::queue(10, 0.01) }, seed).finds(1000.0, 0.05, 120.0);
    }

    #[test]
    fn steady_errors_have_no_stable_rate(error_share in 0.08f64..1.0, seed: u64) {
        let run = Run::of(&Target { error_share, ..Target::queue(10, 0.01) }, seed);
        prop_assert_eq!((run.report.verdict, run.report.safe_capacity), (Verdict::Failed, 0.0), "{}", run.story());
    }
}

#[test]
fn nine_runs_in_ten_take_a_minute_or_less() {
    let queues = (1..=30).map(|n| Target { jitter: 0.1, ..Target::queue(5 + n, 0.1 / n as f64) });
    let limiters =
        (1..=30).map(|n| Target { limiter: Some((50.0 * n as f64, 10.0 * n as f64)), ..Target::queue(99, 0.001) });
    let slow = queues.chain(limiters).filter(|target| Run::of(target, 1).seconds > 60.0).count();
    assert!(slow <= 6, "{slow} of 60");
}

/// Each stage waits for a slow observer, so there must be few.
#[test]
fn a_cpu_limit_is_aimed_at_from_the_cpu_that_an_overload_used() {
    for (slots, idle) in [(1, 0.0), (2, 0.02), (7, 0.0), (3, 0.1)] {
        let run = Run::of(&Target { idle_cpu: Some(idle), ..Target::queue(slots, 0.01) }, 1);
        run.finds((0.85 - idle) * slots as f64 / 0.01, 0.025, 70.0);
        let mut narrowing = run.report.phases.iter().filter(|phase| phase.kind == PhaseKind::Refine);
        let aimed = narrowing.nth(1).and_then(|phase| phase.target_rate).map_or(0.0, Rate::get);
        assert!((aimed / (85.0 * slots as f64) - 1.0).abs() < 0.025, "{}", run.story());
    }
}

#[test]
fn a_minutes_burst_allowance_is_seen_through() {
    Run::of(&Target { limiter: Some((50.0, 3000.0)), ..Target::queue(100, 0.001) }, 1).finds(50.0, 0.05, 120.0);
}

#[test]
fn a_fast_target_takes_no_longer() {
    Run::of(&Target::queue(100, 0.005), 1).finds(20_000.0, 0.02, 60.0);
}

#[test]
fn a_slow_target_is_found_within_ten_percent_in_five_minutes() {
    for seed in 0..10 {
        Run::of(&Target { jitter: 0.01 * seed as f64, ..Target::queue(4, 1.0) }, seed).finds(4.0, 0.1, 300.0);
    }
}

#[test]
fn a_loose_objective_does_not_hide_a_growing_backlog() {
    let rules = Rules::default().with_slo(&"p95=5s".parse().unwrap());
    let run = Run::with(&Target::queue(10, 0.02), 1, Settings::default(), &rules);
    run.finds(500.0, 0.02, 60.0);
    assert_eq!(run.report.limiting_signal, Some(Signal::Backlog));
}

#[test]
fn random_arrivals_are_held_to_the_objective() {
    let rules = Rules::default().with_slo(&"p95=30ms".parse().unwrap());
    let run =
        Run::with(&Target { arrivals: Arrivals::Poisson, ..Target::queue(2, 0.01) }, 1, Settings::default(), &rules);
    assert!((110.0..170.0).contains(&run.report.last_stable_rate), "{}", run.story());
    assert!(run.report.latency.p95_ms <= Some(30.0));
    assert_eq!(run.report.limiting_signal, Some(Signal::Slo));
}

#[test]
fn it_searches_downward_from_a_start_that_fails() {
    let settings = Settings { start: Some(Rate::clamped(2000.0)), ..Settings::default() };
    Run::with(&Target::queue(2, 0.02), 1, settings, &Rules::default()).finds(100.0, 0.05, 120.0);
    Run::of(&Target { limiter: Some((3.0, 2.0)), ..Target::queue(10, 0.001) }, 1).finds(3.0, 0.1, 300.0);
}

#[test]
fn a_ceiling_gives_a_confirmed_lower_bound() {
    let settings = Settings { ceiling: Some(Rate::clamped(300.0)), ..Settings::default() };
    let report = Run::with(&Target::queue(10, 0.01), 1, settings, &Rules::default()).report;
    assert_eq!((report.verdict, report.lower_bound, report.last_stable_rate), (Verdict::Passed, true, 300.0));
    assert_eq!((report.first_unstable_rate, report.limiting_signal), (None, None));
}

#[test]
fn the_generators_limit_is_never_the_targets() {
    let run = Run::of(&Target { generator_limit: Some(1000.0), ..Target::queue(100, 0.01) }, 1);
    let report = &run.report;
    assert_eq!((report.verdict, report.safe_capacity), (Verdict::Invalid, 0.0), "{}", run.story());
    assert_eq!((report.limiting_signal, report.first_unstable_rate), (Some(Signal::Generator), None));
    assert!(report.lower_bound && (800.0..=1010.0).contains(&report.last_stable_rate), "{}", run.story());
    let edge = report.unstable().unwrap().target_rate;
    assert_eq!(report.phases.iter().filter(|phase| phase.target_rate == edge).count(), 3);
}

#[test]
fn a_generator_that_only_fails_beyond_the_targets_limit_spoils_nothing() {
    Run::of(&Target { generator_limit: Some(1000.0), ..Target::queue(7, 0.01) }, 1).finds(700.0, 0.05, 60.0);
}

#[test]
fn a_target_that_never_recovers_is_inconclusive() {
    let report = Run::of(&Target { sick_for: 1e6, ..Target::queue(10, 0.02) }, 1).report;
    assert_eq!((report.verdict, report.safe_capacity), (Verdict::Invalid, 0.0));
    assert!(report.invalid_reasons[0].contains("not recovered"));
}

#[test]
fn an_objective_that_no_load_meets_ends_soon() {
    let rules = Rules::default().with_slo(&"p95=1ms".parse().unwrap());
    let run = Run::with(&Target::queue(10, 0.02), 1, Settings::default(), &rules);
    assert!(run.report.verdict == Verdict::Failed && run.seconds < 40.0, "{}", run.story());
}

#[test]
fn fixed_stages_double_and_then_try_midpoints() {
    let policy = Policy::Doubling { stage: Duration::from_secs(60), midpoints: 5 };
    let settings = Settings { policy, start: Some(Rate::clamped(10.0)), ..Settings::default() };
    let report = Run::with(&Target::queue(1, 1.0 / 73.0), 1, settings, &Rules::default()).report;
    let rates = |kind| -> Vec<f64> {
        report
            .phases
            .iter()
            .filter(|phase| phase.kind == kind)
            .filter_map(|phase| phase.target_rate)
            .map(Rate::get)
            .collect()
    };
    assert_eq!(rates(PhaseKind::Stage), [10.0, 20.0, 40.0, 80.0]);
    assert_eq!(rates(PhaseKind::Refine), [60.0, 70.0, 75.0, 72.5]);
    assert_eq!((report.last_stable_rate, report.first_unstable_rate), (72.5, Some(Rate::clamped(75.0))));
    assert_eq!(report.phases[1].planned_seconds, 30.0);
}
