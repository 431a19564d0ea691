//! Requests to the receiver that belong to no execution.

use std::collections::BTreeMap;

use loadline_core::moment::Moment;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Strays {
    pub counts: BTreeMap<StrayKind, u64>,
    /// By the case whose URL they came to.
    pub unreadable: BTreeMap<u32, Unreadable>,
    pub first: Vec<Stray>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stray {
    pub kind: StrayKind,
    pub arrived_at: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrayKind {
    UnknownPath,
    Oversized,
    /// Cut short, or with no execution id where the sender file says that there is one.
    Malformed,
    /// It names an execution that the audit did not begin, and nothing shows that the sender made it.
    Unsigned,
    /// It may be a fire of a recurring job whose executions were not looked up again.
    Unlisted,
    /// The history was full.
    Unrecorded,
}

/// Requests that could not be read, and may have been deliveries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unreadable {
    pub requests: u64,
    /// Whether each may have held any number of deliveries, rather than one.
    #[serde(skip)]
    pub are_batches: bool,
    #[serde(skip)]
    pub last_at: Moment,
}

impl Unreadable {
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            are_batches: self.are_batches || other.are_batches,
            last_at: self.last_at.max(other.last_at),
        }
    }
}

impl Strays {
    const LISTED: usize = 100;

    pub fn add(&mut self, kind: StrayKind, arrived_at: Moment) {
        *self.counts.entry(kind).or_default() += 1;
        if self.first.len() < Self::LISTED {
            self.first.push(Stray { kind, arrived_at });
        }
    }

    /// Adds one that may have been a delivery to `case`.
    pub fn add_unreadable(&mut self, kind: StrayKind, arrived_at: Moment, case: u32, is_batch: bool) {
        self.add(kind, arrived_at);
        let so_far = self.unreadable.entry(case).or_default();
        *so_far = so_far.and(Unreadable { requests: 1, are_batches: is_batch, last_at: arrived_at });
    }
}
