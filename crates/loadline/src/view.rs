//! A run's progress on standard error: a live dashboard on a terminal, plain lines anywhere else.

mod dashboard;
mod lines;
mod screen;

use dashboard::Dashboard;
use lines::Lines;
use loadline_engine::Event;
use screen::Screen;

use crate::output;

pub struct View {
    lines: Lines,
    live: Option<(Screen, Dashboard)>,
}

impl View {
    pub fn new() -> Self {
        Self { lines: Lines::default(), live: Screen::open().map(|screen| (screen, Dashboard::default())) }
    }

    pub fn show(&mut self, event: Event<'_>) {
        let line = self.lines.line(event);
        match &mut self.live {
            None => line.into_iter().for_each(output::progress),
            Some((screen, dashboard)) => {
                dashboard.update(event, line);
                screen.draw(|frame| dashboard.draw(frame));
            }
        }
    }
}

impl Drop for View {
    /// The dashboard goes with its screen, so its log is left in the scrollback.
    fn drop(&mut self) {
        if let Some((screen, dashboard)) = self.live.take() {
            drop(screen);
            dashboard.log().for_each(output::progress);
        }
    }
}
