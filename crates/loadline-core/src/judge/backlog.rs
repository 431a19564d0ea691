//! Finds a backlog that keeps growing: the mark of a rate that the target cannot sustain, however good its
//! latency still looks.
//!
//! Three series show it. The quickest reply of each tick slows by 1% of the elapsed time for every 1% of
//! overload, which is sensitive but needs replies in order. The standing count of requests needs none. The slowest
//! reply shows a queue that only a few requests join, which is too short for the count and too rare for p95.

use std::time::Duration;

use crate::{
    rules::{Breach, Signal},
    tally::{Tally, Tick},
    trend::Trend,
    units::{Percentile, Rate, show_count, show_millis},
};

/// The series is thinned beyond this, so that a long soak stays in constant memory.
const MOST_POINTS: usize = 1200;
/// The smallest overload that counts, as a share of the rate.
const LEAST_OVERLOAD: f64 = 0.0025;
/// The slowest reply must slow by this share of the time that passes.
const LEAST_TAIL_GROWTH: f64 = 0.02;
/// Fewer replies than this, each slower than all before it, are a run that random arrivals often give.
const LEAST_RECORDS: usize = 7;

#[derive(Debug, Clone, Default)]
pub(super) struct Backlog {
    points: Vec<Point>,
    ticks: u64,
    thinnings: u32,
}

#[derive(Debug, Clone, Copy)]
struct Point {
    seconds: f64,
    standing: f64,
    quickest_seconds: Option<f64>,
    /// Of all the ticks that the point stands for.
    slowest_seconds: f64,
}

impl Backlog {
    pub fn add(&mut self, tick: &Tick, total: &Tally) {
        if self.ticks.is_multiple_of(1 << self.thinnings) {
            let quickest_seconds = total.latency.min().map(|quickest| quickest.as_secs_f64());
            self.points.push(Point {
                seconds: tick.elapsed.as_secs_f64(),
                standing: tick.standing as f64,
                quickest_seconds,
                slowest_seconds: 0.0,
            });
        }
        if let Some((point, slowest)) = self.points.last_mut().zip(total.latency.percentile(Percentile::MAX)) {
            point.slowest_seconds = point.slowest_seconds.max(slowest.as_secs_f64());
        }
        self.ticks += 1;
        if self.points.len() == MOST_POINTS {
            let join = |[a, b]: &[Point; 2]| Point { slowest_seconds: a.slowest_seconds.max(b.slowest_seconds), ..*a };
            self.points = self.points.as_chunks().0.iter().map(join).collect();
            self.thinnings += 1;
        }
    }

    /// `ramp` is how long a healthy target takes to fill with its usual number of requests.
    pub fn breach(&self, rate: Rate, ramp: Duration) -> Option<Breach> {
        let steady = || self.points.iter().filter(|point| point.seconds > ramp.as_secs_f64());
        let count = rise(steady().map(|point| (point.seconds, point.standing)))
            // The count in flight wanders by about its square root.
            .filter(|rise| {
                rise.growth() > (LEAST_OVERLOAD * rate.get() * rise.seconds).max(3.0 + 3.0 * rise.from.sqrt())
            })
            .map(|rise| {
                format!(
                    "requests in flight grew from {} to {}",
                    show_count(rise.from as u64),
                    show_count(rise.to as u64)
                )
            });
        let delay = || {
            rise(steady().filter_map(|point| Some((point.seconds, point.quickest_seconds?))))
                .filter(|rise| rise.growth() > (LEAST_OVERLOAD * rise.seconds).max(0.1 * rise.from).max(0.005))
                .map(|rise| {
                    format!(
                        "the quickest reply slowed from {} to {}",
                        show_millis(rise.from * 1e3),
                        show_millis(rise.to * 1e3)
                    )
                })
        };
        let tail = || {
            let (from, to) = self.growing_tail(ramp)?;
            Some(format!("the slowest reply slowed from {} to {}", show_millis(from * 1e3), show_millis(to * 1e3)))
        };
        let evidence = count.or_else(delay).or_else(tail)?;
        Some(Breach::new(Signal::Backlog, format!("the backlog kept growing: {evidence}")))
    }

