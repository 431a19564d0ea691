//! Follows one stage tick by tick: says when to leave it, and gives its verdict.

mod sequential;

use std::{collections::BTreeMap, mem, time::Duration};

use jiff::Timestamp;

use self::sequential::Sequential;
use super::{
    Baseline,
    backlog::Backlog,
    blame::{excess_miss, generator_limit, latency_limits, reason},
    breaches::{complete, cpu_over_rule, metric_breach, usage_breaches},
    parts::{GeneratorPart, culprits, uneven_limit},
    recovery::RecoveryClock,
    traffic::{Test, breaches_of, limiting_operation, tests, traffic_breaches, untested_objectives},
};
use crate::{
    chance,
    record::{Latency, Recovery, StageKind, StageRecord},
    resources::{Incident, IncidentKind, Observation, StageUsage, UsageSum},
    rules::{Breach, GeneratorLimit, MISS_LIMIT, Rules, Signal},
    schedule::slot_count,
    stage::{Judged, Judging, Leaving, Stage, Until},
    tally::{self, Counter, Miss, OperationTally, Tally, Tick, merge_operations},
    units::{Percentile, Rate, Ratio, show_count, show_millis},
    work::{WorkLog, WorkPoint},
};

/// Intervals are pooled until they hold this many outcomes.
const POOL: u64 = 20;
/// An endurance stage takes its baseline from this much of its start.
const ENDURANCE_BASELINE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct StageJudge {
    stage: Stage,
    rules: Rules,
    baseline: Option<Baseline>,
    operations: Vec<OperationTally>,
    total: Tally,
    pool: Vec<OperationTally>,
    /// The previous pool, if it broke a rule.
    bad_pool: Option<Tally>,
    /// Components and metrics whose previous reading broke a rule.
    bad_readings: Vec<String>,
    /// What failed the stage before its totals were in, and the traffic that shows it.
    breaches: Vec<Breach>,
    evidence: Option<Tally>,
    components: BTreeMap<String, UsageSum>,
    metrics: BTreeMap<String, (f64, u32)>,
    backlog: Backlog,
    work: WorkLog,
    sequential: Sequential,
    recovery: Option<RecoveryClock>,
    window: Duration,
    elapsed: Duration,
    in_flight: u64,
}

impl StageJudge {
    pub fn new(stage: &Stage, rules: &Rules, baseline: Option<&Baseline>) -> Self {
        Self {
            stage: stage.clone(),
            rules: if stage.kind == StageKind::Proof { rules.for_random_arrivals() } else { rules.clone() },
            baseline: baseline.cloned(),
            operations: Vec::new(),
            total: Tally::default(),
            pool: Vec::new(),
            bad_pool: None,
            bad_readings: Vec::new(),
            breaches: Vec::new(),
            evidence: None,
            components: BTreeMap::new(),
            metrics: BTreeMap::new(),
            backlog: Backlog::default(),
            work: WorkLog::default(),
            sequential: Sequential::default(),
            recovery: stage.disturbance_end.map(|disturbance_end| RecoveryClock::new(disturbance_end, stage.ramp)),
            window: stage.duration,
            elapsed: Duration::ZERO,
            in_flight: 0,
        }
    }

    /// Everything that has settled so far.
    pub fn total(&self) -> &Tally {
        &self.total
    }

    /// Whether the target has shown any sign of life: a success, a step of a flow, or an event of a stream.
    pub fn has_answered(&self) -> bool {
        let steps = self.operations.iter().flat_map(|operation| &operation.steps).map(|step| &step.tally);
        let holds_sessions = self.stage.load.sessions().is_some() && self.in_flight > 0;
        holds_sessions
            || self.total.count(Counter::Events) > 0
            || steps.chain([&self.total]).any(|it| it.requests.succeeded > 0)
    }

    pub fn baseline(&self) -> Option<&Baseline> {
        self.baseline.as_ref()
    }

    /// How long slots are scheduled for.
    pub fn window(&self) -> Duration {
        self.window
    }

    /// Scheduling stopped at `window`, before the stage's planned end.
    pub fn left_at(&mut self, window: Duration) {
        self.window = self.window.min(window);
    }

