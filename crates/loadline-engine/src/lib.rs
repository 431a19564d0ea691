//! Runs a scenario: one stage driver under every profile. It draws nothing and writes no file; it emits events.

pub mod audit;
mod course;
mod driver;
mod event;
mod faults;
mod fleet;
mod generators;
mod options;
mod run;
mod skipping;
mod station;
mod watching;

pub use event::{Event, Listener};
pub use fleet::Remote;
pub use loadline_observe::{Cluster, machine};
pub use options::{Options, OptionsError, Pace};
pub use run::{Finished, Run, SetupError, detect};
pub use skipping::{Runnable, runnable};
pub use station::{StationError, serve_controller};
