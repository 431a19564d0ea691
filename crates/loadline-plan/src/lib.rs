//! Plan and sender files in, validated runs out. Whatever can be refused is refused here, before any load.
//!
//! A [`Plan`] is a file, compiled. [`RunSpec::resolve`] merges one of its scenarios with the command line's [`Overrides`].

mod file;
mod initial_report;
mod overrides;
mod pacing;
mod plan;
mod run_spec;
mod scenario;
pub mod searchbase;
pub mod sender;
mod stages;

pub use file::{MatrixDefaults, PlanFile, Reporting};
pub use overrides::{Labels, Overrides, SpecError};
pub use pacing::{Pace, Pacing, StageLength};
pub use plan::{Loading, Plan};
pub use run_spec::RunSpec;
pub use scenario::{Scenario, Variant};
pub use stages::{StagePlan, Stages};