    pub fn tick(&mut self, tick: &Tick) {
        let total = tally::total(&tick.operations);
        self.total.merge(&total);
        merge_operations(&mut self.operations, &tick.operations);
        if self.judges_intervals() {
            merge_operations(&mut self.pool, &tick.operations);
        }
        // A tick is taken a moment after it is due, so it is placed by its middle.
        let scheduling = (self.elapsed + tick.elapsed) / 2 < self.window;
        (self.elapsed, self.in_flight) = (tick.elapsed, tick.in_flight);
        let Some(rate) = self.stage.load.rate() else { return };
        // Only a search reads it, and a soak's would grow without bound.
        if matches!(self.stage.judging, Judging::Intervals | Judging::Sequential { .. }) {
            let (at, is_queueing) = (tick.elapsed.as_secs_f64(), scheduling && self.is_queueing(tick, rate));
            // A flow's latency is not its last request's.
            let is_of_flows = tick.operations.iter().any(|operation| !operation.steps.is_empty());
            let quickest = total.latency.min().filter(|_| !is_of_flows).unwrap_or_default().as_secs_f64();
            self.work.push(WorkPoint {
                at,
                quickest,
                answered: tick.answered,
                failed: total.unexpected_failures(),
                is_queueing,
            });
        }
        if scheduling {
            self.backlog.add(tick, &total);
            if let Some(recovery) = &mut self.recovery {
                recovery.tick(tick, rate, &self.rules, self.baseline.as_ref());
            }
            if self.judges_intervals() && self.breaches.is_empty() {
                self.breaches.extend(self.too_many_errors(rate).or_else(|| self.too_far_behind(rate)));
            }
        }
        if let Judging::Sequential { least, until } = self.stage.judging {
            self.decide(tick, &total, rate, least, until);
        }
    }

    fn judges_intervals(&self) -> bool {
        matches!(self.stage.judging, Judging::Intervals | Judging::Endurance)
    }

    fn is_queueing(&self, tick: &Tick, rate: Rate) -> bool {
        let usual = rate.get() * self.healthy_latency().as_secs_f64();
        self.stage.cap.map_or(tick.standing as f64 > 1.5 * usual + 2.0, |cap| tick.standing >= cap)
    }

    pub fn end_interval(&mut self, observation: &Observation) {
        for (name, usage) in &observation.components {
            let sum = self.components.entry(name.clone()).or_default();
            sum.add(usage);
            let is_sequential = matches!(self.stage.judging, Judging::Sequential { .. });
            let usage = if is_sequential { sum.stage_usage() } else { usage.into() };
            self.judge_reading(name, usage_breaches(&self.rules, name, &usage));
        }
        for (name, &value) in &observation.metrics {
            let (sum, count) = self.metrics.entry(name.clone()).or_default();
            (*sum, *count) = (*sum + value, *count + 1);
            let rules = self.rules.metrics.iter().filter(|rule| rule.name == *name);
            self.judge_reading(name, rules.filter_map(|rule| metric_breach(rule, value)).collect());
        }
        self.incidents(&observation.incidents);
        if let Judging::Sequential { .. } = self.stage.judging {
            self.observe(observation);
        }
        self.judge_pool();
    }

    pub fn incidents(&mut self, incidents: &[Incident]) {
        let deaths =
            incidents.iter().filter(|incident| matches!(incident.kind, IncidentKind::Restart | IncidentKind::OomKill));
        self.breaches.extend(deaths.map(|incident| Breach::new(Signal::Restart, incident.to_string())));
    }

