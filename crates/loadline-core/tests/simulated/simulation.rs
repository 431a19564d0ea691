//! A generator in virtual time, which drives a simulated target through the real judge and the real search.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Duration,
};

use jiff::Timestamp;
use loadline_core::{
    conclude::{Ending, conclude},
    failure::Class,
    judge::{Baseline, StageJudge},
    record::{Profile, Report},
    resources::{Observation, Usage},
    rules::Rules,
    schedule::{Arrivals, Schedule, Shard},
    search::{Search, SearchSettings, SearchStep},
    stage::{Judged, Leaving, Stage},
    tally::{Counter, Miss, OperationTally, Tally, Tick, Timing},
    units::Rate,
};

use crate::target::{Reply, Server, Target};

const TICK: f64 = 0.1;
const TIMEOUT: f64 = 10.0;

/// Everything about a discovery but its target.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub settings: SearchSettings,
    pub rules: Rules,
    pub arrivals: Arrivals,
    /// The target's rare requests are an operation of their own, and not hidden behind one URL.
    pub names_rare: bool,
    /// An operation is two requests with this pause between them.
    pub think: Option<f64>,
    /// The generator misses whatever exceeds this rate.
    pub generator_limit: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
struct Request {
    is_rare: bool,
    step: usize,
    due: f64,
    /// Of the flow's steps before this one.
    latency: f64,
    wire: f64,
}

enum Event {
    Due(Request),
    /// With the time at which it was sent, and whether it was refused.
    Ended(Request, f64, bool),
}

pub struct Simulation {
    plan: Plan,
    server: Server,
    random: fastrand::Rng,
    now: f64,
    /// By time in nanoseconds, and then in the order in which they were made.
    events: BTreeMap<(u64, u64), Event>,
    made: u64,
    slots: u64,
    held_back: VecDeque<Request>,
    at_target: u64,
    tick: Tick,
}

pub struct Run {
    pub report: Report,
    pub seconds: f64,
}

impl Run {
    pub fn of(target: &Target, seed: u64) -> Self {
        Self::with(target, seed, &Plan::default())
    }

    pub fn with(target: &Target, seed: u64, plan: &Plan) -> Self {
        let mut simulation = Simulation {
            plan: plan.clone(),
            server: Server::new(target.clone(), seed),
            random: fastrand::Rng::with_seed(!seed),
            now: 0.0,
            events: BTreeMap::new(),
            made: 0,
            slots: 0,
            held_back: VecDeque::new(),
            at_target: 0,
            tick: Tick::default(),
        };
        Self { report: simulation.discover(), seconds: simulation.now }
    }

    pub fn story(&self) -> String {
        let lines = self.report.stages.iter().map(|stage| {
            let (rate, reason) = (stage.target_rate.map_or(0.0, Rate::get), stage.reason.as_deref().unwrap_or("ok"));
            format!("{} {rate}/s {:.1} s: {reason}\n", stage.name, stage.window_seconds)
        });
        let Report { last_stable_rate, safe_capacity, limit_range, invalid_reasons, .. } = &self.report;
        let lines: String = lines.collect();
        format!(
            "{lines}found {last_stable_rate}, safe {safe_capacity}, {limit_range:?} in {:.0} s {invalid_reasons:?}",
            self.seconds
        )
    }
}

impl Simulation {
    fn discover(&mut self) -> Report {
        let Plan { mut settings, rules, think, names_rare, .. } = self.plan.clone();
        (settings.errors, settings.pauses) = (rules.errors, Duration::from_secs_f64(think.unwrap_or(0.0)));
        settings.requests_per_operation = if think.is_some() { 2.0 } else { 1.0 };
        settings.cycle = self.server.target.rare.filter(|_| names_rare).map_or(1, |(one_in, _)| one_in);
        let mut report = Report { profile: Profile::Discover, sizing: true, rules, ..Report::default() };
        let (mut search, mut baseline) = (Search::new(settings), None);
        loop {
            assert!(report.stages.len() < 300, "{}", Run { report, seconds: self.now }.story());
            match search.next_step() {
                SearchStep::Run(stage) => {
                    let judged = self.run(&stage, &report.rules, baseline.as_ref());
                    Baseline::learn(&mut baseline, &judged);
                    search.record(&judged, Duration::from_secs_f64(self.now));
                    report.stages.push(judged.record);
                }
                SearchStep::Restart => {
                    self.server = Server::new(self.server.target.clone(), self.random.u64(..));
                    search.restarted(Duration::from_secs_f64(self.now));
                }
                SearchStep::Done(finding) => {
                    conclude(&mut report, &finding, Ending::Finished);
                    return report;
                }
            }
        }
    }

