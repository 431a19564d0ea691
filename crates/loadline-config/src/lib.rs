//! What plans, sender files and the keys of protocols are written in: YAML with positions, templates, data files,
//! checks and requests.
//!
//! A type named `…Spec` is a part of a file as written. Compiling it in a [`template::Scope`] resolves its names, and
//! gives a value that reads nothing more from this machine, so that it can be sent to a generator on another.

pub mod check;
pub mod data;
mod error;
pub mod http;
pub mod input;
mod json_path;
pub mod template;
pub mod yaml;

pub use error::PlanError;
pub use json_path::JsonPath;
