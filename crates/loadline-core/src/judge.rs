//! Decides whether a stage was stable, and whose fault it was if not.

mod again;
mod backlog;
mod baseline;
mod blame;
mod breaches;
mod parts;
mod recovery;
mod sampler;
mod saturation;
mod watch;

pub use again::{Unjudgeable, judge_again};
pub use baseline::Baseline;
pub use blame::explain;
pub use breaches::traffic_breaches;
pub use parts::Part;
pub use sampler::Sampler;
pub use watch::Watch;
