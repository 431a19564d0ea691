//! The search and the rules against simulated targets whose limits are known.

mod drawn;
mod idle;
mod simulation;
mod target;

use std::time::Duration;

use loadline_core::{
    record::{StageKind, Verdict},
    rules::{Rules, Signal},
    schedule::Arrivals,
    search::{Policy, SearchSettings},
    units::Rate,
};
use simulation::{Plan, Run};
use target::{Allowance, Harm, Law, Target};

impl Run {
    #[track_caller]
    fn finds(&self, limit: f64, tolerance: f64, seconds: f64) -> &Self {
        let (report, story) = (&self.report, self.story());
        let is_close = (report.last_stable_rate / limit - 1.0).abs() <= tolerance;
        assert!(report.verdict == Verdict::Passed && is_close && self.seconds <= seconds, "limit {limit}\n{story}");
        let (stable, proof) = (report.stable().expect("a stable stage"), report.proof().expect("a proof"));
        assert!(
            stable.stable && stable.kind == StageKind::Confirm && stable.target_rate < report.first_unstable_rate,
            "{story}"
        );
        assert!(proof.stable && proof.target_rate.map(Rate::get) == Some(report.safe_capacity), "{story}");
        assert!(report.safe_capacity <= limit.min(0.7 * report.last_stable_rate), "{story}");
        self
    }
}

/// Checks `target` at several limits, each with a few seeds.
#[track_caller]
fn each_is_found(target: impl Fn(f64) -> Target, tolerance: f64, seconds: f64) {
    for (limit, seed) in [50.0, 130.0, 700.0].into_iter().flat_map(|limit| (0..3).map(move |seed| (limit, seed))) {
        println!("{:?}, seed {seed}", target(limit));
        Run::of(&target(limit), seed).finds(limit, tolerance, seconds);
    }
}

/// Workers that take about 40 ms.
fn pool(limit: f64) -> Target {
    let workers = (limit * 0.04).round().max(1.0);
    Target::queue(workers as usize, workers / limit)
}

fn behind(allowance: Allowance) -> Target {
    Target { allowance: Some(allowance), ..Target::queue(1000, 0.01) }
}

fn under(slo: &str) -> Plan {
    Plan { rules: Rules::default().with_slo(&slo.parse().expect("an objective")), ..Plan::default() }
}

fn set(settings: SearchSettings) -> Plan {
    Plan { settings, ..Plan::default() }
}

#[test]
fn a_plain_queue_or_limiter_is_found_in_under_a_minute() {
    each_is_found(|limit| Target { law: Law::Jitter(0.1), ..pool(limit) }, 0.05, 50.0);
    each_is_found(|limit| behind(Allowance::Bucket(limit, 0.2)), 0.05, 60.0);
    each_is_found(|limit| behind(Allowance::Bucket(limit, 2.0)), 0.05, 60.0);
    Run::of(&Target::queue(100, 0.005), 1).finds(20_000.0, 0.03, 50.0);
}

#[test]
fn borrowed_work_is_not_capacity() {
    for seconds in [1.0, 10.0, 60.0] {
        for allowance in [Allowance::Bucket, Allowance::FixedWindow, Allowance::SlidingWindow, Allowance::Buffer] {
            each_is_found(|limit| behind(allowance(limit, seconds)), 0.1, 300.0);
        }
    }
}

#[test]
fn a_rare_request_that_queues_without_end_is_the_limit() {
    let target = |limit| Target { rare: Some((33, limit)), ..pool(4.0 * limit) };
    each_is_found(target, 0.1, 300.0);
    let run = Run::with(&target(60.0), 1, &Plan { names_rare: true, ..Plan::default() });
    assert_eq!(run.finds(60.0, 0.1, 300.0).report.limiting_operation.as_deref(), Some("rare"));
}

#[test]
fn a_target_that_an_overload_harms_is_spared_or_given_time() {
    each_is_found(|limit| Target { harm: Some(Harm::Jam(30.0, 20.0)), ..pool(limit) }, 0.1, 180.0);
    each_is_found(|limit| Target { harm: Some(Harm::Collapse(0.5)), ..pool(limit) }, 0.1, 180.0);
    each_is_found(|limit| Target { harm: Some(Harm::Collapse(0.1)), ..pool(limit) }, 0.1, 300.0);
    each_is_found(|limit| Target { harm: Some(Harm::Sick(8.0)), ..pool(limit) }, 0.1, 240.0);
}

#[test]
fn a_target_that_never_recovers_is_inconclusive_unless_it_can_be_restarted() {
    let target = Target { harm: Some(Harm::Sick(1e6)), ..Target::queue(5, 0.1) };
    let report = Run::of(&target, 1).report;
    assert_eq!((report.verdict, report.safe_capacity), (Verdict::Invalid, 0.0));
    assert!(report.invalid_reasons[0].contains("not recovered"));
    Run::with(&target, 1, &set(SearchSettings { can_restart: true, ..SearchSettings::default() }))
        .finds(50.0, 0.1, 300.0);
}

