//! Finds a backlog that keeps growing: the mark of a rate that the target cannot sustain, however good its
//! latency still looks.
//!
//! Two series show it. The quickest reply of each tick slows by 1% of the elapsed time for every 1% of
//! overload, which is sensitive but needs replies in order. The standing count of requests needs none.

use std::time::Duration;

use crate::{
    rules::{Breach, Signal},
    tally::{Tally, Tick},
    trend::Trend,
    units::{Rate, show_count, show_millis},
};

/// The series is thinned beyond this, so that a long soak stays in constant memory.
const MOST_POINTS: usize = 1200;
/// The smallest overload that counts, as a share of the rate.
const LEAST_OVERLOAD: f64 = 0.0025;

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
}

impl Backlog {
    pub fn add(&mut self, tick: &Tick, total: &Tally) {
        if self.ticks.is_multiple_of(1 << self.thinnings) {
            let quickest_seconds = total.latency.min().map(|quickest| quickest.as_secs_f64());
            self.points.push(Point {
                seconds: tick.elapsed.as_secs_f64(),
                standing: tick.standing as f64,
                quickest_seconds,
            });
        }
        self.ticks += 1;
        if self.points.len() == MOST_POINTS {
            self.points = self.points.iter().step_by(2).copied().collect();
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
        let evidence = count.or_else(delay)?;
        Some(Breach { signal: Signal::Backlog, detail: format!("the backlog kept growing: {evidence}") })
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
