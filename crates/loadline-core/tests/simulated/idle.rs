//! The search for a count of idle sessions, against targets that hold a count or do not.

use std::{cell::Cell, time::Duration};

use loadline_core::{
    record::StageRecord,
    schedule::Load,
    search::{Policy, Search, SearchSettings, SearchStep},
    stage::{Judged, Stage},
    units::Rate,
};

/// The counts tried, and the one that the result rests on.
fn search(policy: Policy, ceiling: Option<f64>, holds: impl Fn(u64, Duration) -> bool) -> (Vec<u64>, Option<u64>) {
    let settings =
        SearchSettings { idle: true, policy, ceiling: ceiling.map(Rate::clamped), ..SearchSettings::default() };
    let (mut search, mut tried, mut now) = (Search::new(settings), Vec::new(), Duration::ZERO);
    loop {
        match search.next_step() {
            SearchStep::Run(Stage { kind, load: load @ Load::Idle { sessions }, duration, .. }) => {
                let record = StageRecord {
                    kind,
                    target_rate: load.level(),
                    stable: holds(sessions, duration),
                    ..StageRecord::default()
                };
                // A stage is left when its sessions fail.
                now += if record.stable { duration } else { duration / 2 };
                search.record(&Judged { record, ..Judged::default() }, now);
                tried.push(sessions);
            }
            SearchStep::Done(finding) => return (tried.clone(), finding.stable.map(|stage| tried[stage])),
            other => panic!("not an idle stage: {other:?}"),
        }
    }
}

#[test]
fn a_fixed_stage_length_doubles_and_tries_no_midpoints() {
    let fixed = Policy::Doubling { stage: Duration::from_secs(1), midpoints: 5 };
    assert_eq!(search(fixed, None, |count, _| count <= 700), (vec![100, 200, 400, 800], Some(400)));
    assert_eq!(search(fixed, Some(300.0), |_, _| true), (vec![100, 200, 300], Some(300)));
    assert_eq!(search(fixed, None, |_, _| false), (vec![100, 50, 25, 12, 6, 3, 1], None));
}

#[test]
fn the_adaptive_search_narrows_to_whole_sessions() {
    for limit in [1, 7, 99, 700, 10_000] {
        let (tried, found) = search(Policy::Adaptive, None, |count, _| count <= limit);
        assert!(
            found.is_some_and(|found| found <= limit && found as f64 >= limit as f64 / 1.05),
            "{tried:?} for {limit}"
        );
    }
}

#[test]
fn a_passing_fault_is_not_the_limit() {
    for unlucky in 0..6 {
        let stage = Cell::new(0);
        let (tried, found) =
            search(Policy::Adaptive, None, |count, _| stage.replace(stage.get() + 1) != unlucky && count <= 700);
        assert!(found > Some(660), "{tried:?} when stage {unlucky} fails");
    }
}

#[test]
fn only_a_long_stage_is_believed() {
    let holds = |count, duration| count <= if duration < Duration::from_secs(20) { 900 } else { 300 };
    let (tried, found) = search(Policy::Adaptive, None, holds);
    assert!(found.is_some_and(|found| (285..=300).contains(&found)), "{tried:?}");
}