    /// The share of its arrivals that a growing queue fails to serve. Its replies slow by that share of the time that passes.
    pub fn shortfall(&self, ramp: Duration) -> Option<f64> {
        // The replies that were each the slowest so far, once they are clear of those that joined no queue.
        let mut slowest = self.growing_tail(ramp)?.1 / 4.0;
        let is_record = |point: &&Point| {
            let is_record = point.slowest_seconds > slowest;
            slowest = slowest.max(point.slowest_seconds);
            is_record
        };
        let records: Vec<_> = self.points.iter().filter(is_record).collect();
        let (first, last) = records.first().zip(records.last()).filter(|_| records.len() >= LEAST_RECORDS)?;
        Some((last.slowest_seconds - first.slowest_seconds) / (last.seconds - first.seconds))
            .filter(|share| *share < 0.9)
    }

    fn growing_tail(&self, ramp: Duration) -> Option<(f64, f64)> {
        // Six values in random order have at most one pair out of order once in 120 times.
        self.tail_rise::<6>(ramp, 1).filter(|(from, to)| *to > 2.0 * from)
    }

    /// Whether the slowest reply has slowed from each third to the next. That may be chance, and more time will tell.
    pub fn may_be_growing(&self, ramp: Duration) -> bool {
        self.tail_rise::<3>(ramp, 0).is_some()
    }

    /// The slowest reply of the first and of the last of `PARTS` equal parts, if they rise with few enough exceptions.
    fn tail_rise<const PARTS: usize>(&self, ramp: Duration, exceptions: usize) -> Option<(f64, f64)> {
        let steady = &self.points[self.points.partition_point(|point| point.seconds <= ramp.as_secs_f64())..];
        let seconds = steady.last()?.seconds - steady.first()?.seconds;
        let slowest: [f64; PARTS] = std::array::from_fn(|part| {
            let points = &steady[part * steady.len() / PARTS..(part + 1) * steady.len() / PARTS];
            points.iter().map(|point| point.slowest_seconds).fold(0.0, f64::max)
        });
        let falls = (0..PARTS).flat_map(|late| (0..late).filter(move |early| slowest[*early] >= slowest[late])).count();
        let (from, to) = (slowest[0], slowest[PARTS - 1]);
        (from > 0.0 && falls <= exceptions && to - from > (LEAST_TAIL_GROWTH * seconds).max(0.1)).then_some((from, to))
    }
}

fn rise(series: impl Iterator<Item = (f64, f64)>) -> Option<Trend> {
    Trend::of(series).filter(|trend| trend.is_rising)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grows(ticks: u64, mut standing: impl FnMut(u64) -> u64) -> bool {
        let mut backlog = Backlog::default();
        for n in 1..=ticks {
            let tick = Tick { elapsed: Duration::from_millis(100 * n), standing: standing(n), ..Tick::default() };
            backlog.add(&tick, &Tally::default());
        }
        assert!(backlog.points.len() < MOST_POINTS);
        backlog.breach(Rate::clamped(1000.0), Duration::from_secs(1)).is_some()
    }

    #[test]
    fn a_queue_that_only_a_few_requests_join_shows_in_the_slowest_reply() {
        let shortfall = |rare_millis: &mut dyn FnMut(u64) -> u64| {
            let mut backlog = Backlog::default();
            for n in 1..=200 {
                let mut total = Tally::default();
                total.succeed(Duration::from_millis(40));
                total.succeed(Duration::from_millis(if n % 7 == 0 { rare_millis(n) } else { 40 }));
                backlog.add(&Tick { elapsed: Duration::from_millis(100 * n), ..Tick::default() }, &total);
            }
            backlog.breach(Rate::clamped(20.0), Duration::ZERO).and(backlog.shortfall(Duration::ZERO))
        };
        let mut random = fastrand::Rng::with_seed(3);
        assert!(shortfall(&mut |n| 500 + 10 * n).is_some_and(|share| (0.09..0.11).contains(&share)));
        assert_eq!(shortfall(&mut |_| random.u64(500..5000)), None);
    }

    #[test]
    fn only_sustained_growth_counts() {
        let mut random = fastrand::Rng::with_seed(3);
        assert!(grows(150, |n| 20 + n + random.u64(0..10)), "1% of overload");
        assert!(grows(100_000, |n| 20 + n), "a long soak");
        assert!(!grows(150, |_| random.u64(0..500)), "noise");
        assert!(!grows(150, |n| 100 * n.min(10)), "a slow target filling up");
        assert!(!grows(150, |n| if n < 80 { 20 } else { 400 }), "a step");
        assert!(!grows(150, |n| if n > 145 { 400 } else { 20 }), "a hiccup at the end");
    }
}
