//! What a stage offers, and when each of its slots is due.
//!
//! Due times depend on nothing but the stage, so a slow target cannot slow the load down.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Rate, ceil_exact};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    #[default]
    Even,
    Poisson,
}

impl Arrivals {
    pub fn name(self) -> &'static str {
        match self {
            Self::Even => "even",
            Self::Poisson => "poisson",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// Slots fall due on a schedule, whatever the target does.
    Open(Rate),
    /// Each worker starts its next operation when its last one ends.
    Closed { workers: u32 },
    /// Sessions are opened at a steady pace, and held to the end of the stage. Each is one slot.
    Idle { sessions: u64 },
}

/// Sessions a second. Opening them more slowly would spare the target nothing, and shorten their hold.
const LEAST_OPENING_PACE: f64 = 50.0;

/// The pace at which idle sessions are opened, and how long that takes: half the stage at most.
pub fn opening(sessions: u64, stage: Duration) -> (Rate, Duration) {
    let pace = Rate::clamped((2.0 * sessions as f64 / stage.as_secs_f64()).max(LEAST_OPENING_PACE));
    // Half a slot short, so that rounding can neither add nor lose one.
    (pace, Duration::from_secs_f64((sessions as f64 - 0.5).max(0.0) / pace.get()))
}

impl Load {
    pub fn rate(self) -> Option<Rate> {
        match self {
            Self::Open(rate) => Some(rate),
            Self::Closed { .. } | Self::Idle { .. } => None,
        }
    }

    pub fn sessions(self) -> Option<u64> {
        match self {
            Self::Idle { sessions } => Some(sessions),
            Self::Open(_) | Self::Closed { .. } => None,
        }
    }

    /// What a record calls the offered rate: for idle sessions, their count.
    pub fn level(self) -> Option<Rate> {
        self.rate().or(self.sessions().map(|sessions| Rate::clamped(sessions as f64)))
    }
}

/// Rate × duration, rounded up.
pub fn slot_count(rate: Rate, duration: Duration) -> u64 {
    // A duration is whole nanoseconds, so the last one may be rounding and earns no slot of its own.
    ceil_exact(rate.get() * duration.saturating_sub(Duration::from_nanos(1)).as_secs_f64())
}

/// One of several generators or load threads. It takes every `of`-th slot, so the shares add up exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u64,
    pub of: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    /// This shard's part of `total`.
    pub fn share(self, total: u64) -> u64 {
        (total + self.of - 1 - self.index) / self.of
    }

    /// The `inner` part of this one. Generators may each be divided among a different number of threads.
    pub fn divided(self, inner: Self) -> Self {
        Self { index: self.index + self.of * inner.index, of: self.of * inner.of }
    }

    /// The place in the mix of slot `number` of `count`, where this is a generator. Each round of slots is rotated at
    /// random, since otherwise two generators with a mix of two operations would each run only one.
    pub fn place(self, number: u64, count: u64) -> u64 {
        let first = number - number % self.of;
        if self.of == 1 || first + self.of > count {
            return number;
        }
        first + (number + fastrand::Rng::with_seed(first).fork().u64(..self.of)) % self.of
    }

    /// The place of this shard's `step`-th operation in a closed loop. Shards go at their own speeds, so each takes
    /// whole cycles of the mix.
    pub fn closed_place(self, step: u64, cycle: u64) -> u64 {
        (self.index + self.of * (step / cycle)) * cycle + step % cycle
    }
}

/// Whether an open loop's connection `cap` can be divided. Slots are shared evenly, so connections must be too, and each
/// shard needs enough that none waits while another's lie idle.
pub fn cap_divides(cap: u32, shards: u32) -> bool {
    shards == 1 || cap / shards >= if cap.is_multiple_of(shards) { 16 } else { 100 }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    /// Position in the whole stage, over all shards.
    pub number: u64,
    /// Time since the start of the stage.
    pub due: Duration,
}

/// One shard's slots, in order.
#[derive(Debug, Clone)]
pub struct Schedule {
    rate: Rate,
    duration: Duration,
    shard: Shard,
    total: u64,
    taken: u64,
    left: u64,
    poisson: Option<Poisson>,
}

#[derive(Debug, Clone)]
struct Poisson {
    random: fastrand::Rng,
    /// The share of the stage that lies after the last slot.
    ahead: f64,
}

impl Schedule {
    pub fn new(rate: Rate, duration: Duration, arrivals: Arrivals, seed: u64, shard: Shard) -> Self {
        let random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..).wrapping_add(shard.index));
        let poisson = (arrivals == Arrivals::Poisson).then_some(Poisson { random, ahead: 1.0 });
        let total = slot_count(rate, duration);
        Self { rate, duration, shard, total, taken: 0, left: shard.share(total), poisson }
    }

    /// The slots of all shards.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Passes over the slots due before `time` without visiting them, and says how many there were.
    /// A generator that is far behind uses this to catch up in constant time.
    pub fn skip_to(&mut self, time: Duration) -> u64 {
        let skipped = match &mut self.poisson {
            None => self.shard.share(slot_count(self.rate, time)).saturating_sub(self.taken).min(self.left),
            Some(poisson) => {
                let ahead = (1.0 - time.div_duration_f64(self.duration)).clamp(0.0, poisson.ahead);
                let share = if poisson.ahead > 0.0 { 1.0 - ahead / poisson.ahead } else { 1.0 };
                poisson.ahead = ahead;
                (self.left as f64 * share).round() as u64
            }
        };
        self.taken += skipped;
        self.left -= skipped;
        skipped
    }
}