    /// How to leave the stage now, if more load would show nothing new or only do harm.
    pub fn leaving(&self) -> Option<Leaving> {
        if let Some(recovery) = self.recovery.as_ref().filter(|_| self.stage.burst.is_some()) {
            return (recovery.has_recovered() || !self.breaches.is_empty()).then_some(Leaving::Drain);
        }
        let spoiled = |rate| self.total.requests.missed as f64 > MISS_LIMIT.get() * self.planned(rate);
        let lost = |sessions| {
            let over = |count: u64, limit: Ratio| Ratio::of(count, sessions) > Some(limit);
            over(self.total.unexpected_failures(), self.rules.errors) || over(self.total.requests.missed, MISS_LIMIT)
        };
        let load = self.stage.load;
        let is_spoiled = load.rate().is_some_and(spoiled) || load.sessions().is_some_and(lost);
        match self.stage.judging {
            Judging::Totals => None,
            Judging::Sequential { .. } if is_spoiled => Some(Leaving::Withdraw),
            Judging::Sequential { until, .. } => self.leaving_when_decided(until),
            Judging::Intervals | Judging::Endurance => {
                (is_spoiled || !self.breaches.is_empty()).then_some(Leaving::Drain)
            }
        }
    }

    fn judge_reading(&mut self, subject: &str, breaches: Vec<Breach>) {
        let was_bad = self.bad_readings.iter().any(|bad| bad == subject);
        if breaches.is_empty() {
            self.bad_readings.retain(|bad| bad != subject);
        } else if !was_bad {
            self.bad_readings.push(subject.to_owned());
        } else if self.stage.judging != Judging::Totals {
            self.breaches.extend(breaches);
        }
    }

    fn judge_pool(&mut self) {
        // Held sessions settle when the stage ends, so an interval has only the failures.
        if self.stage.load.sessions().is_some() {
            return;
        }
        let mut pooled = tally::total(&self.pool);
        // Only the slowest requests end after the window, so those intervals would be biased.
        if !self.judges_intervals() || pooled.requests.outcomes() < POOL || self.elapsed > self.window {
            return;
        }
        let mut breaches = traffic_breaches(&self.rules, self.baseline.as_ref(), &mem::take(&mut self.pool));
        // A target with a steady trickle of errors has two bad intervals in a row sooner or later, at any rate.
        let (errors, limit) = ((pooled.unexpected_failures(), pooled.requests.outcomes()), self.rules.errors);
        if pooled.error_rate() > Some(limit) && chance::of_at_least(errors, limit.get()) > 0.05 {
            breaches.retain(|breach| breach.signal != Signal::Errors);
        }
        match self.bad_pool.take() {
            _ if breaches.is_empty() => {}
            None => self.bad_pool = Some(pooled),
            Some(previous) => {
                pooled.merge(&previous);
                self.evidence.get_or_insert(pooled);
                self.breaches.extend(breaches);
            }
        }
        if self.stage.judging == Judging::Endurance && self.baseline.is_none() && self.elapsed >= ENDURANCE_BASELINE {
            self.baseline = Baseline::new(&self.operations);
        }
    }

    fn planned(&self, rate: Rate) -> f64 {
        slot_count(rate, self.stage.duration) as f64
    }

    /// The target's mean latency when it is not overloaded, as far as that is known.
    fn healthy_latency(&self) -> Duration {
        self.baseline.as_ref().map(Baseline::mean).or_else(|| self.total.latency.min()).unwrap_or_default()
    }

    /// So many have failed already that the stage's totals could not pass whatever followed.
    fn too_many_errors(&self, rate: Rate) -> Option<Breach> {
        let allowed = (3.0 * self.rules.errors.get() * self.planned(rate)).max(4.0);
        let is_plain = self.elapsed >= Duration::from_secs(1) && self.total.unexpected_failures() as f64 > allowed;
        let breaches = is_plain.then(|| traffic_breaches(&self.rules, None, &self.operations))?;
        breaches.into_iter().find(|breach| breach.signal == Signal::Errors)
    }

    /// So many are overdue already that the stage's totals could not pass whatever followed.
    fn too_far_behind(&self, rate: Rate) -> Option<Breach> {
        let (planned, latency) = (self.planned(rate), self.healthy_latency());
        let mut limits = latency_limits(&self.rules, self.baseline.as_ref());
        let overdue = |limit: Duration| self.in_flight as f64 - rate.get() * limit.as_secs_f64();
        let doomed = limits.any(|(percentile, limit)| overdue(limit) > (planned * (2.0 * percentile.tail()).max(0.1)).max(10.0))
            // With no baseline yet, only a gross backlog behind the quickest reply is plain.
            || self.baseline.is_none() && self.rules.latency_objectives().next().is_none() && !latency.is_zero()
                && overdue(4 * latency) > (planned / 10.0).max(200.0);
        self.backlog_in_flight().filter(|_| doomed)
    }

