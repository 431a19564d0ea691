//! What Loadline does to the services that it has started: as it is asked for, and as it went.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    moment::Moment,
    units::{parse_positive_duration, show_duration},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// SIGKILL.
    #[default]
    Kill,
    /// SIGTERM, and SIGKILL for what has not ended after a while.
    Stop,
    /// Frozen, with its connections left open.
    Pause,
    /// A stop that is undone at once.
    Restart,
    /// The write lock is held. It takes the place of any other kind when the database is a SQLite file.
    Lock,
}

impl FaultKind {
    /// Those that can be asked for.
    pub const ALL: [Self; 4] = [Self::Kill, Self::Stop, Self::Pause, Self::Restart];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Stop => "stop",
            Self::Pause => "pause",
            Self::Restart => "restart",
            Self::Lock => "lock",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// All but a named service are found at the moment of the fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FaultTarget {
    Leader,
    Follower,
    /// The instance whose callback the receiver is holding.
    Holder,
    Database,
    Service(String),
}

impl FaultTarget {
    pub const ROLES: [Self; 4] = [Self::Leader, Self::Follower, Self::Holder, Self::Database];

    pub fn name(&self) -> &str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Holder => "holder",
            Self::Database => "database",
            Self::Service(name) => name,
        }
    }
}

/// A fault to inject.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub target: FaultTarget,
    /// How long until it is undone. Without one, a plan's fault stays, and an audit's lasts its usual time.
    pub length: Option<Duration>,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.splitn(3, ':').map(str::trim);
        let kind = parts.next().and_then(|name| FaultKind::ALL.into_iter().find(|kind| kind.name() == name));
        let (Some(kind), Some(name)) = (kind, parts.next().filter(|name| !name.is_empty())) else {
            return Err("write KIND:TARGET[:DURATION], such as pause:leader:5s; KIND is kill, stop, pause or \
                        restart, and TARGET is leader, follower, holder, database or a service"
                .to_owned());
        };
        let target = FaultTarget::ROLES.into_iter().find(|role| role.name() == name);
        let length = parts.next().map(parse_positive_duration).transpose().map_err(|error| error.to_string())?;
        if kind == FaultKind::Restart && length.is_some() && target != Some(FaultTarget::Database) {
            return Err(format!("a restart has no duration; write stop:{name}:DURATION to keep it down"));
        }
        Ok(Self { kind, target: target.unwrap_or_else(|| FaultTarget::Service(name.to_owned())), length })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind.name(), self.target.name())?;
        self.length.map_or(Ok(()), |length| write!(f, ":{}", show_duration(length).replace(' ', "")))
    }
}

/// A fault that was injected.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultRecord {
    /// In an audit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub scenario: String,
    pub kind: FaultKind,
    pub service: String,
    /// In an audit: how the service was chosen, such as `leader`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// Whether it was seen to take effect. One that did not explains nothing.
    pub landed: bool,
    pub began_at: Moment,
    /// When its undoing began.
    pub lifted_at: Option<Moment>,
    /// When it was undone, and the service was ready.
    pub ended_at: Option<Moment>,
}