impl Iterator for Schedule {
    type Item = Slot;

    fn next(&mut self) -> Option<Slot> {
        if self.left == 0 {
            return None;
        }
        let number = self.shard.index + self.taken * self.shard.of;
        let due = match &mut self.poisson {
            None => Duration::from_secs_f64(number as f64 / self.rate.get()),
            // A Poisson process with a known count is that many uniform times. This draws the earliest of
            // those left, so the count is as exact as with even arrivals.
            Some(poisson) => {
                poisson.ahead *= (1.0 - poisson.random.f64()).powf(1.0 / self.left as f64);
                self.duration.mul_f64(1.0 - poisson.ahead)
            }
        };
        self.taken += 1;
        self.left -= 1;
        Some(Slot { number, due })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(rate: f64, seconds: u64, arrivals: Arrivals, shards: u64) -> Vec<Slot> {
        let schedule = |index| {
            Schedule::new(Rate::clamped(rate), Duration::from_secs(seconds), arrivals, 1, Shard { index, of: shards })
        };
        let mut slots: Vec<_> = (0..shards).flat_map(schedule).collect();
        slots.sort_by_key(|slot| slot.due);
        slots
    }

    #[test]
    fn the_count_is_exact_for_any_number_of_threads() {
        for (rate, seconds, count) in [(30.0, 30, 900), (1.0, 10, 10), (0.2, 11, 3), (1.25, 8, 10), (1.1, 100, 110)] {
            for shards in [1, 2, 7] {
                assert_eq!(slots(rate, seconds, Arrivals::Even, shards), slots(rate, seconds, Arrivals::Even, 1));
                assert_eq!(slots(rate, seconds, Arrivals::Even, shards).len(), count);
                assert_eq!(slots(rate, seconds, Arrivals::Poisson, shards).len(), count);
            }
        }
    }

    #[test]
    fn generators_with_unlike_threads_take_every_place_once_and_each_sees_the_whole_mix() {
        let (threads, count) = ([1, 4, 3, 2], 1003);
        let mut places = Vec::new();
        for (index, of) in (0..).zip(threads) {
            let generator = Shard { index, of: 4 };
            let schedule = |index| {
                let shard = generator.divided(Shard { index, of });
                Schedule::new(Rate::clamped(count as f64), Duration::from_secs(1), Arrivals::Even, 1, shard)
            };
            let own: Vec<_> = (0..of).flat_map(schedule).map(|slot| generator.place(slot.number, count)).collect();
            assert_eq!(own.len() as u64, generator.share(count));
            assert!((100..150).contains(&own.iter().filter(|place| *place % 2 == 0).count()));
            places.extend(own);
        }
        places.sort();
        assert_eq!(places, (0..count).collect::<Vec<_>>());
    }

    #[test]
    fn in_a_closed_loop_each_shard_takes_whole_cycles_of_its_own() {
        let places = |index| (0..5).map(|step| Shard { index, of: 2 }.closed_place(step, 2)).collect::<Vec<_>>();
        assert_eq!((places(0), places(1)), (vec![0, 1, 4, 5, 8], vec![2, 3, 6, 7, 10]));
    }

    #[test]
    fn every_idle_session_opens_in_the_first_half_of_its_stage() {
        for (sessions, millis) in [(1, 1), (3, 700), (100, 60_000), (9_999, 7_000), (65_536, 30_001)] {
            let (pace, ramp) = opening(sessions, Duration::from_millis(millis));
            assert_eq!(slot_count(pace, ramp), sessions);
            assert!(2 * ramp <= Duration::from_millis(millis));
        }
    }

    #[test]
    fn even_arrivals_start_at_once_without_a_burst() {
        let due: Vec<_> = slots(1.25, 3, Arrivals::Even, 7).iter().map(|slot| slot.due.as_millis()).collect();
        assert_eq!(due, [0, 800, 1600, 2400]);
    }

    #[test]
    fn poisson_gaps_are_exponential_and_repeat_from_the_seed() {
        let all = slots(1000.0, 20, Arrivals::Poisson, 3);
        assert_eq!(all, slots(1000.0, 20, Arrivals::Poisson, 3));
        assert!(all.last().unwrap().due <= Duration::from_secs(20));
        for millis in [1, 3] {
            let longer = all.windows(2).filter(|pair| pair[1].due - pair[0].due > Duration::from_millis(millis));
            assert!((longer.count() as f64 / 20_000.0 - (-(millis as f64)).exp()).abs() < 0.01);
        }
    }

    #[test]
    fn skipping_loses_no_slot() {
        for arrivals in [Arrivals::Even, Arrivals::Poisson] {
            let shard = Shard { index: 1, of: 2 };
            let mut schedule = Schedule::new(Rate::clamped(100.0), Duration::from_secs(10), arrivals, 1, shard);
            let skipped = schedule.skip_to(Duration::from_secs(4));
            let rest: Vec<_> = schedule.clone().collect();
            assert_eq!((skipped, rest.len()), (200, 300));
            assert!(rest[0].due >= Duration::from_secs(4));
            assert_eq!(schedule.skip_to(Duration::from_secs(60)), 300);
        }
    }
}