    fn backlog_in_flight(&self) -> Option<Breach> {
        let detail = || format!("the backlog kept growing: {} requests were in flight", show_count(self.in_flight));
        self.rules.backlog.then(|| Breach::new(Signal::Backlog, detail()))
    }

    fn traffic_tests(&self) -> Vec<Test> {
        // Random arrivals raise latency at any load, so a proof's is not compared with the baseline.
        let baseline = self.baseline.as_ref().filter(|_| self.stage.kind != StageKind::Proof);
        let mut tests = tests(&self.rules, baseline, &self.operations);
        if let Judging::Sequential { until: Until::Sampled | Until::Passing, .. } = self.stage.judging {
            // These are too small to judge a trickle of errors. The higher rates after them have the samples for that.
            tests.iter_mut().for_each(Test::excuse_stray_errors);
        }
        tests
    }

    /// How long a healthy target takes to fill with its usual number of requests.
    fn filling_time(&self) -> Duration {
        let typical = || self.total.latency.percentile(Percentile::P95).unwrap_or_default().min(self.window / 3);
        self.stage.ramp + self.baseline.as_ref().map_or_else(typical, Baseline::p95)
    }

    fn growing_backlog(&self) -> Option<Breach> {
        self.backlog.breach(self.stage.load.rate().filter(|_| self.rules.backlog)?, self.filling_time())
    }

    /// A short stage of a search may not reach a rare operation; one that a result rests on must.
    fn untested(&self) -> Vec<Breach> {
        let is_of_search = matches!(self.stage.judging, Judging::Intervals | Judging::Sequential { .. });
        let must_test = !is_of_search || matches!(self.stage.kind, StageKind::Confirm | StageKind::Proof);
        if must_test { untested_objectives(&self.rules, &self.operations) } else { Vec::new() }
    }

    fn stage_usages(&self) -> BTreeMap<String, StageUsage> {
        self.components.iter().map(|(name, sum)| (name.clone(), sum.stage_usage())).collect()
    }

    fn total_breaches(&self, components: &BTreeMap<String, StageUsage>) -> Vec<Breach> {
        let mut breaches = breaches_of(self.traffic_tests());
        breaches.extend(self.untested().into_iter().chain(self.growing_backlog()));
        breaches.extend(self.resource_breaches(components));
        breaches
    }

    fn resource_breaches(&self, components: &BTreeMap<String, StageUsage>) -> Vec<Breach> {
        let mut breaches = Vec::new();
        for (name, usage) in components {
            breaches.extend(usage_breaches(&self.rules, name, usage));
        }
        for rule in &self.rules.metrics {
            let mean = self.metrics.get(&rule.name).map(|(sum, count)| sum / f64::from(*count));
            breaches.extend(mean.and_then(|mean| metric_breach(rule, mean)));
        }
        breaches
    }

    fn unrecovered(&self, recovery: Recovery) -> Option<Breach> {
        let signal = if self.total.error_rate() > Some(self.rules.errors) { Signal::Errors } else { Signal::Latency };
        let detail = format!("the target had not recovered after {}", show_millis(recovery.watched_seconds * 1e3));
        recovery.seconds.is_none().then_some(Breach::new(signal, detail))
    }

