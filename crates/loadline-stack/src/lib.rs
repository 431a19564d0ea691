//! Starts, faults and removes the services that a plan declares, as local processes or under Docker Compose;
//! and generators on other machines.
//!
//! It only ever touches what it started: processes carry a mark in their environment, and containers a label.

mod compose;
mod error;
pub mod generators;
mod plan;
mod process;
mod ready;
mod spec;
mod stack;
mod state;

pub use compose::compose_file;
pub use error::StackError;
pub use plan::{Backend, DATA_DIRECTORY, Deployment, OWN_COMMAND, ServicePlan, StackPlan};
pub use spec::StackSpec;
pub use stack::{Cleared, Condition, Stack, clear};
pub use state::Claim;
