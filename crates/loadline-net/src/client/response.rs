//! A response whose head has arrived and whose body is still to be read.

use std::{
    pin::pin,
    task::{Context, Waker},
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use http::HeaderMap;
use loadline_core::{failure, units::show_bytes};

use super::pool::{Http1Lease, Http2Lease};
use crate::{Failure, Trace, body, http1, http2};

/// How long a body that is no longer wanted gets to end, so that its connection can be used again.
const LINGER: Duration = Duration::from_millis(100);

/// Dropping it before the body's end closes an HTTP/1.1 connection, or resets an HTTP/2 stream.
pub struct Response {
    status: u16,
    fields: Fields,
    /// `None` once the body has ended and the connection is back in its pool.
    body: Option<Body>,
    max_body: u64,
}

enum Fields {
    /// Parsed only if someone asks.
    Raw(Bytes),
    Parsed(Box<HeaderMap>),
}

enum Body {
    Http1(Http1Lease),
    Http2 { stream: RecvStream, _lease: Http2Lease },
}

impl Response {
    pub(super) fn http1(status: u16, head: Bytes, lease: Http1Lease, max_body: u64, trace: &Trace) -> Self {
        trace.got_head(Instant::now());
        Self { status, fields: Fields::Raw(head), body: Some(Body::Http1(lease)), max_body }
    }

    pub(super) fn http2(reply: http::Response<RecvStream>, lease: Http2Lease, max_body: u64, trace: &Trace) -> Self {
        trace.got_head(Instant::now());
        let (head, stream) = reply.into_parts();
        let body = Some(Body::Http2 { stream, _lease: lease });
        Self { status: head.status.as_u16(), fields: Fields::Parsed(Box::new(head.headers)), body, max_body }
    }

    pub fn status(&self) -> u16 {
        self.status
    }

    pub fn protocol(&self) -> &'static str {
        match self.fields {
            Fields::Raw(_) => "HTTP/1.1",
            Fields::Parsed(_) => "HTTP/2",
        }
    }

    /// Names keep the case in which they were sent.
    pub fn headers(&self) -> Vec<(&str, &[u8])> {
        match &self.fields {
            Fields::Raw(head) => http1::fields(head),
            Fields::Parsed(map) => map.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect(),
        }
    }

    /// The values of every field with this name.
    pub fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.headers().into_iter().filter(move |(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.values(name).next()
    }

    /// What was done to the body, in order and in lower case.
    pub fn codings(&self) -> Vec<String> {
        let names = self.values("content-encoding").flat_map(http1::tokens);
        let names = names.map(|name| String::from_utf8_lossy(name).to_ascii_lowercase());
        names.filter(|name| !name.is_empty() && name != "identity").collect()
    }

    /// The next piece of the body as it was sent, or `None` at its end. For streams: it sets no limit on the
    /// total, and leaves stopping the trace's clock to the caller.
    pub async fn chunk(&mut self, trace: &Trace) -> Result<Option<Bytes>, Failure> {
        let chunk = match &mut self.body {
            Some(Body::Http1(lease)) => lease.connection().chunk().await?,
            Some(Body::Http2 { stream, .. }) => http2::chunk(stream).await?,
            None => None,
        };
        match &chunk {
            Some(chunk) => trace.got_bytes(chunk.len()),
            None => self.body = None,
        }
        Ok(chunk)
    }

    /// Reads the body to its end without keeping it, and stops the clock.
    pub async fn discard(&mut self, trace: &Trace) -> Result<(), Failure> {
        self.read(trace, drop).await
    }

    /// Gives up the rest of the body without waiting for it, and saves the connection if that end is near.
    pub fn release(mut self) {
        let trace = Trace::default();
        if pin!(self.discard(&trace)).poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::task::spawn_local(async move { tokio::time::timeout(LINGER, self.discard(&trace)).await });
        }
    }

    /// Reads the body to its end, stops the clock, and only then undoes its `Content-Encoding`.
    pub async fn bytes(&mut self, trace: &Trace) -> Result<Bytes, Failure> {
        // Most bodies arrive in one piece, which needs no copy.
        let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
        let keep = |chunk: Bytes| {
            if first.is_empty() && joined.is_empty() {
                first = chunk;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
        };
        self.read(trace, keep).await?;
        let sent = if joined.is_empty() { first } else { joined.freeze() };
        match self.codings() {
            codings if codings.is_empty() || sent.is_empty() => Ok(sent),
            codings => Box::pin(body::decode(sent, codings, self.max_body)).await,
        }
    }

    async fn read(&mut self, trace: &Trace, mut take: impl FnMut(Bytes)) -> Result<(), Failure> {
        let mut length = 0;
        while let Some(chunk) = self.chunk(trace).await? {
            length += chunk.len() as u64;
            if length > self.max_body {
                return Err(too_large(self.max_body));
            }
            take(chunk);
        }
        trace.stop(Instant::now());
        Ok(())
    }
}

pub fn too_large(limit: u64) -> Failure {
    let limit = show_bytes(limit as f64);
    Failure::because(
        failure::RESPONSE_TOO_LARGE,
        format_args!("the body exceeds {limit}; --max-body raises that limit"),
    )
}
