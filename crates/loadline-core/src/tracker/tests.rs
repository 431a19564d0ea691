use super::*;
use crate::resources::{IncidentKind::*, Role, Usage};

fn cpu(at_seconds: f64, cpu_seconds: f64) -> Reading {
    Reading { at_seconds, cpu_seconds: Some(cpu_seconds), ..Reading::default() }
}

fn replicas(role: Role, instances: Vec<Reading>) -> Result<Readings, String> {
    Ok(Readings { components: vec![ComponentReading { component: "api".into(), role, instances }], metrics: vec![] })
}

impl Tracker {
    fn see_all(&mut self, instances: Vec<Reading>) -> (Option<Usage>, Vec<IncidentKind>) {
        self.record("probe", Duration::ZERO, replicas(Role::Target, instances));
        let mut observation = self.take();
        (observation.components.remove("api"), observation.incidents.iter().map(|incident| incident.kind).collect())
    }

    fn usage(&mut self, reading: Reading) -> Usage {
        self.see_all(vec![reading]).0.unwrap()
    }

    fn incidents(&mut self, reading: Reading) -> Vec<IncidentKind> {
        self.see_all(vec![reading]).1
    }
}

#[test]
fn rates_follow_the_source_clock_and_skip_cached_readings() {
    let mut tracker = Tracker::default();
    let at = |seconds, used| Reading { cpu_quota_cores: Some(2.0), ..cpu(seconds, used) };
    assert_eq!(tracker.usage(at(100.0, 7.0)).cpu_used_cores, None);
    assert_eq!(tracker.see_all(vec![at(100.0, 7.0)]), (None, vec![]));
    let usage = tracker.usage(at(108.0, 11.0));
    assert_eq!((usage.span_seconds, usage.cpu_used_cores, usage.cpu_utilization), (Some(8.0), Some(0.5), Some(0.25)));
    assert_eq!(tracker.take(), Observation::default());
}

#[test]
fn a_span_too_short_gives_gauges_but_no_rates() {
    let mut tracker = Tracker::default();
    tracker.usage(cpu(1.0, 1.0));
    let usage = tracker.usage(Reading { working_set_bytes: Some(9), ..cpu(1.002, 1.004) });
    assert_eq!((usage.span_seconds, usage.cpu_used_cores, usage.working_set_bytes), (None, None, Some(9)));
}

#[test]
fn several_readings_between_observations_make_one_span() {
    let mut tracker = Tracker::default();
    tracker.usage(cpu(0.0, 0.0));
    tracker.record("probe", Duration::ZERO, replicas(Role::Target, vec![cpu(1.0, 1.0)]));
    assert_eq!(tracker.usage(cpu(4.0, 1.0)).cpu_used_cores, Some(0.25));
}

#[test]
fn no_rate_reaches_back_before_a_restarted_span() {
    let tracker = &mut Tracker::default();
    let rate = |tracker: &mut _, at, total| metric(tracker, MetricKind::Rate, Combine::Sum, at, &[total]).0;
    tracker.usage(cpu(0.0, 0.0));
    rate(tracker, 0.0, 0.0);
    tracker.restart_spans();
    assert_eq!((tracker.see_all(vec![cpu(0.0, 0.0)]).0, rate(tracker, 0.0, 0.0)), (None, None));
    assert_eq!((tracker.see_all(vec![cpu(6.0, 6.0)]).0, rate(tracker, 6.0, 6.0)), (None, None));
    assert_eq!((tracker.usage(cpu(10.0, 7.0)).cpu_used_cores, rate(tracker, 10.0, 7.0)), (Some(0.25), Some(0.25)));
    assert_eq!(tracker.period("api"), Some(Duration::from_secs(4)));
}

