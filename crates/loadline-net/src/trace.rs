//! Where a request's time went.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use loadline_core::{
    replies::Shape,
    tally::{Counter, Tally, Timing},
};

/// What a search is told of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyNote {
    /// Like no usual reply.
    New(Shape),
    /// The same, and far quicker.
    Unusual,
}

/// Filled in as a request goes, so that one cut short by its timeout still shows how far it got.
/// Over redirects, times add up.
#[derive(Debug, Clone, Default)]
pub struct Trace {
    connect: Cell<Option<Duration>>,
    tls: Cell<Option<Duration>>,
    first_byte: Cell<Option<Duration>>,
    wire: Cell<Option<Duration>>,
    /// When the request now on the wire was written.
    sent: Cell<Option<Instant>>,
    last_byte: Cell<Option<Instant>>,
    body_bytes: Cell<u64>,
    waited_for_cap: Cell<bool>,
    held_back: Cell<bool>,
    reply: Cell<Option<ReplyNote>>,
    resent: Cell<bool>,
    dropped: Cell<bool>,
}

fn add(total: &Cell<Option<Duration>>, more: Duration) {
    total.set(Some(total.get().unwrap_or_default() + more));
}

impl Trace {
    pub(crate) fn connected(&self, took: Duration) {
        add(&self.connect, took);
    }

    pub(crate) fn secured(&self, took: Duration) {
        add(&self.tls, took);
    }

    pub(crate) fn waiting_for_cap(&self) {
        self.waited_for_cap.set(true);
    }

    pub fn held_back(&self) {
        self.held_back.set(true);
    }

    pub fn note_reply(&self, note: Option<ReplyNote>) {
        self.reply.set(note);
    }

    pub fn wire_time(&self) -> Option<Duration> {
        self.wire.get()
    }

    /// For a success that took `latency`.
    #[inline]
    pub fn record_reply(&self, tally: &mut Tally, latency: Duration) {
        match self.reply.get() {
            Some(ReplyNote::New(shape)) => {
                tally.replies.get_or_insert_default().add_new(shape, self.wire_time().unwrap_or_default())
            }
            Some(ReplyNote::Unusual) => tally.replies.get_or_insert_default().unusual.record(latency),
            None => {}
        }
    }

    pub(crate) fn resending(&self, was_in_steady_use: bool) {
        self.resent.set(true);
        self.dropped.set(was_in_steady_use);
    }

    pub fn sending(&self, now: Instant) {
        self.sent.set(Some(now));
    }

    pub(crate) fn got_head(&self, now: Instant) {
        add(&self.first_byte, now - self.sent.get().unwrap_or(now));
    }

    pub fn got_bytes(&self, count: usize) {
        self.body_bytes.set(self.body_bytes.get() + count as u64);
    }

    /// Stops the clock: the reply is complete, or the wait for it is over.
    #[inline]
    pub fn stop(&self, now: Instant) {
        if let Some(sent) = self.sent.take() {
            add(&self.wire, now - sent);
        }
        self.last_byte.set(Some(now));
    }

    /// Adds a step's times and counts to those of its flow.
    pub fn absorb(&self, step: &Self) {
        for ((_, total), (_, took)) in self.phases().into_iter().zip(step.phases()) {
            took.get().into_iter().for_each(|took| add(total, took));
        }
        self.body_bytes.update(|bytes| bytes + step.body_bytes());
        self.waited_for_cap.update(|waited| waited || step.waited_for_cap.get());
        self.held_back.update(|held_back| held_back || step.held_back.get());
        self.reply.update(|note| note.or(step.reply.get().filter(|note| *note == ReplyNote::Unusual)));
        self.dropped.update(|dropped| dropped || step.dropped.get());
        self.resent.update(|resent| resent || step.resent.get());
    }

    #[inline]
    pub fn last_byte(&self) -> Option<Instant> {
        self.last_byte.get()
    }

    #[inline]
    pub fn body_bytes(&self) -> u64 {
        self.body_bytes.get()
    }

    /// The phases that were reached.
    pub fn timings(&self) -> impl Iterator<Item = (Timing, Duration)> {
        self.phases().into_iter().filter_map(|(timing, took)| Some((timing, took.get()?)))
    }

    fn phases(&self) -> [(Timing, &Cell<Option<Duration>>); 4] {
        [
            (Timing::Connect, &self.connect),
            (Timing::Tls, &self.tls),
            (Timing::FirstByte, &self.first_byte),
            (Timing::Wire, &self.wire),
        ]
    }

    /// `timed` is false for a fast failure, which stays out of the wire times as it does out of latency.
    #[inline]
    pub fn record(&self, tally: &mut Tally, timed: bool) {
        for (timing, took) in self.timings() {
            if timed || matches!(timing, Timing::Connect | Timing::Tls) {
                tally.time(timing, took);
            }
        }
        let counts = [
            (Counter::BodyBytes, self.body_bytes.get()),
            (Counter::CapWaits, self.waited_for_cap.get().into()),
            (Counter::HeldBack, self.held_back.get().into()),
            (Counter::Dropped, self.dropped.get().into()),
            (Counter::Resent, self.resent.get().into()),
        ];
        counts.into_iter().filter(|(_, count)| *count > 0).for_each(|(counter, count)| tally.add(counter, count));
    }
}
