//! Decides whether a stage was stable, and whose fault it was if not.

mod again;
mod backlog;
mod baseline;
mod blame;
mod blocks;
mod breaches;
mod neighbours;
mod parts;
mod recovery;
mod sampler;
mod stage_judge;
mod traffic;
mod warming;

pub use again::{Unjudgeable, judge_again};
pub use baseline::{Baseline, spread};
pub use blame::explain;
pub use neighbours::Neighbours;
pub use parts::GeneratorPart;
pub use sampler::Sampler;
pub use stage_judge::StageJudge;
