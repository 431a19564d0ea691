//! Whether the queue takes a request. Pure: the time is an argument.

use std::time::{Duration, Instant};

use super::QueueArgs;
use crate::token_bucket::TokenBucket;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    TooFast,
    Full,
    /// A sick server still spends a slot on the request, so an overload lasts for as long as the load does.
    Admit {
        sick: bool,
    },
}

pub struct Admission {
    slots: u32,
    service_time: Duration,
    queue_limit: u32,
    bucket: Option<TokenBucket>,
    sick_for: Option<Duration>,
    healthy_from: Instant,
}

impl Admission {
    pub fn new(args: &QueueArgs, now: Instant) -> Self {
        let bucket = args.rate_limit.map(|rate| {
            // With room for only one token, any jitter in the arrivals would be refused far below the limit.
            let burst = args.burst.map_or((rate.get() / 20.0).max(2.0), f64::from);
            TokenBucket::full(rate.get(), burst, now)
        });
        let QueueArgs { slots, service_time, queue_limit, sick_for, .. } = *args;
        Self { slots, service_time, queue_limit, bucket, sick_for, healthy_from: now }
    }

    /// `present` counts the requests being served and those waiting.
    pub fn decide(&mut self, now: Instant, present: u32) -> Decision {
        if self.bucket.as_mut().is_some_and(|bucket| !bucket.take(now)) {
            return Decision::TooFast;
        }
        if present >= self.slots + self.queue_limit {
            return Decision::Full;
        }
        if let Some(sick_for) = self.sick_for {
            let waiting_work = self.service_time * present.saturating_sub(self.slots) / self.slots;
            let excess = waiting_work.saturating_sub(Duration::from_millis(100).max(2 * self.service_time));
            if !excess.is_zero() {
                // The overload ends once the excess has drained, unless more arrives.
                self.healthy_from = now + excess + sick_for;
            }
        }
        Decision::Admit { sick: now < self.healthy_from }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::tests::args, *};

    const WELL: Decision = Decision::Admit { sick: false };
    const SICK: Decision = Decision::Admit { sick: true };

    #[test]
    fn a_rate_limit_admits_its_burst_and_then_its_rate() {
        let start = Instant::now();
        let mut admission = Admission::new(&args("--rate-limit 1000 --burst 10"), start);
        let arrivals = (0..30_000).map(|n| start + Duration::from_secs(n) / 3000);
        assert_eq!(arrivals.filter(|&at| admission.decide(at, 0) == WELL).count(), 10 + 9999);
    }

    #[test]
    fn a_queue_limit_counts_only_those_that_wait() {
        let now = Instant::now();
        let mut admission = Admission::new(&args("--slots 2 --queue-limit 3"), now);
        assert_eq!([4, 5].map(|present| admission.decide(now, present)), [WELL, Decision::Full]);
    }

    #[test]
    fn sickness_outlasts_the_overload() {
        let start = Instant::now();
        let mut admission = Admission::new(&args("--slots 1 --service-time 10ms --sick-for 2s"), start);
        let timeline = [(0, 11), (0, 61), (2499, 0), (2500, 0)];
        let decisions = timeline.map(|(ms, present)| admission.decide(start + Duration::from_millis(ms), present));
        assert_eq!(decisions, [WELL, SICK, SICK, WELL]);
    }
}
