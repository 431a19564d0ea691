//! The live view: the stage and its progress, sparklines, a row for each component, and the stages so far.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use loadline_core::{
    record::Mode,
    resources::StageUsage,
    tally::Requests,
    units::{counted, show_count},
};
use loadline_report::{Event, wording};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Block, BorderType, LineGauge, Paragraph, Row, Sparkline, Table, Wrap},
};

use super::lines::{mode_of, offered, p95, planned};
use crate::output::printable;

/// Wider than any sparkline.
const HISTORY: usize = 300;

#[derive(Debug, Default)]
pub struct Dashboard {
    /// The header, then a line for each finished stage and each notice.
    log: Vec<(String, Color)>,
    stage: String,
    mode: Mode,
    planned: Duration,
    planned_words: String,
    /// When a discovery's budget ends.
    deadline: Option<Instant>,
    elapsed: Duration,
    requests: Requests,
    in_flight: u64,
    /// Throughput and p95 in milliseconds, newest last.
    history: VecDeque<(f64, Option<f64>)>,
    components: BTreeMap<String, StageUsage>,
    /// In an audit: its executions and callbacks so far.
    deliveries: Option<(u64, u64)>,
}

impl Dashboard {
    /// `line` is the event as the plain log words it.
    pub fn update(&mut self, event: Event<'_>, line: Option<String>) {
        let mut log = |color| self.log.extend(line.clone().map(|line| (line, color)));
        match event {
            Event::Midway(_) | Event::Finished(_) | Event::AuditFinished(_) => {}
            Event::Started(_) | Event::Progress(_) => log(Color::Reset),
            Event::AuditStarted(audit) => {
                self.log.push((format!("audit of {}", printable(&audit.sender)), Color::Reset));
                self.deliveries = Some((0, 0));
            }
            Event::Deliveries { executions, callbacks } => {
                let (_, before) = self.deliveries.replace((executions, callbacks)).unwrap_or_default();
                self.plot((callbacks - before) as f64, None);
            }
            Event::Budget { left, .. } => {
                log(Color::Reset);
                self.deadline = Instant::now().checked_add(left);
            }
            Event::Notice(_) => log(Color::Red),
            Event::StageEnded(report) => {
                log(if report.stages.last().is_some_and(|record| record.stable) { Color::Reset } else { Color::Yellow })
            }
            Event::StageBegan { name, stage } => {
                log(Color::Reset);
                (self.mode, self.planned_words) = (mode_of(stage), planned(stage));
                self.stage = format!("{name} at {}", offered(stage.load.level(), self.mode));
                (self.planned, self.elapsed, self.requests) = (stage.duration, Duration::ZERO, Requests::default());
            }
            Event::Tick { elapsed, requests, in_flight } => {
                (self.elapsed, self.requests, self.in_flight) = (elapsed, requests, in_flight)
            }
            Event::Observed(components) => {
                self.components.extend(components.iter().map(|(name, usage)| (name.clone(), usage.into())))
            }
            Event::Sampled(sample) => self.plot(sample.achieved_rate, sample.latency.p95_ms),
        }
    }

    fn plot(&mut self, rate: f64, p95: Option<f64>) {
        self.history.push_back((rate, p95));
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
    }

    pub fn log(&self) -> impl Iterator<Item = &str> {
        self.log.iter().map(|(line, _)| line.as_str())
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        let height = if self.deliveries.is_some() { 8 } else { self.components.len() as u16 + 11 };
        let rows = [Constraint::Length(2), Constraint::Length(height), Constraint::Fill(1)];
        let [header, body, log] = Layout::vertical(rows).horizontal_margin(1).areas(frame.area());
        let title = Paragraph::new(self.log().next().unwrap_or_default());
        frame.render_widget(title.bold().wrap(Wrap { trim: true }), header);
        match self.deliveries {
            Some(counts) => self.draw_audit(frame, body, counts),
            None => self.draw_stage(frame, body),
        }
        let recent = self.log.iter().skip(self.log.len().saturating_sub(log.height.into()).max(1));
        let lines: Vec<_> = recent.map(|(line, color)| Line::styled(line, Style::new().fg(*color))).collect();
        frame.render_widget(Paragraph::new(lines), log);
    }

    fn draw_audit(&self, frame: &mut Frame<'_>, area: Rect, (executions, callbacks): (u64, u64)) {
        let [counts, chart] = Layout::vertical([2, 6].map(Constraint::Length)).areas(area);
        frame
            .render_widget(format!("{}, {}", counted(executions, "execution"), counted(callbacks, "callback")), counts);
        let latest =
            self.history.back().map(|(rate, _)| wording::rates_in(Mode::Open)(*rate) + " ").unwrap_or_default();
        self.sparkline(frame, chart, format!(" Callbacks: {latest}"), Color::Cyan, |(rate, _)| Some(rate));
    }

