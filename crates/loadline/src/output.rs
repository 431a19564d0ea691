//! The answer goes to standard output, and progress to standard error.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Stdout, Write},
};

use loadline_report::{Answer, terminal};

use crate::exit::Fatal;

pub fn print(text: impl Display) -> Result<(), Fatal> {
    write(|out| write!(out, "{text}"))
}

pub fn write(fill: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> Result<(), Fatal> {
    let mut out = BufWriter::new(io::stdout());
    match fill(&mut out).and_then(|()| out.flush()) {
        // A reader such as `head` has had all that it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Fatal::setup(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// A run does not fail for want of somewhere to show its progress.
pub fn progress(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Text from a target, made safe for a terminal: it could otherwise move the cursor or set the title.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Fitted to the terminal. In a file or a pipe, each row stays one line.
pub fn answer(answer: &Answer) -> String {
    let size = io::stdout().is_terminal().then(ratatui::crossterm::terminal::size).and_then(Result::ok);
    terminal::answer(answer, size.map(|(columns, _)| columns.into()))
}
