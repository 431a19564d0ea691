//! Everything that Loadline decides, as functions of values. No I/O, no clocks, no async.

mod chance;
pub mod clock;
pub mod compare;
pub mod conclude;
pub mod drift;
pub mod failure;
pub mod fault;
pub mod histogram;
pub mod judge;
pub mod matrix;
pub mod merge;
pub mod moment;
pub mod objective;
pub mod record;
pub mod replies;
pub mod resources;
pub mod rules;
pub mod schedule;
pub mod search;
pub mod stage;
pub mod tally;
pub mod tracker;
mod trend;
pub mod units;
pub mod wire;
pub mod work;
