//! A target in virtual time, made of traits that can be combined. Times are in seconds.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Law {
    #[default]
    Fixed,
    /// Service times vary by up to this share, either way.
    Jitter(f64),
    Exponential,
    LogNormal(f64),
}

/// A limit of so many requests a second, of which so many seconds' worth can be had at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Allowance {
    Bucket(f64, f64),
    FixedWindow(f64, f64),
    SlidingWindow(f64, f64),
    /// It acknowledges into a buffer, and blocks while that is full.
    Buffer(f64, f64),
}

/// What a long queue does to it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Harm {
    /// After this long a wait it has a quarter of its speed, and heals over half a minute.
    Collapse(f64),
    /// After a wait of 100 ms it refuses everything for this long.
    Sick(f64),
    /// With this many waiting it answers nothing, until it has been left alone for so long.
    Jam(f64, f64),
}

#[derive(Debug, Clone, Default)]
pub struct Target {
    pub workers: usize,
    pub service: f64,
    pub law: Law,
    pub allowance: Option<Allowance>,
    /// It stops for the second time in every first.
    pub pauses: Option<(f64, f64)>,
    pub harm: Option<Harm>,
    /// One request in so many goes to a worker of its own, which keeps up until the whole rate is this.
    pub rare: Option<(u64, f64)>,
    /// Those requests come at random, as a cache's misses do, and not in turn.
    pub is_rare_at_random: bool,
    pub error_share: f64,
    /// This share of replies takes this much longer, at any load.
    pub slow_tail: (f64, f64),
    /// Its speed is drawn anew every two seconds and the spell, within this share either way.
    pub noise: f64,
    pub spell: f64,
    /// Its workers are cores, and an observer sees how busy they are.
    pub is_cpu: bool,
    /// It begins three times as slow, and speeds up evenly over this long.
    pub warming: f64,
    /// Its workers are a CPU quota, and an observer sees it use this share of that at no load.
    pub idle_cpu: Option<f64>,
}

impl Target {
    pub fn queue(workers: usize, service: f64) -> Self {
        Self { workers, service, ..Self::default() }
    }

    /// The most requests a second that it can complete for good.
    pub fn throughput(&self) -> f64 {
        let running = self.pauses.map_or(1.0, |(period, pause)| 1.0 - pause / period);
        let allowed = self.allowance.map(|allowance| match allowance {
            Allowance::Bucket(rate, _) | Allowance::Buffer(rate, _) => rate,
            Allowance::FixedWindow(rate, _) | Allowance::SlidingWindow(rate, _) => rate,
        });
        allowed
            .into_iter()
            .chain(self.rare.map(|(_, rate)| rate))
            .fold(running * self.workers as f64 / self.service, f64::min)
    }
}

pub enum Reply {
    At(f64),
    Refused,
}

pub struct Server {
    pub target: Target,
    random: fastrand::Rng,
    /// Where in their periods its windows and pauses begin.
    phase: f64,
    free_at: BinaryHeap<Reverse<u64>>,
    rare_free_at: f64,
    /// When its bucket will be full again, or its buffer empty.
    rested_at: f64,
    admitted: VecDeque<f64>,
    hurt_at: f64,
    speed: (f64, f64),
    /// The seconds of work that it has been given since this was last taken.
    pub worked: f64,
}

