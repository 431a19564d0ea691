//! Starts, faults and removes the services that a plan declares, as local processes or under Docker Compose;
//! and generators on other machines.
//!
//! It only ever touches what it started: processes carry a mark in their environment, and containers a label.

mod compose;
mod error;
pub mod generators;
mod process;
mod ready;
mod stack;
mod state;

pub use compose::compose_file;
pub use error::StackError;
pub use stack::{Cleared, Condition, Fault, Stack, clear};
pub use state::Claim;
