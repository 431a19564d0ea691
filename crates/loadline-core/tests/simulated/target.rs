//! A target in virtual time, driven through the real judge and the real search.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use jiff::Timestamp;
use loadline_core::{
    conclude::{Ending, conclude},
    judge::{Baseline, Watch},
    record::{Profile, Report},
    resources::{Observation, Usage},
    rules::Rules,
    schedule::{Arrivals, Schedule, Shard},
    search::{Search, Settings, Step},
    stage::{Judged, Stage},
    tally::{Miss, OperationTally, Tick, Timing},
};

const TICK: f64 = 0.1;
const TIMEOUT: f64 = 10.0;

/// Slots with a service time, and whatever else can go wrong. Times are in seconds.
#[derive(Debug, Clone, Default)]
pub struct Target {
    pub slots: usize,
    pub service: f64,
    /// Service times vary by up to this share, either way.
    pub jitter: f64,
    /// A token bucket's rate and burst.
    pub limiter: Option<(f64, f64)>,
    /// It refuses everything until this long after its queue last held 100 ms of work.
    pub sick_for: f64,
    pub error_share: f64,
    /// This share of replies takes this much longer, at any load.
    pub slow_tail: (f64, f64),
    /// It stalls for the second duration, on average once in the first.
    pub hiccups: Option<(f64, f64)>,
    /// The generator misses whatever exceeds this rate.
    pub generator_limit: Option<f64>,
    pub arrivals: Arrivals,
    /// Its slots are a CPU quota, and an observer sees it use this share of that at no load.
    pub idle_cpu: Option<f64>,
}

impl Target {
    pub fn queue(slots: usize, service: f64) -> Self {
        Self { slots, service, ..Self::default() }
    }
}

enum Fate {
    Served(f64),
    Refused,
    Missed,
}

pub struct Simulation {
    target: Target,
    random: fastrand::Rng,
    pub now: f64,
    free_at: BinaryHeap<Reverse<u64>>,
    tokens: (f64, f64),
    sick_until: f64,
    stall: (f64, f64),
}

impl Simulation {
    pub fn new(target: Target, seed: u64) -> Self {
        let free_at = (0..target.slots).map(|_| Reverse(0)).collect();
        let random = fastrand::Rng::with_seed(seed);
        Self { target, random, now: 0.0, free_at, tokens: (f64::MAX, 0.0), sick_until: 0.0, stall: (0.0, 0.0) }
    }

    fn serve(&mut self, at: f64, rate: f64) -> Fate {
        let target = &self.target;
        if target.generator_limit.is_some_and(|limit| self.random.f64() > limit / rate) {
            return Fate::Missed;
        }
        if let Some((refill, burst)) = target.limiter {
            self.tokens = ((self.tokens.0 + (at - self.tokens.1) * refill).min(burst), at);
            if self.tokens.0 < 1.0 {
                return Fate::Refused;
            }
            self.tokens.0 -= 1.0;
        }
        if at < self.sick_until || self.random.f64() < target.error_share {
            return Fate::Refused;
        }
        let mut start = at.max(self.free_at.pop().map_or(0, |Reverse(nanos)| nanos) as f64 / 1e9);
        if let Some((every, length)) = target.hiccups {
            while self.stall.1 < start {
                let from = self.stall.1 - every * (1.0 - self.random.f64()).ln();
                self.stall = (from, from + length);
            }
            if start >= self.stall.0 {
                start = self.stall.1;
            }
        }
        if start - at > 0.1 && target.sick_for > 0.0 {
            self.sick_until = start + target.sick_for;
        }
        let end = start + target.service * (1.0 + target.jitter * (2.0 * self.random.f64() - 1.0));
        self.free_at.push(Reverse((end * 1e9) as u64));
        Fate::Served(end - at + if self.random.f64() < target.slow_tail.0 { target.slow_tail.1 } else { 0.0 })
    }

    fn observe(&self, rate: f64) -> Observation {
        let usage = |idle: f64| Usage {
            span_seconds: Some(1.0),
            cpu_quota_cores: Some(self.target.slots as f64),
            cpu_used_cores: Some(rate * self.target.service),
            cpu_utilization: Some((idle + rate * self.target.service / self.target.slots as f64).min(1.0)),
            ..Usage::default()
        };
        let components = self.target.idle_cpu.map(|idle| ("target".to_owned(), usage(idle))).into_iter().collect();
        Observation { components, ..Observation::default() }
    }

    pub fn run(&mut self, stage: &Stage, rules: &Rules, baseline: Option<&Baseline>) -> Judged {
        self.now += stage.pause.as_secs_f64();
        let rate = stage.load.rate().expect("simulated stages are open");
        let mut watch = Watch::new(stage, rules, baseline);
        let mut slots =
            Schedule::new(rate, stage.duration, self.target.arrivals, self.random.u64(..), Shard::WHOLE).peekable();
        let mut ending: BTreeMap<u64, OperationTally> = BTreeMap::new();
        let (mut in_flight, mut window, mut last_end) = (0, stage.duration, Duration::ZERO);
        for number in 1.. {
            let (elapsed, before) = (Duration::from_secs_f64(number as f64 * TICK), in_flight);
            while let Some(slot) = slots.next_if(|slot| slot.due < elapsed.min(window)) {
                let due = slot.due.as_secs_f64();
                let fate = self.serve(self.now + due, rate.get());
                let took = if let Fate::Served(latency) = fate { latency.min(TIMEOUT) } else { 0.0 };
                let tally = &mut ending.entry((((due + took) / TICK) as u64 + 1).max(number)).or_default().tally;
                match fate {
                    Fate::Served(latency) if latency > TIMEOUT => tally.time_out(Duration::from_secs_f64(TIMEOUT)),
                    Fate::Served(latency) => {
                        tally.succeed(Duration::from_secs_f64(latency));
                        tally.time(Timing::Wire, Duration::from_secs_f64(latency));
                    }
                    Fate::Refused => tally.fail("http_503"),
                    Fate::Missed => tally.miss(Miss::Late, 1),
                }
                in_flight += 1;
                last_end = last_end.max(Duration::from_secs_f64(due + took));
            }
            let settled = ending.remove(&number).unwrap_or_default();
            in_flight -= settled.tally.requests.scheduled;
            let done = in_flight == 0 && elapsed >= window;
            let elapsed = if done { last_end.max(window) } else { elapsed };
            watch.tick(&Tick { elapsed, operations: vec![settled], in_flight, standing: before.min(in_flight) });
            if number % 10 == 0 {
                watch.end_interval(&self.observe(rate.get()));
            }
            if elapsed < window && watch.should_leave() {
                window = elapsed;
                watch.left_at(elapsed);
            }
            if done {
                self.now += elapsed.as_secs_f64();
                break;
            }
        }
        watch.finish(stage.kind.name(), Timestamp::UNIX_EPOCH, &[])
    }

    pub fn discover(&mut self, settings: Settings, rules: &Rules) -> Report {
        let mut report = Report { profile: Profile::Discover, sizing: true, ..Report::default() };
        let mut search = Search::new(settings);
        let mut baseline = None;
        loop {
            match search.next_step() {
                Step::Run(stage) => {
                    let judged = self.run(&stage, rules, baseline.as_ref());
                    Baseline::learn(&mut baseline, &judged.phase);
                    search.record(&judged);
                    report.phases.push(judged.phase);
                }
                Step::Done(finding) => {
                    conclude(&mut report, &finding, Ending::Finished);
                    return report;
                }
            }
        }
    }
}
