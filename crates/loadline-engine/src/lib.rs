//! Runs a scenario: one stage driver under every profile. It draws nothing and writes no file; it emits events.

pub mod audit;
mod course;
mod driver;
mod event;
mod faults;
mod options;
mod run;
mod skipping;
mod watching;

pub use event::{Event, Listener};
pub use loadline_observe::machine;
pub use options::{Options, OptionsError, Pace};
pub use run::{Finished, Run, SetupError, detect};
pub use skipping::runnable;
