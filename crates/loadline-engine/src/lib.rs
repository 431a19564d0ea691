//! Runs a [`RunSpec`](loadline_plan::RunSpec): one stage driver under every profile. It draws nothing and writes no
//! file, but sends events to sinks.

mod agent;
mod driver;
mod error;
mod faults;
mod fleet;
mod generators;
pub mod matrix;
mod observer_setup;
mod preconditions;
mod run;
mod runner;

pub use agent::{AgentError, serve_controller};
pub use driver::{Driver, Listener, LoadSource};
pub use error::SetupError;
pub use preconditions::{Runnable, runnable};
pub use runner::{Finished, Measured, Runner, check};
