//! Joins the ticks of several load threads, or of several generators, into one series.

use std::collections::VecDeque;

use crate::tally::{Tick, merge_operations};

/// One tick of one lane, or of all of them. `F` is a failure with its cause.
#[derive(Debug, Clone, PartialEq)]
pub struct Handover<F> {
    /// Which tick of the stage this is. A lane that was held up skips numbers.
    pub number: u64,
    pub tick: Tick,
    /// One of the tick's failures.
    pub failure: Option<F>,
    /// One past the furthest place in the mix that has been used.
    pub reached: u64,
    /// Every slot of the stage is now accounted for.
    pub is_last: bool,
}

impl<F> Handover<F> {
    /// The end of a lane that has nothing more to say.
    pub fn end() -> Self {
        Self { number: 0, tick: Tick::default(), failure: None, reached: 0, is_last: true }
    }

    pub fn map_failure<G>(self, convert: impl FnOnce(F) -> G) -> Handover<G> {
        let Self { number, tick, failure, reached, is_last } = self;
        Handover { number, tick, failure: failure.map(convert), reached, is_last }
    }
}

#[derive(Debug)]
pub struct Merger<F> {
    lanes: Vec<Lane<F>>,
}

#[derive(Debug)]
struct Lane<F> {
    pending: VecDeque<Handover<F>>,
    /// The number of the latest tick received; `None` once its part of the stage is over.
    heard: Option<u64>,
    in_flight: u64,
}

impl<F> Merger<F> {
    /// For one stage.
    pub fn new(lanes: usize) -> Self {
        Self { lanes: (0..lanes).map(|_| Lane { pending: VecDeque::new(), heard: Some(0), in_flight: 0 }).collect() }
    }

    pub fn is_awaiting(&self, lane: usize) -> bool {
        self.lanes.get(lane).is_some_and(|lane| lane.heard.is_some())
    }

    pub fn push(&mut self, lane: usize, handover: Handover<F>) {
        let lane = &mut self.lanes[lane];
        lane.heard = (!handover.is_last).then_some(handover.number);
        lane.pending.push_back(handover);
    }

    /// The next tick, once every lane has handed it over.
    pub fn pop(&mut self) -> Option<Handover<F>> {
        let everyone = self.lanes.iter().filter_map(|lane| lane.heard).min();
        let is_due = |next: &mut Handover<F>| everyone.is_none_or(|number| next.number <= number);
        let (mut merged, mut standing) = (None, 0);
        for lane in &mut self.lanes {
            let mut least = lane.in_flight;
            while let Some(next) = lane.pending.pop_front_if(is_due) {
                let all = merged.get_or_insert(Handover { is_last: everyone.is_none(), ..Handover::end() });
                (all.number, all.reached) = (all.number.max(next.number), all.reached.max(next.reached));
                all.tick.elapsed = all.tick.elapsed.max(next.tick.elapsed);
                all.tick.answered += next.tick.answered;
                merge_operations(&mut all.tick.operations, &next.tick.operations);
                all.failure = all.failure.take().or(next.failure);
                (lane.in_flight, least) = (next.tick.in_flight, least.min(next.tick.standing));
            }
            standing += least;
        }
        let tick = &mut merged.as_mut()?.tick;
        (tick.in_flight, tick.standing) = (self.lanes.iter().map(|lane| lane.in_flight).sum(), standing);
        merged
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        tally::{OperationTally, total},
        units::Percentile,
    };

    fn handover(number: u64, count: u64, millis: u64) -> Handover<()> {
        let mut operation = OperationTally::named("get");
        (0..count).for_each(|_| operation.tally.succeed(Duration::from_millis(millis)));
        let tick = Tick { operations: vec![operation], in_flight: 2, ..Tick::default() };
        Handover { number, tick, failure: None, reached: count, is_last: false }
    }

    #[test]
    fn a_tick_waits_for_every_lane_and_its_percentiles_are_those_of_all_requests() {
        let mut merger = Merger::new(2);
        merger.push(0, handover(1, 990, 1));
        merger.push(0, handover(2, 7, 1));
        assert_eq!(merger.pop(), None);
        merger.push(1, handover(1, 10, 1000));
        let merged = merger.pop().unwrap();
        let all = total(&merged.tick.operations);
        assert_eq!((merged.number, merged.tick.in_flight, merged.reached, all.requests.succeeded), (1, 4, 990, 1000));
        // The mean of the lanes' own would be half a second.
        assert_eq!(all.latency.percentile(Percentile::P95).unwrap().as_millis(), 1);
    }

    #[test]
    fn a_lane_that_ends_holds_up_no_other_and_loses_nothing() {
        let mut merger = Merger::new(2);
        merger.push(0, handover(1, 5, 1));
        merger.push(1, Handover::end());
        assert!(!merger.is_awaiting(1) && !merger.pop().unwrap().is_last);
        merger.push(0, Handover { is_last: true, ..handover(2, 3, 1) });
        let last = merger.pop().unwrap();
        assert_eq!((last.is_last, total(&last.tick.operations).requests.succeeded), (true, 3));
    }
}