#[test]
fn think_time_does_not_stretch_the_search() {
    for limit in [9.5, 60.0, 700.0] {
        let plan = Plan { think: Some(10.0), ..Plan::default() };
        Run::with(&Target::queue((0.2 * limit + 0.5) as usize, 0.1), 1, &plan).finds(limit, 0.1, 180.0);
    }
}

#[test]
fn what_happens_at_any_load_is_not_the_limit() {
    each_is_found(|limit| Target { error_share: 0.005, ..pool(limit) }, 0.1, 200.0);
    for share in [0.02, 0.04, 0.06, 0.09] {
        Run::of(&Target { slow_tail: (share, 0.1), ..Target::queue(10, 0.01) }, 1).finds(1000.0, 0.1, 300.0);
    }
    Run::of(&Target { pauses: Some((10.0, 0.02)), ..Target::queue(4, 0.01) }, 1).finds(400.0, 0.05, 60.0);
}

#[test]
fn errors_at_every_load_are_an_answer_that_no_lucky_stage_changes() {
    for (error_share, seed) in [0.02, 0.1, 0.6].into_iter().flat_map(|share| (0..20).map(move |seed| (share, seed))) {
        let run = Run::of(&Target { error_share, ..pool(100.0) }, seed);
        assert_eq!((run.report.verdict, run.report.safe_capacity), (Verdict::Failed, 0.0), "{}", run.story());
        assert!(
            error_share > 0.5 || run.report.saturation_reason.as_ref().unwrap().contains("at every load"),
            "{}",
            run.story()
        );
    }
}

#[test]
fn it_warms_up_for_as_long_as_latency_falls() {
    let run = Run::of(&Target { warming: 40.0, ..pool(100.0) }, 1);
    assert!((35.0..50.0).contains(&run.finds(100.0, 0.05, 100.0).report.stages[1].window_seconds), "{}", run.story());
}

#[test]
fn a_caches_misses_that_queue_are_the_limit() {
    // With one slow worker for them, their queue often grows for a while by chance, so the answer may be low.
    for (limit, seed) in [45.0, 100.0, 170.0].into_iter().flat_map(|limit| (0..4).map(move |seed| (limit, seed))) {
        let cache = Target { rare: Some((25, limit)), is_rare_at_random: true, ..Target::queue(1000, 0.01) };
        let run = Run::of(&cache, seed);
        assert!((0.25 * limit..limit).contains(&run.report.safe_capacity), "limit {limit}\n{}", run.story());
    }
}

#[test]
fn a_cpu_limit_is_aimed_at_from_the_cpu_that_an_overload_used() {
    for (workers, idle) in [(1, 0.0), (2, 0.02), (7, 0.0), (3, 0.1)] {
        let run = Run::of(&Target { idle_cpu: Some(idle), ..Target::queue(workers, 0.01) }, 1);
        run.finds((0.85 - idle) * workers as f64 / 0.01, 0.05, 70.0);
    }
}

#[test]
fn a_cpu_whose_speed_wanders_gives_answers_that_agree() {
    let core = Target { is_cpu: true, law: Law::Jitter(0.2), ..Target::queue(1, 0.002) };
    Run::of(&core, 1).finds(500.0, 0.08, 70.0);
    for (noise, spell) in [(0.05, 8.0), (0.12, 8.0), (0.2, 3.0)] {
        let wandering = Target { noise, spell, ..core.clone() };
        // 440 a second is what the second of these does in its slowest spells.
        let runs = (0..5).map(|seed| Run::of(&wandering, seed)).inspect(|run| _ = run.finds(440.0, 0.1, 300.0));
        let rates: Vec<_> = runs.map(|run| run.report.last_stable_rate).collect();
        assert!(rates.iter().all(|high| rates.iter().all(|low| high / low < 1.1)), "{rates:?}");
    }
}

#[test]
fn a_slow_target_is_found_within_ten_percent_in_five_minutes() {
    for seed in 0..10 {
        Run::of(&Target { law: Law::Jitter(0.01 * seed as f64), ..Target::queue(4, 1.0) }, seed).finds(4.0, 0.1, 300.0);
    }
}

#[test]
fn a_loose_objective_does_not_hide_a_growing_backlog() {
    let run = Run::with(&Target::queue(10, 0.02), 1, &under("p95=5s"));
    assert_eq!(run.finds(500.0, 0.03, 60.0).report.limiting_signal, Some(Signal::Backlog));
}

#[test]
fn random_arrivals_are_held_to_the_objective() {
    let run = Run::with(&Target::queue(2, 0.01), 1, &Plan { arrivals: Arrivals::Poisson, ..under("p95=30ms") });
    assert!(run.finds(150.0, 0.15, 300.0).report.latency.p95_ms <= Some(30.0));
    assert_eq!(run.report.limiting_signal, Some(Signal::Slo));
}

