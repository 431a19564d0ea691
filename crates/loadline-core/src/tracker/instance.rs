//! One replica's readings over time: what broke their continuity, and the rates between them.

use std::collections::VecDeque;

use super::{MIN_SPAN_SECONDS, Reading};
use crate::resources::Usage;

/// A short burst is throttled however light the load, and one period in ten already reads as 10%. So throttling
/// counts only once a window of at least this length holds enough periods, enough throttled ones and real work.
const WINDOW_SECONDS: f64 = 5.0;
const MIN_PERIODS: u64 = 30;
const MIN_THROTTLED_PERIODS: u64 = 3;
const MIN_UTILIZATION: f64 = 0.5;

/// Why a reading does not continue the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Break {
    Exited,
    Restarted,
    CounterReset,
}

/// What a fresh reading showed.
#[derive(Debug, Default)]
pub(super) struct InstanceChange {
    pub oom_kills: u64,
    pub broke: Option<Break>,
}

#[derive(Debug)]
pub(super) struct Instance {
    latest: Reading,
    /// Earlier readings that `latest` continues, oldest first, reaching just past the window.
    window: VecDeque<Reading>,
    /// The reading last reported, from which the next rates are taken.
    reported: Option<Reading>,
    /// The next fresh reading only begins a span.
    restarting: bool,
    /// The last count seen, since a stopped container may give none.
    oom_events: Option<u64>,
}

impl Instance {
    pub fn new(reading: Reading) -> Self {
        Self {
            oom_events: reading.oom_events,
            latest: reading,
            window: VecDeque::new(),
            reported: None,
            restarting: false,
        }
    }

    /// `None` if the reading is a cached one.
    pub fn record(&mut self, reading: Reading) -> Option<InstanceChange> {
        let oom_kills = growth(self.oom_events, reading.oom_events).unwrap_or(0);
        self.oom_events = reading.oom_events.or(self.oom_events);
        let broke = break_between(&self.latest, &reading);
        if reading.at_seconds == self.latest.at_seconds && !reading.stopped && broke.is_none() && oom_kills == 0 {
            return None;
        }
        let previous = std::mem::replace(&mut self.latest, reading);
        if broke.is_some() || previous.stopped || self.latest.at_seconds < previous.at_seconds {
            self.window.clear();
            self.reported = None;
        } else {
            self.window.push_back(previous);
            while self.window.get(1).is_some_and(|next| self.latest.at_seconds - next.at_seconds >= WINDOW_SECONDS) {
                self.window.pop_front();
            }
        }
        if std::mem::take(&mut self.restarting) {
            self.reported = Some(self.latest.clone());
        }
        Some(InstanceChange { oom_kills, broke })
    }

    pub fn restart_span(&mut self) {
        self.restarting = true;
        self.reported = Some(self.latest.clone());
    }

    pub fn period_seconds(&self) -> Option<f64> {
        Some(self.latest.at_seconds - self.window.back()?.at_seconds)
    }

    pub fn is_running(&self) -> bool {
        !self.latest.stopped
    }

    pub fn has_news(&self) -> bool {
        self.reported.as_ref().is_none_or(|reported| reported.at_seconds != self.latest.at_seconds)
    }

    /// The usage since the previous call, without the figures that depend on the whole component.
    pub fn take(&mut self) -> Usage {
        let before = self.reported.replace(self.latest.clone());
        let now = &self.latest;
        let before = before.filter(|before| now.at_seconds - before.at_seconds >= MIN_SPAN_SECONDS);
        let before = before.as_ref();
        Usage {
            span_seconds: before.map(|before| now.at_seconds - before.at_seconds),
            cpu_seconds: now.cpu_seconds,
            cpu_quota_cores: now.cpu_quota_cores,
            cpu_available_cores: now.cpu_available_cores,
            cpu_used_cores: before.and_then(|before| rate(before, now, |reading| reading.cpu_seconds)),
            busiest_thread: before.and_then(|before| rate(before, now, |reading| reading.busiest_thread_seconds)),
            cpu_waiting_cores: before.and_then(|before| rate(before, now, |reading| reading.cpu_waiting_seconds)),
            cpu_periods: now.cpu_periods,
            throttled_periods: now.throttled_periods,
            throttled_fraction: before.and_then(|before| self.throttled_fraction(before)),
            working_set_bytes: now.working_set_bytes,
            memory_limit_bytes: now.memory_limit_bytes,
            network_rx_bytes: now.network_rx_bytes,
            network_tx_bytes: now.network_tx_bytes,
            block_read_bytes: now.block_read_bytes,
            block_write_bytes: now.block_write_bytes,
            started_at_seconds: now.started_at_seconds,
            restarts: now.restarts,
            oom_events: now.oom_events,
            ..Usage::default()
        }
    }

    fn throttled_fraction(&self, before: &Reading) -> Option<f64> {
        let now = &self.latest;
        let (periods, throttled) = periods_between(before, now).filter(|(periods, _)| *periods > 0)?;
        if throttled == 0 {
            return Some(0.0);
        }
        let start = self.window.front().filter(|start| start.at_seconds < before.at_seconds).unwrap_or(before);
        let (window_periods, window_throttled) = periods_between(start, now)?;
        let cores = rate(start, now, |reading| reading.cpu_seconds).zip(now.cpu_quota_cores);
        let trivial = cores.is_some_and(|(used, quota)| used < quota * MIN_UTILIZATION);
        (window_periods >= MIN_PERIODS && window_throttled >= MIN_THROTTLED_PERIODS && !trivial)
            .then(|| (throttled as f64 / periods as f64).min(1.0))
    }
}

fn break_between(before: &Reading, now: &Reading) -> Option<Break> {
    fn fell<T: PartialOrd>(before: Option<T>, now: Option<T>) -> bool {
        before.zip(now).is_some_and(|(before, now)| now < before)
    }
    if before.stopped || now.stopped {
        return (!before.stopped).then_some(Break::Exited);
    }
    let started_anew = before.started_at_seconds.zip(now.started_at_seconds).is_some_and(|(then, now)| then != now);
    if started_anew || growth(before.restarts, now.restarts).is_some_and(|restarts| restarts > 0) {
        return Some(Break::Restarted);
    }
    // Network and block counters are left out: they fall when an interface or device goes, and no rule reads them.
    (fell(before.cpu_seconds, now.cpu_seconds) || fell(before.cpu_periods, now.cpu_periods))
        .then_some(Break::CounterReset)
}

fn growth(before: Option<u64>, now: Option<u64>) -> Option<u64> {
    now?.checked_sub(before?)
}

fn periods_between(before: &Reading, now: &Reading) -> Option<(u64, u64)> {
    growth(before.cpu_periods, now.cpu_periods).zip(growth(before.throttled_periods, now.throttled_periods))
}

fn rate(before: &Reading, now: &Reading, counter: fn(&Reading) -> Option<f64>) -> Option<f64> {
    Some((counter(now)? - counter(before)?) / (now.at_seconds - before.at_seconds))
}
