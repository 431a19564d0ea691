//! Finds replies that say "success" and are not: an apology or an empty page, served quickly when the target is busy.
//!
//! Load threads mark a reply as unusual if it is far quicker than at low load, and of another type or size. A healthy
//! target has such replies too, at any load. So they become failures only once their share has clearly grown with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    chance::is_clearly_commoner,
    histogram::Histogram,
    record::Phase,
    tally::{self, Subject, Tally, Tick},
    units::Percentile,
};

pub const DEGRADED: &str = "degraded_reply";
/// "Far quicker" is under this share of the median at low load.
const QUICK_SHARE: f64 = 1.0 / 3.0;
/// Sizes within a factor of two and this many bytes are alike.
const SIZE_SLACK: u64 = 8;
/// The share of unusual replies must have grown this many times over.
const GROWTH: f64 = 3.0;
const SIGNIFICANCE: f64 = 0.001;
/// A target that has more types than this for one request has no usual one.
const MOST_TYPES: usize = 16;

/// What a reply looks like, without its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub bytes: u64,
    /// A hash of its media type.
    pub media_type: u32,
}

impl Shape {
    pub fn new(bytes: u64, content_type: Option<&[u8]>) -> Self {
        let media_type = content_type.into_iter().flatten().take_while(|byte| **byte != b';');
        let hash = |hash: u32, byte: &u8| hash.wrapping_mul(31).wrapping_add(byte.to_ascii_lowercase().into());
        Self { bytes, media_type: media_type.fold(0, hash) }
    }
}

/// The shapes that some replies had.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shapes {
    /// The smallest and the largest.
    bytes: Option<(u64, u64)>,
    media_types: BTreeSet<u32>,
}

impl Shapes {
    pub fn add(&mut self, Shape { bytes, media_type }: Shape) {
        self.merge(&Self { bytes: Some((bytes, bytes)), media_types: [media_type].into() });
    }

    fn merge(&mut self, other: &Self) {
        self.bytes = self.bytes.into_iter().chain(other.bytes).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.media_types.extend(other.media_types.iter().take(MOST_TYPES.saturating_sub(self.media_types.len())));
    }

    pub fn has_one_like(&self, shape: Shape) -> bool {
        let is_near = |(least, most): (u64, u64)| {
            let (low, high) =
                ((least / 2).saturating_sub(SIZE_SLACK), most.saturating_mul(2).saturating_add(SIZE_SLACK));
            (low..=high).contains(&shape.bytes)
        };
        self.bytes.is_some_and(is_near)
            && (self.media_types.contains(&shape.media_type) || self.media_types.len() >= MOST_TYPES)
    }
}

/// The replies to one request at low load.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usual {
    pub shapes: Shapes,
    /// Only a reply quicker than this is compared.
    pub quick: Duration,
}

/// A request that is not listed has the shapes of its replies recorded instead.
pub type UsualReplies = BTreeMap<Subject, Usual>;

/// What a load thread noticed about the successes of one tick.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Replies {
    pub shapes: Shapes,
    /// The latencies of the unusual ones.
    pub unusual: Histogram,
}

impl Replies {
    pub fn merge(&mut self, other: &Self) {
        self.shapes.merge(&other.shapes);
        self.unusual.merge(&other.unusual);
    }
}

