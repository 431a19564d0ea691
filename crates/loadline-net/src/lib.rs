//! An HTTP client for measuring: the address guard, TLS, HTTP/1.1, HTTP/2 and connection pools.
//!
//! A [`Network`] is shared by all threads. Each has its own [`Client`], so nothing on the path of a request is shared.

mod address;
mod body;
mod client;
mod descriptors;
mod failure;
mod guard;
mod http1;
mod http2;
mod lock;
mod network;
pub mod redirect;
mod request;
mod tls;
mod trace;

pub use address::{Address, authority, basic_auth, has_scheme};
pub use client::{Client, Response, too_large};
pub use descriptors::descriptor_limit;
pub use failure::{AuthError, Failure};
pub use guard::{Reach, Refusal};
/// For the fuzzer and the differential tests.
#[doc(hidden)]
pub use http1::Connection as Http1Connection;
pub use lock::lock;
pub use network::{Network, NetworkError};
pub use request::{
    Connections, DEFAULT_HEADERS, HttpVersion, Request, Resolve, Tls, parse_header_name, parse_header_value,
    parse_method,
};
pub use trace::{ReplyNote, Trace};

/// The runtime that a [`Client`] needs: it keeps its connections in tasks that stay on one thread.
pub fn local_runtime() -> std::io::Result<tokio::runtime::LocalRuntime> {
    descriptor_limit();
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())
}
