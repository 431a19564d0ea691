//! An audit's four files.

mod answer;
mod attempts;
mod capacity;
mod document;
mod faults;
mod findings;
mod json;
mod timings;

use std::{io, path::Path};

use loadline_history::{Audit, Index};

pub use self::answer::answer;
pub(crate) use self::json::read;
use crate::{
    ReportError,
    file::{stream_atomically, write_atomically},
    html, markdown,
};

pub(crate) const JSON_FILE: &str = "benchmark-results.json";
const CSV_FILE: &str = "benchmark-results.csv";
const MARKDOWN_FILE: &str = "benchmark-report.md";
pub const HTML_FILE: &str = "benchmark-report.html";

/// Fails if `directory` cannot be written, so that no audit is wasted on it.
pub fn prepare(directory: &Path) -> Result<(), ReportError> {
    let created = std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
    created.map(drop).map_err(ReportError::writing(directory))
}

pub fn save(audit: &Audit, directory: &Path) -> Result<(), ReportError> {
    let index = Index::new(&audit.history);
    stream_atomically(&directory.join(JSON_FILE), |out| json::write(audit, &index, out))?;
    render_with(audit, &index, directory)
}

/// Writes all but the record itself.
pub fn render(audit: &Audit, directory: &Path) -> Result<(), ReportError> {
    prepare(directory)?;
    render_with(audit, &Index::new(&audit.history), directory)
}

fn render_with(audit: &Audit, index: &Index, directory: &Path) -> Result<(), ReportError> {
    stream_atomically(&directory.join(CSV_FILE), |out| attempts::write(audit, index, out))?;
    let mut document = document::of(audit, index);
    write_atomically(&directory.join(MARKDOWN_FILE), &markdown::render(&document))?;
    // The page opens with the findings, and leaves the settings for the end, as a capacity report does.
    document.sections.rotate_left(1);
    write_atomically(&directory.join(HTML_FILE), &html::render(&document))
}

pub fn write_json(audit: &Audit, out: &mut impl io::Write) -> io::Result<()> {
    json::write(audit, &Index::new(&audit.history), out)
}
