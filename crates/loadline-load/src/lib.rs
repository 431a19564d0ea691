//! The one load loop, and a module for each protocol.
//!
//! A [`Generator`] owns load threads. Each has its own runtime, client and tallies, so nothing on the path of a request
//! is shared between threads.

mod executor;
mod generator;
mod mix;
mod operation;
pub mod protocol;
mod workload;

pub use executor::{Called, Caller, Context, Exchange, Probed, ProbedStep, probe, survey};
pub use generator::{Due, Generator, Pacer, Progress, StartError};
pub use mix::Mix;
pub use operation::{Operation, Skip, Step, Think};
pub use protocol::{Action, PrepareError};
pub use workload::{Traffic, Workload};