#[test]
fn each_break_is_reported_once_and_its_interval_dropped() {
    let running = |at, used| Reading { started_at_seconds: Some(5.0), restarts: Some(2), ..cpu(at, used) };
    for (broken, kind) in [
        (running(2.0, 0.5), CounterReset),
        (Reading { started_at_seconds: Some(6.0), ..running(2.0, 0.5) }, Restart),
        (Reading { restarts: Some(3), ..running(2.0, 20.0) }, Restart),
        (Reading { instance: "other".into(), ..running(2.0, 20.0) }, Restart),
    ] {
        let mut tracker = Tracker::default();
        assert_eq!(tracker.incidents(running(1.0, 10.0)), []);
        let (usage, incidents) = tracker.see_all(vec![broken.clone()]);
        assert_eq!((usage.unwrap().cpu_used_cores, incidents), (None, vec![kind]));
        let next = Reading { at_seconds: 3.0, cpu_seconds: broken.cpu_seconds.map(|used| used + 1.0), ..broken };
        let (usage, incidents) = tracker.see_all(vec![next]);
        assert_eq!((usage.unwrap().cpu_used_cores, incidents), (Some(1.0), vec![]));
    }
}

#[test]
fn oom_kills_count_from_the_start_of_the_run() {
    let mut tracker = Tracker::default();
    let killed = |at, count| Reading { oom_events: Some(count), ..cpu(at, 0.0) };
    assert_eq!(tracker.incidents(killed(1.0, 4)), []);
    assert_eq!(tracker.incidents(killed(2.0, 4)), []);
    assert_eq!(tracker.incidents(killed(3.0, 5)), [OomKill]);
    let dead = |at| Reading { stopped: true, ..killed(at, 6) };
    assert_eq!(tracker.see_all(vec![dead(4.0)]), (None, vec![OomKill, Restart]));
    assert_eq!(tracker.see_all(vec![dead(5.0)]), (None, vec![]));
    assert_eq!(tracker.see_all(vec![]), (None, vec![]));
}

#[test]
fn a_dead_fixture_is_not_the_targets_restart() {
    let mut tracker = Tracker::default();
    tracker.record("probe", Duration::ZERO, replicas(Role::Support, vec![cpu(1.0, 1.0)]));
    tracker.record("probe", Duration::ZERO, replicas(Role::Support, vec![]));
    assert_eq!(tracker.take().incidents[0].kind, CounterReset);
}

#[test]
fn replicas_are_summed_each_by_its_own_clock() {
    let mut tracker = Tracker::default();
    let replica = |id: &str, at, used| Reading { instance: id.into(), cpu_quota_cores: Some(1.0), ..cpu(at, used) };
    tracker.see_all(vec![replica("a", 0.0, 0.0), replica("b", 3.0, 50.0)]);
    assert_eq!(tracker.see_all(vec![replica("a", 4.0, 2.0), replica("b", 3.0, 50.0)]).0, None);
    let usage = tracker.see_all(vec![replica("a", 4.0, 2.0), replica("b", 11.0, 58.0)]).0.unwrap();
    assert_eq!((usage.cpu_used_cores, usage.cpu_utilization), (Some(1.5), Some(0.75)));
}

#[test]
fn the_tighter_of_stated_and_observed_limits_counts() {
    let mut tracker = Tracker::default();
    tracker.set_limits("api", Limits { cpu_cores: Some(0.5), memory_bytes: Some(900) });
    let at = |at, used| Reading { cpu_available_cores: Some(8.0), memory_limit_bytes: Some(600), ..cpu(at, used) };
    tracker.usage(at(0.0, 0.0));
    let usage = tracker.usage(at(1.0, 0.25));
    assert_eq!((usage.cpu_quota_cores, usage.cpu_available_cores), (Some(0.5), None));
    assert_eq!((usage.cpu_utilization, usage.memory_limit_bytes), (Some(0.5), Some(600)));
}

/// The fractions reported for a one-core container, given each second's CPU, periods and throttled periods.
fn throttling(seconds: impl IntoIterator<Item = (f64, u64, u64)>) -> Vec<Option<f64>> {
    let mut tracker = Tracker::default();
    let mut total = (0.0, 0, 0);
    let fraction = |(second, (used, periods, throttled))| {
        total = (total.0 + used, total.1 + periods, total.2 + throttled);
        let reading = Reading {
            cpu_quota_cores: Some(1.0),
            cpu_periods: Some(total.1),
            throttled_periods: Some(total.2),
            ..cpu(second as f64, total.0)
        };
        tracker.usage(reading).throttled_fraction
    };
    [(0.0, 0, 0)].into_iter().chain(seconds).enumerate().map(fraction).skip(1).collect()
}

