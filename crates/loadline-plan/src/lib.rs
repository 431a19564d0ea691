//! Flags and plan files in, validated plans out. Whatever can be refused is refused here, before any load.

mod address;
mod check;
mod error;
mod flags;
mod input;
mod mix;
mod plan;
mod redact;
mod request;

pub use address::{Address, authority, basic_auth};
pub use check::{Check, Statuses};
pub use error::PlanError;
pub use flags::RequestFlags;
pub use mix::Mix;
pub use plan::{Operation, Pacing, Plan, Scenario};
pub use redact::redact_command;
pub use request::{Connections, HttpVersion, Request, Resolve, Tls};