impl Server {
    pub fn new(target: Target, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            free_at: (0..target.workers).map(|_| Reverse(0)).collect(),
            phase: 600.0 * random.f64(),
            target,
            random,
            rare_free_at: 0.0,
            rested_at: 0.0,
            admitted: VecDeque::new(),
            hurt_at: f64::NEG_INFINITY,
            speed: (0.0, 1.0),
            worked: 0.0,
        }
    }

    /// Whether the request with this number is a rare one.
    pub fn is_rare(&mut self, number: u64) -> bool {
        self.target.rare.is_some_and(|(one_in, _)| match self.target.is_rare_at_random {
            true => self.random.u64(..one_in) == 0,
            false => number.is_multiple_of(one_in),
        })
    }

    pub fn serve(&mut self, now: f64, is_rare: bool) -> Reply {
        let Some(admitted) = self.admit(now) else { return Reply::Refused };
        let wait = (self.free_at.peek().map_or(0, |free| free.0) as f64 / 1e9 - self.running_time(admitted)).max(0.0);
        let mut cost = self.cost(now);
        match self.target.harm {
            Some(Harm::Sick(time)) if now < self.hurt_at + time => return Reply::Refused,
            Some(Harm::Jam(waiting, quiet)) => {
                if now < self.hurt_at + quiet || wait * self.target.throughput() > waiting {
                    self.hurt_at = now;
                    return Reply::At(f64::INFINITY);
                }
            }
            Some(Harm::Sick(_)) if wait > 0.1 => self.hurt_at = now + wait,
            Some(Harm::Collapse(_)) if wait > 2.0 => return Reply::Refused,
            Some(Harm::Collapse(longest)) => {
                self.hurt_at = if wait > longest { now } else { self.hurt_at };
                cost /= (0.25 + (now - self.hurt_at) / 40.0).min(1.0);
            }
            Some(Harm::Sick(_)) | None => {}
        }
        let end = match self.target.rare.filter(|_| is_rare) {
            Some((one_in, rate)) => {
                self.rare_free_at = self.rare_free_at.max(admitted) + one_in as f64 / rate;
                self.rare_free_at
            }
            None => {
                let end = self.running_time(admitted) + wait + cost * self.target.service;
                self.worked += cost * self.target.service;
                self.free_at.pop();
                self.free_at.push(Reverse((end * 1e9) as u64));
                self.real_time(end).max(admitted)
            }
        };
        let (share, extra) = self.target.slow_tail;
        match self.random.f64() < self.target.error_share {
            true => Reply::Refused,
            false => Reply::At(end + if self.random.f64() < share { extra } else { 0.0 }),
        }
    }

    /// When its allowance lets a request in, if it does.
    fn admit(&mut self, now: f64) -> Option<f64> {
        let (rate, seconds, since) = match self.target.allowance {
            None => return Some(now),
            Some(Allowance::Buffer(rate, seconds)) => {
                self.rested_at = self.rested_at.max(now) + 1.0 / rate;
                return Some(now.max(self.rested_at - seconds));
            }
            Some(Allowance::Bucket(rate, seconds)) => {
                let rested_at = self.rested_at.max(now) + 1.0 / rate;
                return (rested_at - now <= seconds).then(|| self.rested_at = rested_at).map(|()| now);
            }
            Some(Allowance::FixedWindow(rate, seconds)) => (rate, seconds, now - (now + self.phase) % seconds),
            Some(Allowance::SlidingWindow(rate, seconds)) => (rate, seconds, now - seconds),
        };
        while self.admitted.pop_front_if(|at| *at < since - 1e-9).is_some() {}
        ((self.admitted.len() as f64) < rate * seconds).then(|| self.admitted.push_back(now)).map(|()| now)
    }

    fn cost(&mut self, now: f64) -> f64 {
        if now >= self.speed.0 {
            self.speed = (now + 2.0 + self.target.spell, 1.0 + self.target.noise * (2.0 * self.random.f64() - 1.0));
        }
        let (a, b) = (1.0 - self.random.f64(), self.random.f64());
        let drawn = match self.target.law {
            Law::Fixed => 1.0,
            Law::Jitter(share) => 1.0 + share * (2.0 * b - 1.0),
            Law::Exponential => -a.ln(),
            Law::LogNormal(sigma) => {
                (sigma * (-2.0 * a.ln()).sqrt() * (std::f64::consts::TAU * b).cos() - sigma * sigma / 2.0).exp()
            }
        };
        drawn / self.speed.1 * (3.0 - 2.0 * now / self.target.warming).max(1.0)
    }

    /// Its workers run on a clock that stands still during each pause.
    fn running_time(&self, real: f64) -> f64 {
        let Some((period, pause)) = self.target.pauses else { return real };
        let real = real + self.phase;
        (real / period).floor() * (period - pause) + (real % period).min(period - pause)
    }

    fn real_time(&self, running: f64) -> f64 {
        self.target
            .pauses
            .map_or(running, |(period, pause)| running + (running / (period - pause)).floor() * pause - self.phase)
    }
}