#[test]
fn steady_throttling_shows_and_ends_with_the_load() {
    let seconds = [(0.7, 10, 2); 4].into_iter().chain([(0.3, 10, 0), (0.0, 0, 0)]);
    assert_eq!(throttling(seconds), [None, None, Some(0.2), Some(0.2), Some(0.0), None]);
}

#[test]
fn bursts_at_trivial_load_do_not_count_as_throttling() {
    let browser_start_every_ten_seconds = (0..60).map(|at| if at % 10 == 7 { (1.0, 10, 9) } else { (0.01, 10, 0) });
    let one_period_now_and_then = (0..60).map(|at| (0.6, 10, u64::from(at % 10 < 2)));
    for fractions in [throttling(browser_start_every_ten_seconds), throttling(one_period_now_and_then)] {
        assert_eq!(fractions.into_iter().flatten().reduce(f64::max), Some(0.0));
    }
}

#[test]
fn an_observer_fails_once_after_repeated_errors_and_can_recover() {
    let mut tracker = Tracker::default();
    let mut attempt = |second, attempt| {
        tracker.record("probe", Duration::from_secs(second), attempt);
        (tracker.take().incidents.len(), tracker.health())
    };
    let (refused, ill) = (|| Err("refused".to_owned()), Some("probe: refused".to_owned()));
    assert_eq!(attempt(0, refused()), (0, None));
    assert_eq!(attempt(1, replicas(Role::Target, vec![cpu(1.0, 0.0)])), (0, None));
    assert_eq!(attempt(2, refused()), (0, None));
    assert_eq!(attempt(3, refused()), (0, None));
    assert_eq!(attempt(4, refused()), (1, ill.clone()));
    assert_eq!(attempt(5, refused()), (0, ill));
    assert_eq!(attempt(6, replicas(Role::Target, vec![cpu(6.0, 0.0)])), (0, None));
}

#[test]
fn an_observer_stuck_on_cached_values_fails() {
    let mut tracker = Tracker::default();
    let failed_at = (0..100).find(|second| {
        tracker.record("probe", Duration::from_secs(*second), replicas(Role::Target, vec![cpu(1.0, 0.0)]));
        tracker.take().incidents.iter().any(|incident| incident.kind == ObserverFailed)
    });
    assert_eq!(failed_at, Some(46));
}

fn metric(tracker: &mut Tracker, kind: MetricKind, combine: Combine, at: f64, values: &[f64]) -> (Option<f64>, usize) {
    let point = |(key, value): (usize, &f64)| (key.to_string(), Point { at_seconds: at, value: *value });
    let series = values.iter().enumerate().map(point).collect();
    let metrics = vec![MetricReading { name: "lag".into(), kind, combine, series }];
    tracker.record("probe", Duration::ZERO, Ok(Readings { components: vec![], metrics }));
    let observation = tracker.take();
    (observation.metrics.get("lag").copied(), observation.incidents.len())
}

#[test]
fn a_gauge_combines_its_known_series() {
    let tracker = &mut Tracker::default();
    assert_eq!(metric(tracker, MetricKind::Gauge, Combine::Sum, 1.0, &[2.0, 5.0, f64::NAN]), (Some(7.0), 0));
    assert_eq!(metric(tracker, MetricKind::Gauge, Combine::Max, 2.0, &[2.0, 3.0]), (Some(3.0), 0));
    assert_eq!(metric(tracker, MetricKind::Gauge, Combine::Max, 2.0, &[2.0, 3.0]), (None, 0));
    assert_eq!(metric(tracker, MetricKind::Gauge, Combine::Max, 3.0, &[]), (None, 0));
}

#[test]
fn a_rate_is_taken_per_series_and_notices_a_reset() {
    let tracker = &mut Tracker::default();
    let mut rate = |at, values: &[f64]| metric(tracker, MetricKind::Rate, Combine::Max, at, values);
    assert_eq!(rate(0.0, &[1000.0, 0.0]), (None, 0));
    assert_eq!(rate(2.0, &[1002.0, 10.0, 500.0]), (Some(5.0), 0));
    assert_eq!(rate(3.0, &[1.0, 2000.0, 500.0]), (None, 1));
    assert_eq!(rate(4.0, &[4.0, 2000.0, 500.0]), (Some(3.0), 0));
}
