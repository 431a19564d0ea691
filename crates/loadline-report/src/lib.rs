//! Records into files and words. Nothing here measures or judges: every view is a function of a record.

mod answer;
pub mod audit;
mod capacity;
pub mod compare;
mod directory;
pub mod document;
mod event;
pub mod file;
pub mod html;
mod junit;
pub mod markdown;
pub mod matrix;
mod over_time;
mod run;
mod samples;
mod saved;
mod searchbase;
mod sink;
mod spreadsheet;
mod streams;
pub mod terminal;
pub mod wording;

pub use answer::{Answer, answer};
pub use directory::{RunDirectory, report_json};
pub use event::Event;
pub use file::{ReportError, to_json};
pub use junit::Junit;
pub use matrix::MatrixDirectory;
pub use run::to_html;
pub use saved::{ReadError, Record, Saved};
pub use searchbase::matrix_schema;
pub use sink::{Sink, Sinks};