#[test]
fn the_safe_capacity_is_lowered_until_it_survives_random_arrivals() {
    let no_burst = Run::of(&behind(Allowance::Bucket(200.0, 0.016)), 1);
    assert!(no_burst.finds(200.0, 0.1, 300.0).report.safe_capacity < 100.0, "{}", no_burst.story());
    let tight = Run::with(&Target::queue(1, 0.01), 1, &under("p95=20ms"));
    assert!(tight.finds(100.0, 0.05, 300.0).report.proof().unwrap().latency.p95_ms <= Some(20.2));
    assert!(tight.report.safe_capacity < 45.0, "{}", tight.story());
}

#[test]
fn it_searches_downward_from_a_start_that_fails() {
    let plan = set(SearchSettings { start: Some(Rate::clamped(2000.0)), ..SearchSettings::default() });
    Run::with(&Target::queue(2, 0.02), 1, &plan).finds(100.0, 0.05, 120.0);
    Run::of(&behind(Allowance::Bucket(3.0, 2.0)), 1).finds(3.0, 0.1, 300.0);
}

#[test]
fn a_ceiling_gives_a_lower_bound_that_was_held_for_long() {
    let plan = set(SearchSettings { ceiling: Some(Rate::clamped(300.0)), ..SearchSettings::default() });
    let report = Run::with(&Target::queue(10, 0.01), 1, &plan).report;
    assert_eq!((report.verdict, report.lower_bound, report.last_stable_rate), (Verdict::Passed, true, 300.0));
    assert_eq!(
        (report.first_unstable_rate, report.limiting_signal, report.limit_range.unwrap().high),
        (None, None, None)
    );
    Run::with(&behind(Allowance::Bucket(100.0, 60.0)), 1, &plan).finds(100.0, 0.05, 300.0);
}

#[test]
fn a_budget_is_kept_and_its_answer_is_safe_or_none() {
    let targets =
        [pool(100.0), Target { law: Law::LogNormal(1.5), ..pool(100.0) }, behind(Allowance::FixedWindow(100.0, 60.0))];
    for (target, seconds) in targets.iter().flat_map(|target| [20, 30, 60, 120].map(|seconds| (target, seconds))) {
        let run = Run::with(
            target,
            1,
            &set(SearchSettings { budget: Some(Duration::from_secs(seconds)), ..SearchSettings::default() }),
        );
        assert!(run.seconds <= seconds as f64 + 2.0 && run.report.safe_capacity <= 72.0, "{}", run.story());
        let has_answer = run.report.verdict == Verdict::Passed;
        assert!(has_answer || run.report.invalid_reasons[0].contains("--budget"), "{}", run.story());
        assert!(has_answer || target.law != Law::Fixed || target.allowance.is_some(), "{}", run.story());
    }
}

#[test]
fn the_generators_limit_is_never_the_targets() {
    let run = Run::with(&Target::queue(100, 0.01), 1, &Plan { generator_limit: Some(1000.0), ..Plan::default() });
    let report = &run.report;
    assert_eq!((report.verdict, report.safe_capacity), (Verdict::Invalid, 0.0), "{}", run.story());
    assert_eq!((report.limiting_signal, report.first_unstable_rate), (Some(Signal::Generator), None));
    assert!(report.lower_bound && (800.0..=1010.0).contains(&report.last_stable_rate), "{}", run.story());
    let edge = report.unstable().unwrap().target_rate;
    assert_eq!(report.stages.iter().filter(|stage| stage.target_rate == edge).count(), 3);
}

#[test]
fn a_generator_that_only_fails_beyond_the_targets_limit_spoils_nothing() {
    let plan = Plan { generator_limit: Some(1000.0), ..Plan::default() };
    Run::with(&Target::queue(7, 0.01), 1, &plan).finds(700.0, 0.05, 70.0);
}

#[test]
fn an_objective_that_no_load_meets_ends_soon() {
    let run = Run::with(&Target::queue(10, 0.02), 1, &under("p95=1ms"));
    assert!(run.report.verdict == Verdict::Failed && run.seconds < 40.0, "{}", run.story());
}

#[test]
fn fixed_stages_double_and_then_try_midpoints() {
    let policy = Policy::Doubling { stage: Duration::from_secs(60), midpoints: 5 };
    let plan = set(SearchSettings { policy, start: Some(Rate::clamped(10.0)), ..SearchSettings::default() });
    let report = Run::with(&Target::queue(1, 1.0 / 73.0), 1, &plan).report;
    let rates = |kind| -> Vec<f64> {
        report
            .stages
            .iter()
            .filter(|record| record.kind == kind)
            .filter_map(|record| record.target_rate)
            .map(Rate::get)
            .collect()
    };
    assert_eq!(rates(StageKind::Stage), [10.0, 20.0, 40.0, 80.0]);
    assert_eq!(rates(StageKind::Refine), [60.0, 70.0, 75.0, 72.5]);
    assert_eq!((report.last_stable_rate, report.first_unstable_rate), (72.5, Some(Rate::clamped(75.0))));
    assert_eq!((report.safe_capacity, report.stages[1].planned_seconds), (0.7 * 72.5, 30.0));
}
