//! Ticks in few bytes, with nothing rounded.
//!
//! Counts and latency go out with every tick. Other timings and the steps of flows, which are most of the bytes and are
//! only read by the interval, go out once a second.

use std::{collections::BTreeMap, mem, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Garbled, RemoteFailure};
use crate::{
    failure::Class,
    histogram::Histogram,
    merge::Handover,
    replies::Replies,
    tally::{Counter, Miss, OperationTally, Requests, Tally, Tick, Timing, merge_operations},
};

const TICKS_A_SECOND: u64 = 10;
/// No generator counts this many of anything in a tick, and sums of such counts cannot overflow.
const MOST: u64 = 1 << 48;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PackedTick {
    number: u64,
    elapsed: Duration,
    /// Each with its steps.
    operations: Vec<(Packed, Vec<Packed>)>,
    in_flight: u64,
    standing: u64,
    answered: u64,
    failure: Option<RemoteFailure>,
    reached: u64,
    is_last: bool,
}

/// A tally with no field left out, which postcard cannot do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Packed {
    name: String,
    requests: Requests,
    errors: BTreeMap<Class, u64>,
    misses: BTreeMap<Miss, u64>,
    counters: BTreeMap<Counter, u64>,
    latency: Histogram,
    timings: BTreeMap<Timing, Histogram>,
    replies: Option<Box<Replies>>,
}

/// Packs the ticks of one stage.
#[derive(Debug, Default)]
pub struct Packer {
    held: Vec<OperationTally>,
    /// The second in which everything last went out.
    flushed: Option<u64>,
}

impl Packer {
    pub fn pack(&mut self, handover: Handover<RemoteFailure>) -> PackedTick {
        let Handover { number, tick, failure, reached, is_last } = handover;
        let Tick { elapsed, mut operations, in_flight, standing, answered } = tick;
        let second = Some(number / TICKS_A_SECOND);
        if mem::replace(&mut self.flushed, second) != second || is_last {
            merge_operations(&mut operations, &mem::take(&mut self.held));
        } else {
            merge_operations(&mut self.held, &operations.iter_mut().map(take_details).collect::<Vec<_>>());
            operations.retain(|operation| operation.tally != Tally::default());
        }
        let operations = operations.into_iter().map(|mut operation| {
            let steps = mem::take(&mut operation.steps);
            (Packed::of(operation), steps.into_iter().map(Packed::of).collect())
        });
        PackedTick {
            number,
            elapsed,
            operations: operations.collect(),
            in_flight,
            standing,
            answered,
            failure,
            reached,
            is_last,
        }
    }
}

fn take_details(operation: &mut OperationTally) -> OperationTally {
    let tally = Tally { timings: mem::take(&mut operation.tally.timings), ..Tally::default() };
    OperationTally { name: operation.name.clone(), tally, steps: mem::take(&mut operation.steps) }
}

impl PackedTick {
    pub fn unpack(self) -> Result<Handover<RemoteFailure>, Garbled> {
        let Self { number, elapsed, operations, in_flight, standing, answered, failure, reached, is_last } = self;
        bounded([number, elapsed.as_secs().saturating_mul(1_000_000), in_flight, standing, answered])?;
        let operation = |(own, steps): (Packed, Vec<Packed>)| {
            let steps = steps.into_iter().map(Packed::unpack).collect::<Result<_, _>>()?;
            Ok(OperationTally { steps, ..own.unpack()? })
        };
        let operations = operations.into_iter().map(operation).collect::<Result<_, _>>()?;
        Ok(Handover {
            number,
            tick: Tick { elapsed, operations, in_flight, standing, answered },
            failure,
            reached,
            is_last,
        })
    }
}

impl Packed {
    fn of(OperationTally { name, tally, .. }: OperationTally) -> Self {
        let Tally { requests, errors, misses, latency, timings, counters, replies } = tally;
        Self { name, requests, errors, misses, counters, latency, timings, replies }
    }