#[derive(Debug, Default)]
struct History {
    /// Unusual replies and all successes: in the stages that passed, and in this one.
    healthy: (u64, u64),
    current: (u64, u64),
    shapes: Shapes,
    is_degraded: bool,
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
            let failed = self.screen_one(&operation.name, None, &mut operation.tally);
            // A flow has one degraded step or more for each time that it counts as degraded.
            tick.answered = tick.answered.saturating_sub(failed);
            for step in &mut operation.steps {
                self.screen_one(&operation.name, Some(&step.name), &mut step.tally);
            }
        }
    }

    /// Returns how many successes became failures.
    fn screen_one(&mut self, operation: &str, step: Option<&str>, tally: &mut Tally) -> u64 {
        if tally.requests.succeeded == 0 {
            return 0;
        }
        let replies = tally.replies.take().unwrap_or_default();
        let (history, unusual) =
            (self.histories.entry(Subject::new(operation, step)).or_default(), replies.unusual.count());
        history.shapes.merge(&replies.shapes);
        history.current = (history.current.0 + unusual, history.current.1 + tally.requests.succeeded);
        history.is_degraded |=
            unusual > 0 && is_clearly_commoner(history.current, history.healthy, GROWTH, SIGNIFICANCE);
        if !history.is_degraded || unusual == 0 {
            return 0;
        }
        tally.latency.remove(&replies.unusual);
        (tally.requests.succeeded, tally.requests.failed) =
            (tally.requests.succeeded - unusual, tally.requests.failed + unusual);
        *tally.errors.entry(DEGRADED.to_owned()).or_default() += unusual;
        unusual
    }

    /// A stage that passed shows what is healthy. The first measured one that has a request's replies settles its usual.
    pub fn end_stage(&mut self, phase: &Phase) {
        for history in self.histories.values_mut() {
            let (unusual, all) = std::mem::take(&mut history.current);
            if phase.stable {
                history.healthy = (history.healthy.0 + unusual, history.healthy.1 + all);
            } else {
                history.shapes = Shapes::default();
            }
        }
        for (subject, tally) in tally::requests(&phase.operations).filter(|_| phase.kind.is_measured()) {
            let shapes = self.histories.get(&subject).map(|it| &it.shapes).filter(|shapes| shapes.bytes.is_some());
            if let Some((shapes, median)) = shapes.zip(tally.time_at_target().percentile(Percentile::P50)) {
                let usual = || Usual { shapes: shapes.clone(), quick: median.mul_f64(QUICK_SHARE) };
                self.usual.entry(subject).or_insert_with(usual);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tally::OperationTally;

    const PAGE: Shape = Shape { bytes: 4000, media_type: 1 };

    /// Runs a stage of `count` successes, and returns how many of its `unusual` ones failed.
    fn stage(screen: &mut ReplyScreen, count: u64, unusual: u64) -> u64 {
        let mut operation = OperationTally::named("get");
        let mut replies = Replies::default();
        replies.shapes.add(PAGE);
        for number in 0..count {
            let latency = Duration::from_millis(if number < unusual { 1 } else { 40 });
            operation.tally.succeed(latency);
            replies.unusual.record_many(latency, (number < unusual).into());
        }
        operation.tally.replies = Some(replies.into());
        let mut tick = Tick { operations: vec![operation], answered: count, ..Tick::default() };
        screen.screen(&mut tick);
        let total = tally::total(&tick.operations);
        assert_eq!((tick.answered, total.latency.count()), (total.requests.succeeded, total.requests.succeeded));
        screen.end_stage(&Phase {
            stable: total.requests.failed == 0,
            operations: tick.operations,
            ..Phase::default()
        });
        total.requests.failed
    }

    #[test]
    fn replies_that_come_only_with_load_fail_from_then_on() {
        let mut screen = ReplyScreen::default();
        let failed = [(40, 0), (40, 0), (80, 1), (160, 60), (1000, 2)].map(|(all, odd)| stage(&mut screen, all, odd));
        assert_eq!(failed, [0, 0, 0, 60, 2]);
    }

    #[test]
    fn a_rare_kind_of_reply_that_low_load_happened_to_miss_does_not() {
        let mut screen = ReplyScreen::default();
        let stages = [(40, 0), (40, 0), (80, 3), (160, 4), (5000, 150), (50_000, 1500)];
        assert_eq!(stages.map(|(all, odd)| stage(&mut screen, all, odd)), [0; 6]);
    }

    #[test]
    fn a_reply_is_unlike_the_usual_in_its_type_or_far_from_it_in_size() {
        let json = |bytes| Shape::new(bytes, Some(b"application/json"));
        let mut shapes = Shapes::default();
        [json(100), json(300)].into_iter().for_each(|shape| shapes.add(shape));
        assert!(
            [json(50), json(600), Shape::new(99, Some(b"Application/JSON; x=1"))]
                .iter()
                .all(|it| shapes.has_one_like(*it))
        );
        assert!(![json(2), json(700), Shape::new(200, Some(b"text/html"))].iter().any(|it| shapes.has_one_like(*it)));
    }
}
