//! Finds replies that say "success" and are not: an apology or an empty page, served quickly when the target is busy.
//!
//! Load threads mark a reply as unusual if it is far quicker than at low load, and of another type or size. A healthy
//! target has such replies too. So they are failures only if their share has clearly grown with the load, their shape
//! never comes slowly, as a large batch's does, and they go away again at low load, as a cache's hits do not.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    chance::is_clearly_commoner,
    failure,
    histogram::Histogram,
    record::StageRecord,
    tally::{Subject, Tally, Tick},
    units::Ratio,
};

/// A reply is far quicker if it is this many times as quick.
const QUICKER: u32 = 3;
/// The odds of an unusual reply must have grown this many times over.
const GROWTH: f64 = 3.0;
const SIGNIFICANCE: f64 = 0.001;
/// A shape is common if this share of the replies that are compared have it.
const COMMON: Ratio = Ratio::percent(10.0);
/// More shapes than this are not kept for one request.
const MOST_SHAPES: usize = 256;

/// What a reply looks like, without its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    /// Two classes span a factor of two.
    size_class: u8,
    /// A hash.
    media_type: u32,
    is_compressed: bool,
}

impl Shape {
    pub fn new(bytes: u64, content_type: Option<&[u8]>, is_compressed: bool) -> Self {
        let media_type = content_type.into_iter().flatten().take_while(|byte| **byte != b';');
        let hash = |hash: u32, byte: &u8| hash.wrapping_mul(31).wrapping_add(byte.to_ascii_lowercase().into());
        Self { size_class: size_class(bytes), media_type: media_type.fold(0, hash), is_compressed }
    }
}

fn size_class(bytes: u64) -> u8 {
    // A few bytes are no difference, however small the reply.
    (u128::from(bytes) + 8).saturating_pow(2).ilog2() as u8
}

/// The replies to one request at low load.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usual {
    pub shapes: BTreeSet<Shape>,
    /// A reply that takes less than this is far quicker.
    pub quick: Duration,
}

impl Usual {
    pub fn has_size_near(&self, bytes: u64) -> bool {
        self.shapes.iter().any(|usual| usual.size_class.abs_diff(size_class(bytes)) <= 2)
    }

    pub fn has_one_like(&self, shape: Shape) -> bool {
        // A cache may keep a compressed copy, whose size says nothing.
        let is_near = |usual: &Shape| {
            usual.size_class.abs_diff(shape.size_class) <= 2 || (shape.is_compressed && !usual.is_compressed)
        };
        self.shapes.iter().any(|usual| usual.media_type == shape.media_type && is_near(usual))
    }
}

/// A request that is not listed has all its replies noted.
pub type UsualReplies = BTreeMap<Subject, Usual>;

/// How many replies had one shape, and their time in all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Seen {
    count: u32,
    time: Duration,
}

/// What a load thread noticed about the successes of one tick.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Replies {
    /// Those that were like no usual one, and not far quicker.
    new: BTreeMap<Shape, Seen>,
    /// The latencies of those that were like no usual one, and far quicker.
    pub unusual: Histogram,
}

impl Replies {
    pub fn add_new(&mut self, shape: Shape, time: Duration) {
        self.add(shape, Seen { count: 1, time });
    }

