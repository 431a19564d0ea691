//! Events as plain lines. Like the reports, they hold aggregates and no request inputs.

use loadline_core::{
    record::{Mode, Report, Sample, StageRecord},
    stage::{Judging, Stage},
    units::{Rate, counted, show_count, show_duration, show_millis},
};
use loadline_report::{Event, wording::rates_in};

use crate::output::printable;

/// A stage that is still going says how it is doing this often.
const PERIOD_SECONDS: f64 = 2.0;

#[derive(Debug, Default)]
pub struct Lines {
    planned_seconds: f64,
    /// In words.
    planned: String,
    ramp_seconds: f64,
    seconds: f64,
    shown_at: f64,
    mode: Mode,
}

impl Lines {
    pub fn line(&mut self, event: Event<'_>) -> Option<String> {
        match event {
            Event::Started(report) => Some(header(report)),
            Event::Budget { total, .. } => {
                Some(format!("The search will end within {} (--budget).", show_duration(total)))
            }
            Event::StageBegan { stage, .. } => {
                *self = Self {
                    planned_seconds: stage.duration.as_secs_f64(),
                    planned: planned(stage),
                    ramp_seconds: stage.ramp.as_secs_f64(),
                    mode: mode_of(stage),
                    ..Self::default()
                };
                (stage.pause.as_secs_f64() >= PERIOD_SECONDS)
                    .then(|| format!("  no load for {}", show_duration(stage.pause)))
            }
            Event::Sampled(sample) => {
                self.seconds += sample.seconds;
                // Less often in a long stage, and not when the stage's own line is about to follow.
                let period = PERIOD_SECONDS.max(self.planned_seconds / 120.0);
                (self.seconds - self.shown_at > period - 0.5 && self.seconds < self.planned_seconds - 0.5).then(|| {
                    self.shown_at = self.seconds;
                    progress(sample, self.seconds, &self.planned, self.ramp_seconds, self.mode)
                })
            }
            Event::StageEnded(report) => report.stages.last().map(|record| verdict(record, self.mode)),
            Event::Notice(notice) => Some(format!("! {}", printable(notice))),
            Event::Progress(line) => Some(printable(line)),
            _ => None,
        }
    }
}

fn header(report: &Report) -> String {
    let settings = &report.settings;
    let threads = counted(settings.threads.into(), "load thread");
    let observed: Vec<_> = settings.observers.keys().map(String::as_str).collect();
    printable(&format!(
        "{} {} at {} (no proxy), {threads}, observing {}",
        report.profile.name(),
        report.scenario,
        settings.origins.join(", "),
        observed.join(", "),
    ))
}

/// A stage's length in seconds.
pub fn planned(stage: &Stage) -> String {
    let bound = if matches!(stage.judging, Judging::Sequential { .. }) { "at most " } else { "" };
    format!("{bound}{:.0}", stage.duration.as_secs_f64())
}

pub fn mode_of(stage: &Stage) -> Mode {
    if stage.load.sessions().is_some() { Mode::Idle } else { Mode::Open }
}

pub fn offered(rate: Option<Rate>, mode: Mode) -> String {
    rate.map_or("max".to_owned(), |rate| rates_in(mode)(rate.get()))
}

pub fn p95(millis: Option<f64>) -> String {
    millis.map_or("none".to_owned(), show_millis)
}

fn progress(sample: &Sample, seconds: f64, planned: &str, ramp: f64, mode: Mode) -> String {
    // Until its first flows end, a target that is answering would seem to do nothing.
    let is_building_up = sample.achieved_rate == 0.0 && sample.errors == 0 && ramp > 0.0 && seconds <= ramp + 1.0;
    if is_building_up {
        return format!("  {seconds:.0} of {planned} s: the first flows are still under way");
    }
    format!(
        "  {seconds:.0} of {planned} s: {} {}, p95 {}, {} failed, {} missed, {} in flight",
        rates_in(mode)(sample.achieved_rate),
        if mode == Mode::Idle { "held" } else { "succeeded" },
        p95(sample.latency.p95_ms),
        show_count(sample.errors),
        show_count(sample.missed_requests),
        show_count(sample.active_requests),
    )
}

fn verdict(stage: &StageRecord, mode: Mode) -> String {
    let verdict = match &stage.reason {
        _ if !stage.kind.is_measured() => String::new(),
        None => "stable".to_owned(),
        Some(reason) if stage.generator_limit.is_some() => format!("inconclusive: {reason}"),
        Some(reason) => format!("unstable: {reason}"),
    };
    let line = format!(
        "{:<8} {:>9} for {:>4.1} s  p95 {:<8}  {verdict}",
        stage.name,
        offered(stage.target_rate, mode),
        stage.window_seconds,
        p95(stage.latency.p95_ms),
    );
    printable(line.trim_end())
}