    fn draw_stage(&self, frame: &mut Frame<'_>, area: Rect) {
        let heights = [1, 2, 6, self.components.len() as u16 + 2].map(Constraint::Length);
        let [gauge, counts, charts, components] = Layout::vertical(heights).areas(area);
        let done = self.elapsed.min(self.planned);
        let draining = if self.elapsed > self.planned { ", draining" } else { "" };
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_secs());
        let left = left.map(|left| format!("  {}:{:02} of the budget left", left / 60, left % 60)).unwrap_or_default();
        let label = format!("{}  {:.0} of {} s{draining}{left} ", self.stage, done.as_secs_f64(), self.planned_words);
        let ratio = if self.planned.is_zero() { 0.0 } else { done.div_duration_f64(self.planned) };
        frame.render_widget(
            LineGauge::default().ratio(ratio).label(label).filled_symbol("━").filled_style(Color::Cyan),
            gauge,
        );
        let Requests { succeeded, failed, missed, .. } = self.requests;
        let [succeeded, failed, missed, in_flight] = [succeeded, failed, missed, self.in_flight].map(show_count);
        let tally = match self.mode {
            // A session succeeds only when its stage ends.
            Mode::Idle => format!("{in_flight} opening or held, {failed} failed, {missed} missed"),
            _ => format!("{succeeded} succeeded, {failed} failed, {missed} missed, {in_flight} in flight"),
        };
        frame.render_widget(tally, counts);

        let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(charts);
        let latest = self.history.back();
        let throughput = latest.map(|(rate, _)| wording::rates_in(self.mode)(*rate) + " ").unwrap_or_default();
        let latency = latest.map(|(_, millis)| p95(*millis) + " ").unwrap_or_default();
        let name = wording::throughput_name(self.mode);
        self.sparkline(frame, left, format!(" {name}: {throughput}"), Color::Cyan, |(rate, _)| Some(rate));
        self.sparkline(frame, right, format!(" Latency p95: {latency}"), Color::Magenta, |(_, millis)| millis);

        let rows = self.components.iter().map(|(name, usage)| {
            let cells = [Some(name.clone()), wording::cpu(usage), wording::memory(usage)];
            Row::new(cells.map(|cell| cell.unwrap_or_else(|| "unknown".to_owned())))
        });
        let names = self.components.keys().map(String::len).max().unwrap_or(0).clamp(9, 24) as u16 + 1;
        let table = Table::new(rows, [Constraint::Length(names), Constraint::Length(30), Constraint::Fill(1)]);
        frame.render_widget(table.header(Row::new(["Component", "CPU", "Memory"]).dim()), components);
    }

    fn sparkline(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        title: String,
        color: Color,
        pick: fn((f64, Option<f64>)) -> Option<f64>,
    ) {
        let block = Block::bordered().border_type(BorderType::Rounded).title(title);
        let shown = self.history.iter().skip(self.history.len().saturating_sub(block.inner(area).width.into()));
        let bars: Vec<_> = shown.map(|&point| pick(point).map(|value| (value * 1e3) as u64)).collect();
        frame.render_widget(Sparkline::default().data(bars).style(color).block(block.reset()), area);
    }
}

#[cfg(test)]
mod tests {
    use loadline_core::{
        record::{Sample, StageKind},
        resources::Usage,
        schedule::Load,
        stage::{Judging, Stage},
        units::Rate,
    };
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;

    fn screen(load: Load) -> String {
        let stage = Stage::new(StageKind::Stage, load, Duration::from_secs(10), Judging::Totals);
        let usage = Usage {
            cpu_used_cores: Some(0.5),
            cpu_quota_cores: Some(2.0),
            cpu_utilization: Some(0.25),
            ..Usage::default()
        };
        let mut dashboard = Dashboard::default();
        for event in [
            Event::Budget { total: Duration::from_secs(300), left: Duration::from_secs(299) },
            Event::StageBegan { name: "confirm", stage: &stage },
            Event::Tick { elapsed: Duration::from_secs(4), requests: Requests::default(), in_flight: 7 },
            Event::Sampled(&Sample { achieved_rate: 399.0, ..Sample::default() }),
            Event::Observed(&[("api".to_owned(), usage)].into()),
        ] {
            dashboard.update(event, None);
        }
        drawn(&dashboard)
    }

    fn drawn(dashboard: &Dashboard) -> String {
        let mut terminal = Terminal::new(TestBackend::new(80, 20)).unwrap();
        terminal.draw(|frame| dashboard.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn it_shows_the_stage_the_sparklines_and_each_component() {
        let screen = screen(Load::Open(Rate::clamped(400.0)));
        for part in [
            "confirm at 400/s  4 of 10 s  4:",
            "of the budget left",
            "7 in flight",
            "Throughput: 399/s",
            "█",
            "0.5 of 2 cores (25%)",
            "unknown",
        ] {
            assert!(screen.contains(part), "{part} in\n{screen}");
        }
    }

    #[test]
    fn an_audit_shows_its_counts_its_rate_and_its_scenarios() {
        let mut dashboard = Dashboard { deliveries: Some((0, 0)), ..Dashboard::default() };
        for line in ["audit of cronlite", "Running smoke"] {
            dashboard.update(Event::Progress(line), Some(line.to_owned()));
        }
        dashboard.update(Event::Deliveries { executions: 10, callbacks: 9 }, None);
        dashboard.update(Event::Deliveries { executions: 30, callbacks: 29 }, None);
        let screen = drawn(&dashboard);
        for part in ["30 executions, 29 callbacks", "Callbacks: 20/s", "Running smoke"] {
            assert!(screen.contains(part), "{part} in\n{screen}");
        }
    }

    #[test]
    fn idle_sessions_are_counts() {
        let screen = screen(Load::Idle { sessions: 400 });
        assert!(screen.contains("confirm at 400 sessions") && screen.contains("Open sessions: 399"), "{screen}");
        assert!(
            !screen.contains("/s") && !screen.contains("Throughput") && screen.contains("7 opening or held"),
            "{screen}"
        );
    }
}
