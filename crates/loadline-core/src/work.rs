//! The work that a target did over time, and what it says about the rate that can last.
//!
//! A burst allowance, a window or a buffer lets a target run above its limit for a while. When it queues or refuses, it
//! has none of that left. So the work between two such moments was not borrowed, and is the best measure of the limit.

use std::{ops::Range, time::Duration};

/// Refusals are an overload, and not stray errors, when the recent outcomes hold enough of them by count and by share.
const RECENT_OUTCOMES: u64 = 40;
const LEAST_REFUSALS: u64 = 3;
const LEAST_REFUSED_SHARE: f64 = 0.04;

/// A saturated target that has answered nothing for this long is having an outage.
pub const OUTAGE_SECONDS: f64 = 1.2;

/// A target that has done nothing but refuse, for this many seconds and requests, has used up a window.
const USED_UP_SECONDS: f64 = 0.25;
const USED_UP_REFUSALS: u64 = 8;

const TICK_SECONDS: f64 = 0.1;

/// One tick.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WorkPoint {
    /// Its end, in seconds.
    pub at: f64,
    /// Requests that succeeded, and operations that failed.
    pub answered: u64,
    pub failed: u64,
    /// The seconds that the quickest of those answers took, if known.
    pub quickest: f64,
    /// Far more requests were waiting than the target holds when it is well.
    pub is_queueing: bool,
}

/// What a target answered between the first and the last moment at which it had nothing in hand.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Overload {
    pub seconds: f64,
    pub answered: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorkLog {
    points: Vec<WorkPoint>,
    /// For each point, whether the target was queueing or refusing.
    saturated: Vec<bool>,
    last_answer_at: f64,
    refused_since: u64,
    /// The last position of each spell in which the target only refused, once it has answered again.
    renewals: Vec<usize>,
}

impl WorkLog {
    pub fn push(&mut self, point: WorkPoint) {
        // A slow reply to a request from before the refusals began is no sign that they have ended.
        let is_straggler = self.refused_since > 0
            && point.quickest > 0.0
            && point.at - point.quickest <= self.last_answer_at + TICK_SECONDS;
        if point.answered > 0 && !is_straggler {
            self.renewals.extend(self.end().checked_sub(1).filter(|_| self.is_used_up()));
            (self.last_answer_at, self.refused_since) = (point.at, 0);
        } else {
            self.refused_since += point.failed;
        }
        self.points.push(point);
        let (mut outcomes, mut failures) = (0, 0);
        for recent in self.points.iter().rev().take_while(|_| point.failed > 0) {
            (outcomes, failures) = (outcomes + recent.answered + recent.failed, failures + recent.failed);
            if outcomes >= RECENT_OUTCOMES {
                break;
            }
        }
        let is_refusing = failures >= LEAST_REFUSALS && failures as f64 >= LEAST_REFUSED_SHARE * outcomes as f64;
        // Between single requests to a target that refuses them all, a tick may hold nothing.
        let is_unchanged = point.answered + point.failed == 0 && self.is_saturated();
        self.saturated.push(point.is_queueing || is_refusing || is_unchanged);
    }

    /// Adds the log of a stage that began `start` into the run.
    pub fn append(&mut self, stage: &Self, start: Duration) {
        stage.points.iter().for_each(|point| self.push(WorkPoint { at: point.at + start.as_secs_f64(), ..*point }));
    }

    /// The position that the next point will have.
    pub fn end(&self) -> usize {
        self.points.len()
    }

    pub fn is_saturated(&self) -> bool {
        self.saturated.last() == Some(&true)
    }

    /// The time from the first of these positions to the last.
    pub fn seconds(&self, positions: &Range<usize>) -> f64 {
        let points = &self.points[positions.clone()];
        points.first().zip(points.last()).map_or(0.0, |(first, last)| last.at - first.at)
    }

    pub fn answered(&self) -> u64 {
        self.points.iter().map(|point| point.answered).sum()
    }

    pub fn has_queued(&self) -> bool {
        self.points.iter().any(|point| point.is_queueing)
    }

    /// For how many seconds up to now the target has been saturated.
    pub fn saturated_for(&self) -> f64 {
        self.lasted(|position| self.saturated[position])
    }

    /// For how many seconds up to now it has been saturated and answered nothing.
    pub fn silent_for(&self) -> f64 {
        self.lasted(|position| self.saturated[position] && self.points[position].answered == 0)
    }

    fn lasted(&self, holds: impl Fn(usize) -> bool) -> f64 {
        let since = (0..self.end()).rfind(|position| !holds(*position)).map_or(0.0, |before| self.points[before].at);
        self.points.last().map_or(0.0, |last| last.at - since)
    }

