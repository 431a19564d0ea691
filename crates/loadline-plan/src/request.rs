//! A request that is ready to send, and how connections are made for it.

use std::{net::IpAddr, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub method: Method,
    /// `http` or `https`, with a host and without credentials.
    pub url: Url,
    /// Sent as they are. The client adds only `host`, when absent, and `content-length`.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HttpVersion {
    #[default]
    Http1,
    /// HTTP/2 when a TLS server agrees to it by ALPN, otherwise HTTP/1.1.
    Negotiate,
    /// HTTP/2 without asking, also in the clear.
    Http2,
}

/// Certificates and keys are PEM text, already read.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    pub insecure: bool,
    /// Replaces the system's roots.
    pub ca: Option<Vec<u8>>,
    pub certificate: Option<Vec<u8>>,
    /// Absent when the key is in the certificate's file.
    pub key: Option<Vec<u8>>,
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tls").field("insecure", &self.insecure).finish_non_exhaustive()
    }
}

/// Fixed addresses for a host and port, as with curl's `--resolve`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolve {
    /// Lower case, or `*` for any host.
    pub host: String,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Connections {
    pub version: HttpVersion,
    pub tls: Tls,
    pub resolve: Vec<Resolve>,
    pub allow_non_local: bool,
    /// The most connections to one origin, over all threads.
    pub cap: Option<u32>,
    pub max_age: Option<Duration>,
    pub max_requests: Option<u64>,
}