    fn unpack(self) -> Result<OperationTally, Garbled> {
        let Self { name, requests, errors, misses, counters, latency, timings, replies } = self;
        bounded(errors.values().chain(misses.values()).chain(counters.values()).copied())?;
        bounded(timings.values().chain([&latency]).map(Histogram::count))?;
        let unusual = replies.as_ref().map_or(0, |replies| replies.unusual.count());
        if unusual > requests.succeeded
            || bounded([requests.succeeded, requests.failed, requests.missed])? != requests.scheduled
        {
            return Err(Garbled("its counts do not add up".to_owned()));
        }
        let tally = Tally { requests, errors, misses, latency, timings, counters, replies };
        Ok(OperationTally { name, tally, steps: Vec::new() })
    }
}

/// Their sum.
fn bounded(counts: impl IntoIterator<Item = u64>) -> Result<u64, Garbled> {
    let sum = counts.into_iter().fold(0, u64::saturating_add);
    if sum < MOST { Ok(sum) } else { Err(Garbled("it holds an impossible count".to_owned())) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{GeneratorMessage, decode, encode};

    /// A tenth of a second at `rate`, with latencies spread from 1 ms to a few hundred.
    fn tick(number: u64, rate: u64, random: &mut fastrand::Rng) -> Handover<RemoteFailure> {
        let mut operations = vec![OperationTally::named("search"), OperationTally::named("checkout")];
        operations[1].steps = vec![OperationTally::named("login"), OperationTally::named("order")];
        for slot in 0..rate / 10 {
            let latency = Duration::from_secs_f64(0.001 / random.f64().max(1e-4).powf(0.6));
            let OperationTally { tally, steps, .. } = &mut operations[usize::from(slot % 20 == 0)];
            for tally in steps.iter_mut().map(|step| &mut step.tally).chain([tally]) {
                if slot % 97 == 0 {
                    tally.fail(Class::of_status(503))
                } else {
                    tally.succeed(latency)
                }
                [Timing::Wire, Timing::FirstByte].into_iter().for_each(|timing| tally.time(timing, latency));
                tally.time(Timing::Lateness, Duration::from_micros(random.u64(..400)));
                tally.add(Counter::BodyBytes, 512);
            }
        }
        let tick =
            Tick { elapsed: Duration::from_millis(100 * number), operations, in_flight: 9, standing: 2, answered: 7 };
        Handover { number, tick, failure: None, reached: number, is_last: number == 95 }
    }

    #[test]
    fn a_stage_arrives_whole_and_in_under_20_kilobytes_a_second() {
        let (mut random, mut packer) = (fastrand::Rng::with_seed(5), Packer::default());
        let (mut sent, mut received, mut bytes) = (Vec::new(), Vec::new(), 0);
        for number in (1..=95).filter(|number| ![20, 21].contains(number)) {
            let handover = tick(number, 25_000, &mut random);
            merge_operations(&mut sent, &handover.tick.operations);
            let record = encode(&GeneratorMessage::Tick(packer.pack(handover)));
            bytes += record.len() + 4;
            let Ok(GeneratorMessage::Tick(packed)) = decode(&record) else { panic!("not a tick") };
            merge_operations(&mut received, &packed.unpack().unwrap().tick.operations);
            assert_eq!(sent[0].tally.latency, received[0].tally.latency);
            assert!(number % 10 != 0 || sent == received);
        }
        assert_eq!(sent, received);
        assert!(bytes < 95 * 2_000, "{bytes}");
    }

    #[test]
    fn counts_that_cannot_be_true_are_refused() {
        let sound = Packer::default().pack(tick(1, 100, &mut fastrand::Rng::with_seed(1)));
        let spoilers: [fn(&mut Packed); 3] = [
            |it| it.requests.scheduled += 1,
            |it| it.counters = [(Counter::Events, u64::MAX)].into(),
            |it| it.latency.record_many(Duration::ZERO, 1 << 60),
        ];
        for spoil in spoilers {
            let mut tick = sound.clone();
            spoil(&mut tick.operations[0].0);
            assert!(tick.unpack().is_err());
        }
    }
}
