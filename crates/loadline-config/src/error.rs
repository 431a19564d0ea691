//! Why a plan was refused.

use std::fmt::Display;

/// Bad configuration. The message says where, what and how to mend it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(String);

impl PlanError {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    pub fn flag(flag: &str, problem: impl Display) -> Self {
        Self(format!("{flag}: {problem}"))
    }
}
