//! A request that is ready to send, and how connections are made for it.

use std::{net::IpAddr, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    #[serde(with = "http_serde::method")]
    pub method: Method,
    /// `http` or `https`, with a host and without credentials.
    pub url: Url,
    /// Sent as they are. The client adds only `host`, when absent, and `content-length`.
    #[serde(with = "http_serde::header_map")]
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HttpVersion {
    #[default]
    Http1,
    /// HTTP/2 when a TLS server agrees to it by ALPN, otherwise HTTP/1.1.
    Negotiate,
    /// HTTP/2 without asking, also in the clear.
    Http2,
}

/// Certificates and keys are PEM text, already read.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolve {
    /// Lower case, or `*` for any host.
    pub host: String,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Connections {
    pub version: HttpVersion,
    pub tls: Tls,
    pub resolve: Vec<Resolve>,
    pub allow_non_local: bool,
    /// The most connections to one origin, over all threads.
    pub cap: Option<u32>,
    pub max_age: Option<Duration>,
    pub max_requests: Option<u64>,
    /// The most bytes in a response body, if not the default.
    pub max_body: Option<u64>,
}

impl std::str::FromStr for Resolve {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, rest) = text.split_once(':').filter(|(host, _)| !host.is_empty())?;
            let (port, addresses) = rest.split_once(':')?;
            let address = |address: &str| address.trim_matches(['[', ']', ' ']).parse().ok();
            let addresses = addresses.split(',').map(address).collect::<Option<_>>()?;
            Some(Self { host: host.to_lowercase(), port: port.parse().ok()?, addresses })
        };
        parse().ok_or_else(|| format!("`{text}` is not HOST:PORT:ADDRESS, such as shop.test:443:127.0.0.1"))
    }
}

impl std::fmt::Display for Resolve {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(IpAddr::to_string).collect();
        write!(f, "{}:{}:{}", self.host, self.port, addresses.join(","))
    }
}

/// The headers of every request, unless the user replaces or removes them.
pub const DEFAULT_HEADERS: [(HeaderName, &str); 2] =
    [(header::USER_AGENT, concat!("loadline/", env!("CARGO_PKG_VERSION"))), (header::ACCEPT, "*/*")];

/// Methods are case-sensitive, but whoever types `post` means the standard one.
pub fn parse_method(text: &str) -> Result<Method, String> {
    match text.to_ascii_uppercase().parse() {
        Ok(Method::CONNECT) => Err("CONNECT opens a tunnel, which cannot be measured as a request".into()),
        Ok(method) => Ok(method),
        Err(_) => Err(format!("`{text}` is not an HTTP method, such as GET or POST")),
    }
}

pub fn parse_header_name(text: &str) -> Result<HeaderName, String> {
    match text.parse() {
        Ok(header::TRANSFER_ENCODING) => Err("bodies are sent with a content-length; remove transfer-encoding".into()),
        Ok(name) => Ok(name),
        Err(_) => Err(format!("`{}` is not a header name; use letters, digits and hyphens", text.escape_debug())),
    }
}

pub fn parse_header_value(name: &HeaderName, text: &str) -> Result<HeaderValue, String> {
    HeaderValue::from_str(text.trim_matches([' ', '\t']))
        .map_err(|_| format!("the value of the header `{name}` holds a line break or another control character"))
}
