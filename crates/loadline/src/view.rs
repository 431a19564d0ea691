//! Progress on standard error: a live dashboard on a terminal, plain lines anywhere else.

mod dashboard;
mod lines;
mod screen;

use std::path::Path;

use dashboard::Dashboard;
use lines::Lines;
use loadline_report::{Event, Junit, ReportError, Sink, Sinks};
use screen::Screen;

use crate::{exit::Fatal, output};

/// The sinks of a command that saves under `output`.
pub fn sinks(output: &Path, junit: Option<&Path>) -> Result<Sinks, Fatal> {
    let mut sinks: Vec<Box<dyn Sink>> = vec![Box::new(View::default())];
    if let Some(file) = junit {
        sinks.push(Box::new(Junit::create(file)?));
    }
    Ok(Sinks::new(output, sinks))
}

#[derive(Default)]
struct View {
    lines: Lines,
    /// From the start of a run or an audit to its end.
    live: Option<(Screen, Dashboard)>,
}

impl Sink for View {
    fn take(&mut self, event: Event<'_>) -> Result<(), ReportError> {
        match event {
            Event::Started(_) | Event::AuditStarted(_) => {
                self.live = Screen::open().map(|screen| (screen, Dashboard::default()))
            }
            Event::Finished(_) | Event::AuditFinished(_) => self.close(),
            _ => {}
        }
        let line = self.lines.line(event);
        match &mut self.live {
            None => line.into_iter().for_each(output::progress),
            Some((screen, dashboard)) => {
                dashboard.update(event, line);
                screen.draw(|frame| dashboard.draw(frame));
            }
        }
        Ok(())
    }
}

impl View {
    /// The dashboard goes with its screen, so its log is left in the scrollback.
    fn close(&mut self) {
        if let Some((screen, dashboard)) = self.live.take() {
            drop(screen);
            dashboard.log().for_each(output::progress);
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.close();
    }
}
