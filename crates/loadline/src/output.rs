//! The answer goes to standard output, and progress to standard error.

use std::{
    fmt::{Display, Write as _},
    io::{self, BufWriter, Stdout, Write},
};

use loadline_report::Answer;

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

pub fn answer(answer: &Answer) -> String {
    let width = answer.rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut text = format!("\n{}\n\n", answer.headline);
    for (name, value) in &answer.rows {
        let _ = writeln!(text, "  {name:width$}  {value}");
    }
    for (index, advice) in answer.advice.iter().enumerate() {
        let _ = writeln!(text, "{}{advice}", if index == 0 { "\n" } else { "" });
    }
    text
}
