//! Records into files and words. Nothing here measures or judges: every view is a function of a record.

mod answer;
mod directory;
pub mod document;
mod failure;
pub mod file;
pub mod markdown;
mod run;
mod samples;
mod searchbase;
pub mod spreadsheet;
mod wording;

pub use answer::{Answer, answer};
pub use directory::RunDirectory;
pub use file::{ReportError, to_json};
