//! The sequential test of the rules on traffic.
//!
//! Slow requests come in bunches, so they are not counted as independent. Each block of about a second is one piece of
//! evidence: how many more bad samples it had than a rule allows. A rule is decided when the blocks agree.

use std::{collections::BTreeMap, time::Duration};

use super::traffic::Test;
use crate::{chance::Consistency, tally::Subject};

const BLOCK: Duration = Duration::from_millis(950);
/// A block holds at least this many outcomes.
const BLOCK_OUTCOMES: u64 = 5;
/// The consistency that decides, for a rule or against it. It takes five equal blocks.
const DECISIVE: f64 = 2.2;
/// Fewer bad samples than this never fail a stage early, however few a rule allows.
const LEAST_BAD: u64 = 3;

#[derive(Debug, Default)]
pub(super) struct Blocks {
    /// The time and the count of outcomes at the end of the last block.
    ended: (Duration, u64),
    excesses: BTreeMap<(Option<Subject>, usize), Consistency>,
    backlog: Consistency,
    /// The backlog at the end of the first block.
    first_standing: Option<u64>,
}

/// What the rules on traffic say so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Support {
    ClearlyBroken,
    Broken,
    Kept,
    ClearlyKept,
}

impl Blocks {
    /// A block is at least as long as a request, since the requests under way at once meet the same queue.
    pub fn is_full(&self, elapsed: Duration, outcomes: u64, latency: Duration) -> bool {
        elapsed >= self.ended.0 + BLOCK.max(latency) && outcomes >= self.ended.1 + BLOCK_OUTCOMES
    }

    /// `tests` are of the stage's totals. `growth` is how many times over those would grow if it ran to its end.
    pub fn end(&mut self, (elapsed, outcomes): (Duration, u64), standing: u64, tests: &[Test], growth: f64) -> Support {
        self.ended = (elapsed, outcomes);
        self.backlog.advance_to(standing as f64 - *self.first_standing.get_or_insert(standing) as f64);
        let each = tests.iter().map(|test| {
            let excess = self.excesses.entry(test.key.clone()).or_default();
            excess.advance_to(test.excess());
            let is_beyond_saving = test.bad as f64 > test.allowed_share * test.count as f64 * growth;
            let has_enough = test.bad >= LEAST_BAD || test.allowed_share == 0.0;
            match test.breach {
                Some(_) if has_enough && (is_beyond_saving || excess.score() >= DECISIVE) => Support::ClearlyBroken,
                Some(_) => Support::Broken,
                // There may be hundreds of implied rules, and some would always be in doubt.
                None if test.bad == 0 || excess.score() <= -DECISIVE || (test.is_implied && test.excess() <= 0.0) => {
                    Support::ClearlyKept
                }
                None => Support::Kept,
            }
        });
        each.min().unwrap_or(Support::Kept)
    }

    /// Whether the backlog has grown block after block, as one that only wanders does not.
    pub fn backlog_grows_steadily(&self) -> bool {
        self.backlog.score() >= DECISIVE
    }
}