    fn is_used_up(&self) -> bool {
        self.points.last().is_some_and(|last| {
            last.at - self.last_answer_at >= USED_UP_SECONDS && self.refused_since >= USED_UP_REFUSALS
        })
    }

    /// Whether the target has used up a window since position `start`.
    pub fn has_used_up_window(&self, start: usize) -> bool {
        self.is_used_up() || self.renewals.last() >= Some(&start)
    }

    /// The seconds of the longest spell without an answer since position `start`.
    pub fn longest_silence(&self, start: usize) -> f64 {
        let spells = self.points[start..].split(|point| point.answered > 0);
        spells.filter_map(|spell| Some(spell.last()?.at - spell.first()?.at)).fold(0.0, f64::max)
    }

    /// The overload from position `start` on.
    ///
    /// A limit that is renewed by the window is measured from one renewal to another, so that whole windows lie
    /// between them. The first of them may be as early as position `reach`.
    pub fn overload_since(&self, start: usize, reach: usize) -> Option<Overload> {
        let (first, last) = if self.has_used_up_window(start) {
            let own = self.renewals.partition_point(|position| *position < start);
            let last = self.renewals.len().checked_sub(1).filter(|last| *last >= own)?;
            (Some(self.renewals[own.min(last.checked_sub(1)?)]).filter(|first| *first >= reach)?, self.renewals[last])
        } else {
            let is_exhausted = |at: &usize| self.saturated[*at] && self.points[at + 1].answered > 0;
            let mut exhausted = (start..self.end().saturating_sub(1)).filter(is_exhausted);
            (exhausted.next()?, exhausted.next_back()?)
        };
        let answered = self.points[first + 1..=last].iter().map(|point| point.answered).sum();
        Some(Overload { seconds: self.points[last].at - self.points[first].at, answered })
    }

    /// The highest mean rate of answers from any moment until now.
    pub fn highest_mean_rate(&self) -> f64 {
        let (now, mut answered) = (self.points.last().map_or(0.0, |last| last.at), 0);
        let rates = self.points.windows(2).rev().map(|pair| {
            answered += pair[1].answered;
            answered as f64 / (now - pair[0].at).max(1.0)
        });
        rates.fold(0.0, f64::max)
    }

    /// The most answers beyond `rate` a second that the target has given and then been saturated. That many may come
    /// from an allowance. Only the moments that `counts` accepts, by position, are looked at.
    pub fn borrowed(&self, rate: f64, counts: impl Fn(usize) -> bool) -> f64 {
        let (mut since, mut debt, mut most) = (0.0, 0.0, 0.0_f64);
        for (position, point) in self.points.iter().enumerate() {
            debt = (debt + point.answered as f64 - rate * (point.at - since)).max(0.0);
            since = point.at;
            if self.saturated[position] && counts(position) {
                most = most.max(debt);
            }
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers `offered` a tick for a minute to a limiter that is given `renewal` every `period` ticks, and holds `most`.
    fn limited(offered: u64, renewal: u64, period: u64, most: u64) -> WorkLog {
        let (mut log, mut left) = (WorkLog::default(), most);
        for tick in 1..=600 {
            left = if tick % period == 0 { most.min(left + renewal) } else { left };
            let answered = offered.min(left);
            left -= answered;
            log.push(WorkPoint {
                at: tick as f64 / 10.0,
                answered,
                failed: offered - answered,
                ..WorkPoint::default()
            });
        }
        log
    }

    #[test]
    fn a_burst_and_a_window_both_give_the_rate_that_lasts_and_what_was_borrowed() {
        for (log, allowance) in [(limited(100, 10, 1, 2000), 2000.0), (limited(100, 1000, 100, 1000), 900.0)] {
            let Overload { seconds, answered } = log.overload_since(0, 0).unwrap();
            assert!((answered as f64 / seconds - 100.0).abs() < 1.0, "{answered} in {seconds} s");
            assert!((log.borrowed(100.0, |_| true) / allowance - 1.0).abs() < 0.15);
        }
    }

    #[test]
    fn stray_errors_are_no_overload() {
        let mut log = WorkLog::default();
        for tick in 1..=600 {
            log.push(WorkPoint {
                at: f64::from(tick) / 10.0,
                answered: 10,
                failed: (tick % 5 == 0).into(),
                ..WorkPoint::default()
            });
        }
        assert_eq!((log.overload_since(0, 0), log.borrowed(0.0, |_| true)), (None, 0.0));
    }
}
