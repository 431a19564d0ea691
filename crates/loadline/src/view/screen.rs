//! The terminal's alternate screen, restored on every way out. Raw mode stays off, so Ctrl-C is a signal.

use std::{
    env,
    io::{self, BufWriter, IsTerminal, Stderr},
    panic,
    sync::Once,
};

use ratatui::{
    Frame, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        execute,
        terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen},
    },
};

pub struct Screen(Terminal<CrosstermBackend<BufWriter<Stderr>>>);

impl Screen {
    /// `None` unless standard error is a terminal with room for the dashboard.
    pub fn open() -> Option<Self> {
        let capable = io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
        capable.then(terminal::size)?.ok().filter(|&(columns, rows)| columns >= 40 && rows >= 12)?;
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(io::stderr()))).ok()?;
        execute!(io::stderr(), EnterAlternateScreen, Clear(ClearType::All)).ok()?;
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        Some(Self(terminal))
    }

    /// A run does not fail because its terminal has gone.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) {
        let _ = self.0.draw(draw);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    let _ = execute!(io::stderr(), LeaveAlternateScreen, Show);
}
