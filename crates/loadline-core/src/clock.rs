//! Relates a generator's steady clock to the controller's, from round trips. No wall clock is involved.

use std::{collections::VecDeque, time::Duration};

/// Few enough that clocks cannot drift apart by much within them.
pub const ROUND_TRIPS: usize = 8;

#[derive(Debug, Clone, Copy)]
struct RoundTrip {
    length: Duration,
    /// Its middle, by the controller's clock.
    here: Duration,
    there: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct RemoteClock {
    recent: VecDeque<RoundTrip>,
}

impl RemoteClock {
    /// A question `sent` and its answer `received` by the controller's clock; the generator's read `there` between them.
    pub fn record(&mut self, sent: Duration, there: Duration, received: Duration) {
        let length = received.saturating_sub(sent);
        if self.recent.len() == ROUND_TRIPS {
            self.recent.pop_front();
        }
        self.recent.push_back(RoundTrip { length, here: sent + length / 2, there });
    }

    /// What the generator's clock will read when the controller's reads `here`.
    pub fn translate(&self, here: Duration) -> Option<Duration> {
        self.quickest().map(|trip| trip.there.saturating_add(here).saturating_sub(trip.here))
    }

    /// The most that a translation can be out by, however unevenly the two directions share the delay.
    pub fn uncertainty(&self) -> Option<Duration> {
        self.quickest().map(|trip| trip.length / 2)
    }

    pub fn slowest_round_trip(&self) -> Option<Duration> {
        self.recent.iter().map(|trip| trip.length).max()
    }

    fn quickest(&self) -> Option<&RoundTrip> {
        self.recent.iter().min_by_key(|trip| trip.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_offset_is_found_to_within_the_stated_uncertainty_despite_uneven_and_stalled_links() {
        let mut random = fastrand::Rng::with_seed(3);
        let micros = Duration::from_micros;
        for _ in 0..500 {
            let (mut here, mut there) = (micros(random.u64(..1 << 40)), micros(random.u64(..1 << 40)));
            let mut clock = RemoteClock::default();
            for trip in 0..20 {
                let stall = if trip % 3 == 0 { 2_000_000 } else { 0 };
                let (out, back) = (micros(random.u64(100..4000) + stall), micros(random.u64(100..4000)));
                clock.record(here, there + out, here + out + back);
                (here, there) = (here + out + back, there + out + back);
            }
            let error = clock.translate(here).unwrap().abs_diff(there);
            assert!(error <= clock.uncertainty().unwrap() && error < micros(2000), "{error:?}");
        }
    }
}