    fn run(&mut self, stage: &Stage, rules: &Rules, baseline: Option<&Baseline>) -> Judged {
        let (start, rate) =
            (self.now + stage.pause.as_secs_f64(), stage.load.rate().expect("simulated stages are open"));
        let mut watch = StageJudge::new(stage, rules, baseline);
        let arrivals = stage.arrivals.unwrap_or(self.plan.arrivals);
        let mut slots = Schedule::new(rate, stage.duration, arrivals, self.random.u64(..), Shard::WHOLE).peekable();
        let mut leaving = None;
        self.server.worked = 0.0;
        for number in 1.. {
            let mut elapsed = Duration::from_secs_f64(f64::from(number) * TICK);
            self.tick = Tick { operations: self.blank_tallies(), standing: self.waiting(), ..Tick::default() };
            while let Some(slot) = slots.next_if(|slot| slot.due < elapsed && leaving.is_none()) {
                self.begin(start + slot.due.as_secs_f64(), rate);
            }
            let end = ((start + elapsed.as_secs_f64()) * 1e9) as u64;
            while let Some(next) = self.events.first_entry().filter(|next| next.key().0 < end) {
                let ((nanos, _), event) = next.remove_entry();
                self.now = nanos as f64 / 1e9;
                self.handle(event, stage.cap.unwrap_or(u64::MAX));
            }
            let is_last = self.events.is_empty() && elapsed >= watch.window();
            if is_last {
                elapsed = Duration::from_secs_f64((self.now - start).max(0.0)).max(watch.window());
            }
            self.now = start + elapsed.as_secs_f64();
            watch.tick(&Tick { elapsed, in_flight: self.waiting(), ..mem::take(&mut self.tick) });
            if number % 10 == 0 {
                watch.end_interval(&self.observe(rate.get()));
            }
            if leaving.is_none() {
                leaving = watch.leaving().inspect(|_| watch.left_at(elapsed));
            }
            match leaving {
                _ if is_last => break,
                Some(Leaving::Overlap) => break,
                Some(Leaving::Withdraw) => self.held_back.retain(|request| request.step > 0),
                Some(Leaving::Drain) | None => {}
            }
        }
        watch.finish(stage.kind.name(), Timestamp::UNIX_EPOCH, &[])
    }

    fn blank_tallies(&self) -> Vec<OperationTally> {
        let steps: Vec<_> =
            self.plan.think.iter().flat_map(|_| ["first", "second"].map(OperationTally::named)).collect();
        let names = ["common", "rare"].into_iter().take(1 + usize::from(self.plan.names_rare));
        names.map(|name| OperationTally { steps: steps.clone(), ..OperationTally::named(name) }).collect()
    }

    fn waiting(&self) -> u64 {
        self.at_target + self.held_back.len() as u64
    }

    fn plan_event(&mut self, at: f64, event: Event) {
        self.made += 1;
        self.events.insert(((at * 1e9) as u64, self.made), event);
    }

    fn begin(&mut self, due: f64, rate: Rate) {
        self.slots += 1;
        let is_rare = self.server.is_rare(self.slots);
        if self.plan.generator_limit.is_some_and(|limit| self.random.f64() > limit / rate.get()) {
            return self.tick.operations[0].tally.miss(Miss::Late, 1);
        }
        self.plan_event(due, Event::Due(Request { is_rare, step: 0, due, latency: 0.0, wire: 0.0 }));
    }

    fn handle(&mut self, event: Event, cap: u64) {
        match event {
            Event::Due(request) => self.held_back.push_back(request),
            Event::Ended(request, sent, is_refused) => {
                self.at_target -= 1;
                self.tick.standing = self.tick.standing.min(self.waiting());
                self.settle(request, sent, is_refused);
            }
        }
        while let Some(request) = self.held_back.pop_front_if(|_| self.at_target < cap) {
            let (deadline, now) = (request.due + TIMEOUT, self.now);
            let reply = if now < deadline { self.server.serve(now, request.is_rare) } else { Reply::At(now) };
            let end = if let Reply::At(end) = reply { end.min(deadline).max(now) } else { now };
            self.at_target += 1;
            self.plan_event(end, Event::Ended(request, now, matches!(reply, Reply::Refused)));
        }
    }

    fn settle(&mut self, request: Request, sent: f64, is_refused: bool) {
        let (latency, wire) = ((self.now - request.due).max(0.0), (self.now - sent).max(0.0));
        let is_late = latency > TIMEOUT - 1e-6;
        let record = |tally: &mut Tally, latency, wire| {
            match (is_refused, is_late) {
                (true, _) => return tally.fail(Class::of_status(503)),
                (_, true) => tally.time_out(Duration::from_secs_f64(latency)),
                _ => tally.succeed(Duration::from_secs_f64(latency)),
            }
            tally.time(Timing::Wire, Duration::from_secs_f64(wire));
            tally.add(Counter::HeldBack, (sent > request.due + 1e-6).into());
        };
        let operation = &mut self.tick.operations[usize::from(request.is_rare && self.plan.names_rare)];
        operation.steps.get_mut(request.step).into_iter().for_each(|step| record(&mut step.tally, latency, wire));
        let has_succeeded = !is_refused && !is_late;
        self.tick.answered += u64::from(has_succeeded);
        match self.plan.think.filter(|_| has_succeeded && request.step == 0) {
            Some(think) => self.plan_event(
                self.now + think,
                Event::Due(Request { step: 1, due: self.now + think, latency, wire, ..request }),
            ),
            None => record(&mut operation.tally, request.latency + latency, request.wire + wire),
        }
    }

    fn observe(&mut self, rate: f64) -> Observation {
        let Target { workers, service, idle_cpu, is_cpu, .. } = self.server.target;
        let busy = (mem::take(&mut self.server.worked) / workers as f64).min(1.0);
        let cores = is_cpu.then(|| Usage { span_seconds: Some(1.0), cpu_utilization: Some(busy), ..Usage::default() });
        let usage = |idle: f64| Usage {
            span_seconds: Some(1.0),
            cpu_quota_cores: Some(workers as f64),
            cpu_used_cores: Some(rate * service),
            cpu_utilization: Some((idle + rate * service / workers as f64).min(1.0)),
            ..Usage::default()
        };
        let components = idle_cpu.map(usage).or(cores).map(|usage| ("target".to_owned(), usage)).into_iter().collect();
        Observation { components, ..Observation::default() }
    }
}
