//! Why an operation did not succeed. A failing target is data, so these are counted, not raised.

use std::{borrow::Cow, fmt};

use loadline_core::{tally::Miss, wire::Complaint};

use crate::AuthError;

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
        class: &'static str,
        detail: Option<String>,
    },
    /// On another generator.
    Relayed(Box<Complaint>),
}

impl Failure {
    /// A kept-alive connection closed under a request before any reply. The target may or may not have seen it.
    pub const STALE: Self = Self::class("stale_connection");

    pub const fn class(class: &'static str) -> Self {
        Self::Other { class, detail: None }
    }

    pub fn because(class: &'static str, cause: impl fmt::Display) -> Self {
        Self::Other { class, detail: Some(cause.to_string()) }
    }

    /// Its detail, for use under another class.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Other { detail: Some(detail), .. } => detail.clone(),
            _ => self.to_string(),
        }
    }

    /// The name under which it is counted.
    pub fn name(&self) -> Cow<'static, str> {
        match self {
            Self::Missed(_) | Self::Auth(_) | Self::Withdrawn => "missed".into(),
            Self::Timeout => "timeout".into(),
            Self::Status(status) => format!("http_{status}").into(),
            Self::Other { class, .. } => (*class).into(),
            Self::Relayed(complaint) => complaint.class.clone().into(),
        }
    }

    /// Whether it is what the death of the target would look like.
    pub fn is_of_connection(&self) -> bool {
        ["connection_refused", "connection_reset", "connection_closed", "stale_connection"].contains(&&*self.name())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missed(Miss::Descriptors) => f.write_str("this process is out of file descriptors"),
            Self::Missed(Miss::Ports) => f.write_str("this machine is out of local ports"),
            Self::Auth(error) => error.fmt(f),
            Self::Relayed(complaint) => f.write_str(&complaint.text),
            Self::Other { class, detail: Some(detail) } => write!(f, "{class}: {detail}"),
            _ => f.write_str(&self.name()),
        }
    }
}

impl std::error::Error for Failure {}