    /// `parts` is empty unless the load came from generators other than the controller.
    pub fn finish(self, name: &str, started_at: Timestamp, parts: &[GeneratorPart]) -> Judged {
        let (components, filling_time) = (self.stage_usages(), self.filling_time());
        let recovery = self.recovery.as_ref().map(|clock| clock.finish(self.window));
        // A burst is meant to break the rules. What counts is that the target keeps them again.
        let is_burst = self.stage.burst.is_some();
        let mut breaches = match self.stage.judging {
            _ if is_burst => Vec::new(),
            Judging::Sequential { until: Until::Recovered, .. } => self.still_unwell().into_iter().collect(),
            _ => self.total_breaches(&components),
        };
        breaches.extend(recovery.and_then(|recovery| self.unrecovered(recovery)));
        let evidence = self.evidence.as_ref().filter(|_| breaches.is_empty()).unwrap_or(&self.total);
        complete(&mut breaches, &self.breaches, &components);

        let baseline = self.baseline.as_ref();
        let missed = [&self.total].into_iter().chain(parts.iter().map(|part| &part.tally)).find_map(excess_miss);
        let generator_limit = match self.stage.judging {
            _ if parts.iter().any(|part| part.is_lost) => Some(GeneratorLimit::Lost),
            // A stage that promises an exact count is spoiled by misses, whatever caused them.
            // A burst is meant to bury the target, whose backlog then takes the generator's sockets.
            _ if is_burst => missed.filter(|miss| *miss == Miss::Late).map(GeneratorLimit::Missed),
            Judging::Totals | Judging::Endurance => missed.map(GeneratorLimit::Missed),
            // Held sessions use up descriptors by their number, however well the target is.
            Judging::Intervals | Judging::Sequential { .. } => {
                self.stage.load.sessions().and(missed).map(GeneratorLimit::Missed)
            }
        }
        .or_else(|| uneven_limit(&self.rules, baseline, evidence, &breaches, parts).filter(|_| !is_burst))
        .or_else(|| {
            generator_limit(&self.rules, baseline, &self.total, evidence, missed, &breaches).filter(|_| !is_burst)
        });

        let window = self.window.max(Duration::from_millis(1));
        let mut stage = StageRecord {
            name: name.to_owned(),
            kind: self.stage.kind,
            target_rate: self.stage.burst.map(|burst| burst.rate).or(self.stage.load.level()),
            started_at,
            ended_at: started_at + self.elapsed.max(window),
            planned_seconds: self.stage.duration.as_secs_f64(),
            window_seconds: window.as_secs_f64(),
            achieved_rate: self.achieved_rate(window),
            stable: breaches.is_empty() && generator_limit.is_none(),
            reason: None,
            limiting_operation: limiting_operation(baseline, &self.operations, &breaches),
            cap: self.stage.cap,
            breaches,
            generator_limit,
            culprits: culprits(generator_limit, parts),
            requests: self.total.requests,
            latency: Latency::of(&self.total),
            components,
            recovery,
            operations: self.operations,
        };
        stage.reason = reason(&stage);
        let cpu_over_rule = cpu_over_rule(&self.rules, &stage.components);
        let is_undecided =
            matches!(self.stage.judging, Judging::Sequential { .. }) && !self.sequential.has_decided(stage.stable);
        let shortfall = self.backlog.shortfall(filling_time).filter(|_| self.rules.backlog);
        let typical_p95 = self.sequential.segments.typical_p95();
        Judged {
            record: stage,
            work: self.work,
            busy: self.sequential.busy,
            shortfall,
            typical_p95,
            is_undecided,
            cpu_over_rule,
            elapsed: self.elapsed.max(window),
        }
    }

    /// The count is rounded up, so a window shorter than its slots take at the rate is stretched to fit them:
    /// one request in a second at 0.2/s is not 1/s.
    fn achieved_rate(&self, window: Duration) -> f64 {
        if self.stage.load.sessions().is_some() {
            return self.total.requests.succeeded as f64;
        }
        let slots = self
            .stage
            .load
            .rate()
            .filter(|_| self.stage.burst.is_none())
            .map_or(0.0, |rate| self.total.requests.scheduled as f64 / rate.get());
        // A closed loop has no schedule to compare with: it did what it did in the time that it took.
        let window = if self.stage.load.rate().is_none() { window.max(self.elapsed) } else { window };
        // The flows that end in a stage that overlaps others are not those that it began, so only their share counts.
        let overlaps = matches!(self.stage.judging, Judging::Sequential { .. }) && !self.stage.ramp.is_zero();
        let seconds =
            if overlaps && slots > 0.0 && self.breaches.is_empty() { slots } else { window.as_secs_f64().max(slots) };
        let rate = self.total.requests.succeeded as f64 / seconds;
        (rate * 1e6).round() / 1e6
    }
}
