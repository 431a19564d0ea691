//! The one load loop, and the HTTP client under it.
//!
//! A [`Generator`] owns load threads. Each has its own runtime, [`Client`] and tallies, so nothing on the
//! path of a request is shared between threads.

mod body;
mod client;
mod descriptors;
mod failure;
mod generator;
mod guard;
mod http1;
mod http2;
mod lock;
mod mcp;
mod network;
mod operation;
mod redirect;
mod sse;
mod tls;
mod trace;

pub use client::{Client, Response};
pub use descriptors::descriptor_limit;
pub use failure::Failure;
pub use generator::{Generator, GeneratorSettings, Progress, StartError};
pub use guard::{Reach, Refusal};
pub use mcp::{Detected, McpError, Tool};
pub use network::{Network, NetworkError};
pub use operation::{AuthError, Called, Caller, Exchange, Probed, ProbedStep, detect_mcp, probe};
pub use trace::Trace;

/// For the fuzzer and the differential tests.
#[doc(hidden)]
pub mod parsers {
    pub use crate::{
        http1::Connection as Http1Connection,
        mcp::{Incoming, Verdict},
        sse::{Event, Parser as EventParser},
    };
}

/// The runtime that a [`Client`] needs: it keeps its connections in tasks that stay on one thread.
pub fn local_runtime() -> std::io::Result<tokio::runtime::LocalRuntime> {
    descriptor_limit();
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())
}
