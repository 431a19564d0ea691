//! Why an operation did not succeed. A failing target is data, so these are counted, not raised.

use std::fmt;

use loadline_core::{
    failure::{self, Class},
    tally::Miss,
    wire::RemoteFailure,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// The generator's own doing. Nothing reached the target.
    Missed(Miss),
    /// No token could be had, so nothing reached the target. Counted as a miss.
    Auth(AuthError),
    /// Held back by a stage's cap until the stage was left. It counts as never scheduled.
    Withdrawn,
    Timeout,
    Status(u16),
    /// `detail` may hold the target's text. It is shown to the user and never saved.
    Other {
        class: Class,
        detail: Option<String>,
    },
    /// On another generator.
    Relayed(Box<RemoteFailure>),
}

impl Failure {
    /// A kept-alive connection closed under a request before any reply. The target may or may not have seen it.
    pub const STALE: Self = Self::Other { class: failure::STALE_CONNECTION, detail: None };

    pub fn because(class: Class, cause: impl fmt::Display) -> Self {
        Self::Other { class, detail: Some(cause.to_string()) }
    }

    /// Its detail, for use under another class.
    pub fn cause(&self) -> String {
        match self {
            Self::Other { detail: Some(detail), .. } => detail.clone(),
            _ => self.to_string(),
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Missed(_) | Self::Auth(_) | Self::Withdrawn => failure::MISSED,
            Self::Timeout => failure::TIMEOUT,
            Self::Status(status) => Class::of_status(*status),
            Self::Other { class, .. } => class.clone(),
            Self::Relayed(remote) => remote.class.clone(),
        }
    }
}

impl From<Class> for Failure {
    fn from(class: Class) -> Self {
        Self::Other { class, detail: None }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missed(Miss::Descriptors) => f.write_str("this process is out of file descriptors"),
            Self::Missed(Miss::Ports) => f.write_str("this machine is out of local ports"),
            Self::Auth(error) => error.fmt(f),
            Self::Relayed(remote) => f.write_str(&remote.text),
            Self::Other { class, detail: Some(detail) } => write!(f, "{class}: {detail}"),
            _ => self.class().fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("no OAuth token from {origin} ({cause}); check the plan's `oauth` settings")]
pub struct AuthError {
    pub origin: String,
    pub cause: String,
}
