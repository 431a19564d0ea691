//! One load thread's counts. Every slot enters exactly once, as a success, a failure or a miss.

use std::{mem, time::Duration};

use loadline_core::{
    failure,
    tally::{Miss, OperationTally, Tally, Tick},
};
use loadline_net::{Failure, Trace};

pub struct Outcome {
    pub result: Result<(), Failure>,
    /// From the due time to the last byte. It means nothing after a fast failure.
    pub latency: Duration,
    /// It is a failure that the plan expects.
    pub expected: bool,
}

impl Outcome {
    pub fn record(&self, tally: &mut Tally, trace: &Trace) {
        match &self.result {
            Ok(()) => {
                tally.succeed(self.latency);
                trace.record_reply(tally, self.latency);
            }
            Err(Failure::Withdrawn) => return,
            Err(failure) if self.expected => tally.fail_as_expected(failure.class()),
            Err(Failure::Auth(_)) => tally.miss(Miss::Auth, 1),
            Err(Failure::Timeout) => tally.time_out(self.latency),
            Err(Failure::Missed(miss)) => tally.miss(*miss, 1),
            Err(failure) => tally.fail(failure.class()),
        }
        trace.record(tally, !self.expected && matches!(self.result, Ok(()) | Err(Failure::Timeout)));
    }
}

pub struct ThreadStats {
    /// What a tick starts from: names, and no counts.
    blank: Vec<OperationTally>,
    operations: Vec<OperationTally>,
    /// For each operation, how many have begun and not yet settled.
    open: Vec<u64>,
    in_flight: u64,
    /// Flows in their think time. They are in flight, but the target owes them nothing, so they are no backlog.
    paused: u64,
    standing: u64,
    answered: u64,
    failure: Option<Failure>,
}

impl ThreadStats {
    pub fn new(blank: Vec<OperationTally>) -> Self {
        Self {
            operations: blank.clone(),
            open: vec![0; blank.len()],
            blank,
            in_flight: 0,
            paused: 0,
            standing: 0,
            answered: 0,
            failure: None,
        }
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub fn operation(&mut self, operation: usize) -> &mut OperationTally {
        &mut self.operations[operation]
    }

    pub fn open(&mut self, operation: usize) {
        self.open[operation] += 1;
        self.in_flight += 1;
    }

    /// One request has had the reply that the plan wants: an operation's only one, or a step's.
    pub fn count_answer(&mut self) {
        self.answered += 1;
    }

    pub fn settle(&mut self, operation: usize, outcome: Outcome, trace: &Trace) {
        outcome.record(&mut self.operations[operation].tally, trace);
        self.open[operation] -= 1;
        self.in_flight -= 1;
        self.standing = self.standing.min(self.waiting());
        if self.failure.is_none() && !outcome.expected {
            self.failure = outcome.result.err().filter(|failure| *failure != Failure::Withdrawn);
        }
    }

    pub fn pause(&mut self) {
        self.paused += 1;
        self.standing = self.standing.min(self.waiting());
    }

    pub fn resume(&mut self) {
        self.paused -= 1;
    }

    fn waiting(&self) -> u64 {
        self.in_flight - self.paused
    }

    /// Slots that were passed over in bulk are shared out by weight.
    pub fn miss(&mut self, miss: Miss, mut count: u64, weights: &[u32]) {
        let mut weight_left: u64 = weights.iter().copied().map(u64::from).sum();
        for (operation, &weight) in self.operations.iter_mut().zip(weights) {
            let share = (u128::from(count) * u128::from(weight) / u128::from(weight_left.max(1))) as u64;
            operation.tally.miss(miss, share);
            (count, weight_left) = (count - share, weight_left - u64::from(weight));
        }
    }

    /// Settles everything in flight as unfinished.
    pub fn write_off(&mut self) {
        for (operation, open) in self.operations.iter_mut().zip(&self.open) {
            (0..*open).for_each(|_| operation.tally.fail(failure::UNFINISHED));
        }
    }

    pub fn tick(&mut self, elapsed: Duration) -> (Tick, Option<Failure>) {
        let operations = mem::replace(&mut self.operations, self.blank.clone());
        let in_flight = self.waiting();
        let standing = mem::replace(&mut self.standing, in_flight);
        (
            Tick { elapsed, operations, in_flight, standing, answered: mem::take(&mut self.answered) },
            self.failure.take(),
        )
    }
}
