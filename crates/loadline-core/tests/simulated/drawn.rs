//! Targets composed at random, against a truth that is found without the judge or the search.

use loadline_core::record::Verdict;

use crate::{
    simulation::{Plan, Run},
    target::{Allowance, Harm, Law, Reply, Server, Target},
};

/// How many `cargo test` draws. The benchmark sets `DRAWS`, and `STORIES` prints the searches that missed.
const DRAWS: u64 = 100;

fn draw(random: &mut fastrand::Rng) -> Target {
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
    let (limit, service) = (between(40.0, 1000.0), between(0.004, 0.08));
    let (spare, rare_spare, seconds, short) =
        (between(1.0, 4.0), between(1.5, 4.0), between(5.0, 60.0), between(0.1, 2.0));
    let (pauses, wait, sick, waiting) =
        ((between(4.0, 15.0), between(0.03, 0.2)), between(0.3, 1.0), between(2.0, 8.0), between(24.0, 60.0));
    let (noise, sigma) = (between(0.02, 0.1), between(0.5, 1.5));
    let allowance = match random.u8(..12) {
        0 => Some((Allowance::Bucket(limit, short), short)),
        1 => Some((Allowance::Bucket(limit, seconds), seconds)),
        2 => Some((Allowance::FixedWindow(limit, seconds), 2.0 * seconds)),
        3 => Some((Allowance::SlidingWindow(limit, seconds), seconds)),
        4 => Some((Allowance::Buffer(limit, seconds / 2.0), seconds / 2.0)),
        _ => None,
    };
    let rare = (allowance.is_none() && random.u8(..5) == 0).then(|| (random.u64(25..50), limit));
    // An allowance that the pool behind it could not use up in ten seconds looks like none, to any short search.
    let pool = limit
        * allowance
            .map_or(if rare.is_some() { rare_spare } else { 1.0 }, |(_, seconds)| spare * (1.5 + seconds / 10.0));
    let workers = (pool * service).round().max(1.0);
    let law =
        [Law::Fixed, Law::Jitter(0.3), Law::Jitter(0.3), Law::Exponential, Law::LogNormal(sigma)][random.usize(..5)];
    let harm = [Harm::Collapse(wait), Harm::Sick(sick), Harm::Jam(waiting + workers, 2.0 * sick)][random.usize(..3)];
    // A target that its own pauses or slow requests can tip over has no limit, only a time to failure.
    let is_steady = matches!(law, Law::Fixed | Law::Jitter(_));
    let harm = Some(harm).filter(|_| is_steady && random.u8(..3) == 0);
    Target {
        law,
        allowance: allowance.map(|(allowance, _)| allowance),
        pauses: Some(pauses).filter(|_| harm.is_none() && random.u8(..4) == 0),
        harm,
        rare,
        error_share: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.002, 0.005, 0.005, 0.02][random.usize(..10)],
        noise: if random.u8(..4) == 0 { noise } else { 0.0 },
        ..Target::queue(workers as usize, workers / pool)
    }
}

/// The share of failures and the p95 in ten minutes of even arrivals, straight at the target. A heavy tail needs more.
fn long_run(target: &Target, rate: f64) -> (f64, f64) {
    let least = if matches!(target.law, Law::LogNormal(_)) { 200_000 } else { 0 };
    let (mut server, count) = (Server::new(target.clone(), 1), least.max((600.0 * rate) as u64));
    let served = (1..=count).filter_map(|number| {
        let now = number as f64 / rate;
        let is_rare = server.is_rare(number);
        if let Reply::At(end) = server.serve(now, is_rare) { Some(end - now).filter(|took| *took < 10.0) } else { None }
    });
    let mut latencies: Vec<_> = served.collect();
    let (failed, rank) = (1.0 - latencies.len() as f64 / count as f64, latencies.len() * 95 / 100);
    (
        failed,
        if latencies.is_empty() { f64::INFINITY } else { *latencies.select_nth_unstable_by(rank, f64::total_cmp).1 },
    )
}

/// The highest rate that keeps the default rules for good, or 0.
fn truth(target: &Target) -> f64 {
    let (failed, usual) = long_run(target, 20.0);
    let holds = |rate| {
        let (failed, p95) = long_run(target, rate);
        failed <= 0.01 && p95 <= (2.0 * usual).max(usual + 0.025)
    };
    let (mut low, mut high) = (20.0, target.throughput());
    if failed > 0.01 {
        return 0.0;
    } else if holds(0.998 * high) {
        return high;
    }
    while high > 1.005 * low {
        let middle = (low * high).sqrt();
        *if holds(middle) { &mut low } else { &mut high } = middle;
    }
    low
}

#[test]
fn no_safe_capacity_is_above_the_truth_and_nearly_all_limits_are_right() {
    let draws = std::env::var("DRAWS").map_or(DRAWS, |draws| draws.parse().unwrap());
    let first: u64 = std::env::var("FIRST_DRAW").map_or(0, |first| first.parse().unwrap());
    let (mut unsafe_answers, mut close, mut covered, mut seconds, mut widths) = (0, 0, 0, Vec::new(), Vec::new());
    for seed in first..first + draws {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let target = draw(&mut random);
        let (truth, run) = (
            truth(&target),
            Run::with(&target, seed, &Plan { names_rare: target.rare.is_some() && random.bool(), ..Plan::default() }),
        );
        let (report, is_passed) = (&run.report, run.report.verdict == Verdict::Passed);
        let range = report.limit_range.filter(|_| is_passed).and_then(|range| Some(range.low..=range.high?));
        let is_close = if truth == 0.0 {
            report.verdict == Verdict::Failed
        } else {
            is_passed && (report.last_stable_rate / truth - 1.0).abs() <= 0.05
        };
        let (is_unsafe, is_right) =
            (report.safe_capacity > truth, is_close || range.as_ref().is_some_and(|range| range.contains(&truth)));
        if is_unsafe || (!is_right && std::env::var("STORIES").is_ok()) {
            println!(
                "draw {seed}, {}: truth {truth:.1}, {target:?}\n{}\n",
                if is_unsafe { "UNSAFE" } else { "missed" },
                run.story()
            );
        }
        (unsafe_answers, close, covered) =
            (unsafe_answers + u64::from(is_unsafe), close + u64::from(is_close), covered + u64::from(is_right));
        seconds.push(run.seconds);
        widths.extend(range.map(|range| range.end() / range.start() - 1.0));
    }
    let at = |values: &mut Vec<f64>, percent: usize| {
        values.sort_by(f64::total_cmp);
        values[(values.len() - 1) * percent / 100]
    };
    println!(
        "{draws} draws: {unsafe_answers} unsafe; {close} within 5%; {covered} within 5% or in range; \
         seconds: median {:.0}, p95 {:.0}, longest {:.0}; width of the range: median {:.0}%, p95 {:.0}%",
        at(&mut seconds, 50),
        at(&mut seconds, 95),
        at(&mut seconds, 100),
        100.0 * at(&mut widths, 50),
        100.0 * at(&mut widths, 95),
    );
    assert_eq!(unsafe_answers, 0);
    assert!(covered * 100 >= draws * 95);
}