    fn add(&mut self, shape: Shape, more: Seen) {
        if self.new.len() < MOST_SHAPES || self.new.contains_key(&shape) {
            let seen = self.new.entry(shape).or_default();
            *seen = Seen { count: seen.count.saturating_add(more.count), time: seen.time.saturating_add(more.time) };
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.new.iter().for_each(|(shape, seen)| self.add(*shape, *seen));
        self.unusual.merge(&other.unusual);
    }

    fn new_count(&self) -> u64 {
        self.new.values().map(|seen| u64::from(seen.count)).sum()
    }

    /// Whether the new shapes come slowly too often for the quick ones among them to be a way out.
    fn come_slowly(&self) -> bool {
        self.new_count() >= 3 && Ratio::of(self.new_count(), self.new_count() + self.unusual.count()) > Some(COMMON)
    }

    /// What is usual by these first replies, and how many of them were unusual by that.
    fn first_usual(&self) -> Option<(Usual, u64)> {
        let mean = |seen: &Seen| seen.time / seen.count.max(1);
        let is_common = |seen: &&Seen| Ratio::of(seen.count.into(), self.new_count()) >= Some(COMMON);
        let overall = self
            .new
            .values()
            .fold(Duration::ZERO, |sum, seen| sum.saturating_add(seen.time))
            .checked_div(self.new_count() as u32)?;
        // Low load may be more than a small target can take, so the slowest common shape is the real work.
        let quick = self.new.values().filter(is_common).map(mean).fold(overall, Duration::max) / QUICKER;
        let usual = Usual {
            shapes: self.new.iter().filter(|(_, seen)| mean(seen) >= quick).map(|(shape, _)| *shape).collect(),
            quick,
        };
        let unusual = self
            .new
            .iter()
            .filter(|(shape, _)| !usual.has_one_like(**shape))
            .map(|(_, seen)| u64::from(seen.count))
            .sum();
        Some((usual, unusual))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Finding {
    #[default]
    Undecided,
    Degraded,
    /// They came at low load too.
    Healthy,
}

#[derive(Debug, Default)]
struct History {
    /// Unusual replies and all successes, in the stages that passed.
    healthy: (u64, u64),
    /// This stage's successes, and what was noticed of them. Warm-ups count with the first measured stage.
    successes: u64,
    replies: Replies,
    /// The rate at which the usual replies were learned.
    low_load: f64,
    finding: Finding,
}

impl History {
    fn sample(&self) -> (u64, u64) {
        (self.replies.unusual.count(), self.successes)
    }

    fn has_grown(&self) -> bool {
        let (now, before, others) = (self.sample(), self.healthy, |(some, all): (u64, u64)| (all - some, all));
        is_clearly_commoner(now, before, GROWTH, SIGNIFICANCE)
            || is_clearly_commoner(others(before), others(now), GROWTH, SIGNIFICANCE)
    }
}

/// Learns the usual replies from a search's first stages, and turns degraded ones into failures in the later ones.
#[derive(Debug, Default)]
pub struct ReplyScreen {
    usual: UsualReplies,
    histories: BTreeMap<Subject, History>,
}

impl ReplyScreen {
    pub fn usual(&self) -> &UsualReplies {
        &self.usual
    }

    pub fn screen(&mut self, tick: &mut Tick) {
        for operation in &mut tick.operations {
            let own = operation.tally.replies.take_if(|_| !operation.steps.is_empty());
            let mut requests: Vec<_> =
                operation.steps.iter_mut().map(|step| (Some(step.name.as_str()), &mut step.tally)).collect();
            if requests.is_empty() {
                requests.push((None, &mut operation.tally));
            }
            for (step, tally) in requests.into_iter().filter(|(_, tally)| tally.requests.succeeded > 0) {
                let history = self.histories.entry(Subject::new(&operation.name, step)).or_default();
                let replies = tally.replies.take().unwrap_or_default();
                history.successes += tally.requests.succeeded;
                history.replies.merge(&replies);
                if history.finding == Finding::Undecided
                    && !replies.unusual.is_empty()
                    && !history.replies.come_slowly()
                    && history.has_grown()
                {
                    history.finding = Finding::Degraded;
                }
                if history.finding == Finding::Degraded {
                    tick.answered = tick.answered.saturating_sub(replies.unusual.count());
                    fail(tally, &replies.unusual);
                }
            }
            let is_degraded = |step: &str| {
                self.histories
                    .get(&Subject::new(&operation.name, Some(step)))
                    .is_some_and(|it| it.finding == Finding::Degraded)
            };
            if let Some(flows) = own.filter(|_| operation.steps.iter().any(|step| is_degraded(&step.name))) {
                fail(&mut operation.tally, &flows.unusual);
            }
        }
    }

    /// Returns whether replies that were counted as failures have turned out to be healthy.
    pub fn end_stage(&mut self, stage: &StageRecord) -> bool {
        let (rate, mut was_wrong) = (stage.target_rate.map_or(0.0, f64::from), false);
        for (subject, history) in self.histories.iter_mut().filter(|_| stage.kind.is_measured()) {
            let (unusual, all) = history.sample();
            let (replies, _) = (mem::take(&mut history.replies), mem::take(&mut history.successes));
            match self.usual.get_mut(subject) {
                Some(usual) => {
                    let room = MOST_SHAPES.saturating_sub(usual.shapes.len());
                    usual.shapes.extend(
                        replies
                            .new
                            .keys()
                            .filter(|_| history.finding != Finding::Degraded && replies.come_slowly())
                            .take(room),
                    );
                    if stage.stable {
                        history.healthy = (history.healthy.0 + unusual, history.healthy.1 + all);
                    }
                    // A window that is used up gives nothing but apologies, at any rate.
                    let comes_at_low_load = rate <= history.low_load / 2.0
                        && stage.tries_its_rate()
                        && unusual >= 3
                        && 10 * unusual < 9 * all;
                    if history.finding == Finding::Degraded
                        && history.healthy.0 * 10 < history.healthy.1
                        && comes_at_low_load
                    {
                        (history.finding, was_wrong) = (Finding::Healthy, true);
                    }
                }
                None => {
                    let Some((usual, unusual)) = replies.first_usual().filter(|_| stage.stable) else { continue };
                    (history.healthy, history.low_load) = ((unusual.min(all), all), rate);
                    self.usual.insert(subject.clone(), usual);
                }
            }
        }
        was_wrong
    }
}

/// Turns the successes that took `latencies` into failures.
fn fail(tally: &mut Tally, latencies: &Histogram) {
    if let count @ 1.. = latencies.count() {
        tally.latency.remove(latencies);
        (tally.requests.succeeded, tally.requests.failed) =
            (tally.requests.succeeded - count, tally.requests.failed + count);
        *tally.errors.entry(failure::DEGRADED_REPLY.to_owned()).or_default() += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        tally::{self, OperationTally},
        units::Rate,
    };

    /// Runs stages, each a rate and its counts of usual replies, quick large ones and slow large ones. Returns how many
    /// failed in each, and whether the screen took any back.
    fn screened<const N: usize>(stages: [(f64, [u64; 3]); N]) -> ([u64; N], bool) {
        let (mut screen, mut was_wrong) = (ReplyScreen::default(), false);
        let failed = stages.map(|(rate, counts)| {
            let (mut operation, mut replies) = (OperationTally::named("get"), Replies::default());
            for (count, (bytes, millis)) in counts.into_iter().zip([(2, 40), (62, 1), (62, 40)]) {
                let (shape, time) = (Shape::new(bytes, None, false), Duration::from_millis(millis));
                for _ in 0..count {
                    operation.tally.succeed(time);
                    match screen.usual().values().next() {
                        Some(usual) if usual.has_one_like(shape) => {}
                        Some(usual) if time < usual.quick => replies.unusual.record(time),
                        _ => replies.add_new(shape, time),
                    }
                }
            }
            operation.tally.replies = Some(replies.into());
            let mut tick = Tick { operations: vec![operation], answered: counts.iter().sum(), ..Tick::default() };
            screen.screen(&mut tick);
            let total = tally::total(&tick.operations);
            assert_eq!((tick.answered, total.latency.count()), (total.requests.succeeded, total.requests.succeeded));
            let (stable, target_rate) = (total.requests.failed == 0, Some(Rate::clamped(rate)));
            was_wrong |= screen.end_stage(&StageRecord { stable, target_rate, ..StageRecord::default() });
            total.requests.failed
        });
        (failed, was_wrong)
    }

    #[test]
    fn replies_that_come_with_load_fail_although_low_load_had_one() {
        let stages = [(20.0, [99, 1, 0]), (40.0, [40, 0, 0]), (160.0, [100, 58, 2]), (98.0, [1000, 2, 0])];
        assert_eq!(screened(stages), ([0, 0, 58, 2], false));
    }

    #[test]
    fn they_fail_even_if_the_first_rate_was_an_overload() {
        let stages = [(20.0, [40, 60, 0]), (40.0, [8, 32, 0]), (160.0, [8, 152, 0]), (9.0, [80, 10, 0])];
        assert_eq!(screened(stages), ([0, 0, 152, 10], false));
    }

    #[test]
    fn a_rare_kind_of_reply_that_low_load_happened_to_miss_does_not() {
        let stages = [(20.0, [40, 0, 0]), (80.0, [77, 3, 0]), (160.0, [156, 4, 0]), (500.0, [4850, 150, 0])];
        assert_eq!(screened(stages), ([0; 4], false));
    }

    #[test]
    fn nor_does_a_large_batch_whose_last_members_are_answered_quickly() {
        assert_eq!(screened([(20.0, [100, 0, 0]), (160.0, [0, 60, 100]), (320.0, [0, 320, 0])]), ([0; 3], false));
    }

    #[test]
    fn replies_that_go_on_at_low_load_are_taken_back() {
        let stages = [(20.0, [100, 0, 0]), (160.0, [110, 50, 0]), (8.0, [55, 25, 0]), (160.0, [110, 50, 0])];
        assert_eq!(screened(stages), ([0, 50, 25, 0], true));
    }

    #[test]
    fn a_reply_is_unlike_the_usual_in_its_type_or_far_from_it_in_size() {
        let json = |bytes, is_compressed| Shape::new(bytes, Some(b"application/json"), is_compressed);
        let usual = Usual { shapes: [json(100, false), json(300, false)].into(), quick: Duration::ZERO };
        let alike =
            [json(50, false), json(600, false), json(9, true), Shape::new(99, Some(b"Application/JSON; x=1"), false)];
        assert!(alike.into_iter().all(|shape| usual.has_one_like(shape)));
        let unlike = [json(2, false), json(900, false), Shape::new(200, Some(b"text/html"), false)];
        assert!(!unlike.into_iter().any(|shape| usual.has_one_like(shape)));
    }
}
