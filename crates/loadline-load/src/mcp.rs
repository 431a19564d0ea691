//! An MCP client for load: our own JSON-RPC over the shared HTTP client, so that it has the same clocks and guard.
//!
//! [`Servers`] holds what all threads know of each server. [`Pools`] holds one thread's sessions.

mod background;
mod detect;
mod inbox;
mod legacy;
mod message;
mod pool;
mod session;
mod stdio;
mod streamable;
mod tool;

use std::sync::{Arc, Mutex};

use loadline_plan::mcp::McpServer;
use tokio::sync::OnceCell;

pub use self::{
    detect::Detected,
    message::{Incoming, Verdict},
    tool::Tool,
};
pub(crate) use self::{pool::Pools, session::Session};
use crate::{Failure, lock::lock};

/// Why a server cannot be measured.
#[derive(Debug, thiserror::Error)]
pub enum McpError {
    #[error("cannot speak MCP with {server}: {}; {}", explain(.failure), remedy(.failure))]
    Unusable { server: String, failure: Failure },
    /// The server works, but has nothing like what was asked for.
    #[error("{0}")]
    Unsuited(String),
}

fn explain(failure: &Failure) -> String {
    if failure.name() == "not_mcp" { failure.cause() } else { failure.to_string() }
}

fn remedy(failure: &Failure) -> &'static str {
    match failure {
        Failure::Status(401 | 403) => "send credentials with -H 'Authorization: Bearer …', or `auth` in a plan",
        Failure::Timeout => "if it is slow to start, raise --timeout",
        _ => "check the URL's path (often /mcp or /sse) or the command, and any pinned transport or revision",
    }
}

/// Set by whichever thread first meets the server.
type Detection = Arc<OnceCell<Arc<Detected>>>;

/// Dropping it ends the servers that were started over stdio.
#[derive(Default)]
pub(crate) struct Servers(Mutex<Vec<(Arc<McpServer>, Detection)>>);

impl Servers {
    fn detection(&self, server: &Arc<McpServer>) -> Detection {
        let mut servers = lock(&self.0);
        if let Some((_, known)) = servers.iter().find(|(known, _)| known.is_same(server)) {
            return known.clone();
        }
        let detection = Detection::default();
        servers.push((server.clone(), detection.clone()));
        detection
    }

    pub fn detected(&self) -> Vec<Arc<Detected>> {
        let servers = lock(&self.0);
        servers.iter().filter_map(|(_, detection)| detection.get().cloned()).collect()
    }
}
