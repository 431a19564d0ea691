//! The choices in speaking MCP that a user may pin.

use std::{fmt, str::FromStr};

use loadline_config::yaml::unknown;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// Streamable HTTP.
    Http,
    /// The HTTP+SSE transport that it replaced.
    Sse,
    Stdio,
}

impl Transport {
    const ALL: [Self; 3] = [Self::Http, Self::Sse, Self::Stdio];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Sse => "sse",
            Self::Stdio => "stdio",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Http => "Streamable HTTP",
            Self::Sse => "legacy HTTP+SSE",
            Self::Stdio => "stdio",
        }
    }
}

impl FromStr for Transport {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // MCP clients' own settings spell it in these ways too.
        let name = if matches!(text, "streamable-http" | "streamable_http") { "http" } else { text };
        let found = Self::ALL.into_iter().find(|transport| transport.name() == name);
        found.ok_or_else(|| unknown("transport", text, Self::ALL.map(Self::name)))
    }
}

/// A revision of the protocol that we can speak.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision(&'static str);

impl Revision {
    pub const LAST_HANDSHAKE: Self = Self("2025-11-25");
    pub const STATELESS: Self = Self("2026-07-28");
    const ALL: [Self; 5] =
        [Self("2024-11-05"), Self("2025-03-26"), Self("2025-06-18"), Self::LAST_HANDSHAKE, Self::STATELESS];

    pub fn name(self) -> &'static str {
        self.0
    }

    /// It has no handshake and no sessions.
    pub fn is_stateless(self) -> bool {
        self == Self::STATELESS
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl FromStr for Revision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = || format!("the known revisions are {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|revision| revision.0 == text).ok_or_else(known)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sessions {
    /// This many, over all threads, opened before the run and shared by its calls.
    Pooled(u32),
    PerCall,
}

impl Sessions {
    const MOST_POOLED: u32 = 10_000;
}

impl Default for Sessions {
    /// Servers queue within a session, so a single one would measure that queue and not the server.
    fn default() -> Self {
        Self::Pooled(16)
    }
}

impl fmt::Display for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pooled(count) => write!(f, "{count} pooled"),
            Self::PerCall => f.write_str("per call"),
        }
    }
}

impl FromStr for Sessions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse()) {
            ("pooled", _) => Ok(Self::default()),
            ("per-call" | "per_call", _) => Ok(Self::PerCall),
            (_, Ok(count @ 1..=Self::MOST_POOLED)) => Ok(Self::Pooled(count)),
            _ => Err(format!("write pooled, per-call, or the size of the pool from 1 to {}", Self::MOST_POOLED)),
        }
    }
}
