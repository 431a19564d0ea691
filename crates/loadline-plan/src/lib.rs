//! Flags and plan files in, validated plans out. Whatever can be refused is refused here, before any load.
//!
//! A type named `…Spec` is a part of a file as written. Compiling it in a [`template::Scope`] resolves its names and
//! gives what the load threads use. The public modules are the parts that other kinds of file share with plans.

mod address;
pub mod check;
mod data;
mod error;
mod file;
mod flags;
pub mod http;
mod input;
mod inputs;
mod json_path;
pub mod mcp;
mod mix;
pub mod observing;
mod operation;
mod plan;
mod redact;
mod request;
pub mod searchbase;
pub mod sender;
pub mod sse;
pub mod stack;
mod starter;
mod stream_flags;
pub mod template;
pub mod yaml;

pub use address::{Address, authority, basic_auth};
pub use check::{Check, Statuses};
pub use data::DataSpec;
pub use error::PlanError;
pub use file::{MatrixDefaults, PlanFile, PlannedFault, Reporting};
pub use flags::RequestFlags;
pub use inputs::Inputs;
pub use json_path::JsonPath;
pub use mix::Mix;
pub use operation::{Action, Operation, Skip, Step, Think};
pub use plan::{Loading, Pacing, Plan, Scenario, Variant};
pub use redact::redact_command;
pub use request::{Connections, HttpVersion, Request, Resolve, Tls};
pub use starter::{Secret, Starter, is_secret};
pub use stream_flags::StreamFlags;
