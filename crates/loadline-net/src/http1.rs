//! HTTP/1.1 (RFC 9112) over one connection. It is our own, because a general client costs a third more
//! CPU per request; tests hold it to hyper's behaviour on the same bytes.

mod framing;
mod head;

use std::{
    future::poll_fn,
    io::{self, IoSlice, Write},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use framing::Framing;
pub use head::{fields, tokens};
use http::{Method, header};
use loadline_core::failure;
use tokio::io::{AsyncRead, AsyncWrite};
use url::Position;

use crate::{Failure, Request};

/// Reads start small, since ten thousand idle streams each hold a buffer, and grow while they come back full.
const FIRST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;
/// A body up to this size is copied behind the head, which costs less than a write in two pieces.
const INLINE_BODY: usize = 16 << 10;

pub struct Connection<S> {
    stream: S,
    outgoing: BytesMut,
    large_body: Bytes,
    flushed: bool,
    incoming: BytesMut,
    read_size: usize,
    framing: Framing,
    keep_alive: bool,
    requests: u64,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            outgoing: BytesMut::new(),
            large_body: Bytes::new(),
            flushed: true,
            incoming: BytesMut::new(),
            read_size: FIRST_READ,
            framing: Framing::Done,
            keep_alive: true,
            requests: 0,
        }
    }

    /// Sends the request, and returns the final response's status and raw head.
    pub async fn send(&mut self, request: &Request) -> Result<(u16, Bytes), Failure> {
        self.encode(request);
        // Until a reply says otherwise, so that an exchange dropped half-way is never reused.
        self.keep_alive = false;
        self.requests += 1;
        let mut heard = false;
        loop {
            if !self.incoming.is_empty() {
                heard = true;
                if let Some(head) = head::parse(&self.incoming, request.method == Method::HEAD)? {
                    let raw = self.incoming.split_to(head.length).freeze();
                    if head.is_interim() {
                        continue;
                    }
                    self.framing = head.framing;
                    self.keep_alive = head.keep_alive && !asks_to_close(request);
                    return Ok((head.status, raw));
                }
            }
            match self.fill().await {
                Ok(1..) => {}
                _ if !heard && self.requests > 1 => return Err(Failure::STALE),
                Ok(0) => {
                    return Err(Failure::because(failure::CONNECTION_CLOSED, "the server closed it before replying"));
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(Failure::because(failure::TLS, error));
                }
                Err(error) => return Err(Failure::because(failure::CONNECTION_CLOSED, error)),
            }
        }
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            if let Some(data) = self.framing.decode(&mut self.incoming)? {
                return Ok(Some(data));
            }
            if self.is_complete() {
                return Ok(None);
            }
            match self.fill().await {
                Ok(1..) => {}
                Ok(0) if self.framing == Framing::UntilClose => self.framing = Framing::Done,
                Ok(0) => {
                    return Err(Failure::because(
                        failure::TRUNCATED_BODY,
                        "the connection closed before the body's end",
                    ));
                }
                Err(error) => return Err(Failure::because(failure::TRUNCATED_BODY, error)),
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.framing == Framing::Done
    }

    /// Whether the last exchange ended cleanly, with nothing left over in either direction.
    pub fn is_reusable(&self) -> bool {
        self.keep_alive && self.is_complete() && self.incoming.is_empty() && self.flushed
    }

    /// Whether the server has left an idle connection open and silent. Costs no system call when it has.
    pub fn is_open(&mut self) -> bool {
        self.poll_read(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    fn encode(&mut self, request: &Request) {
        let out = &mut self.outgoing;
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| out.put_slice(part));
        let target = &request.url[Position::BeforePath..Position::AfterQuery];
        put(&[request.method.as_str().as_bytes(), b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
        let (mut has_host, mut has_length) = (false, false);
        for name in request.headers.keys() {
            has_host |= name == header::HOST;
            has_length |= name == header::CONTENT_LENGTH;
        }
        if !has_host {
            put(&[b"host: ", request.url[Position::BeforeHost..Position::AfterPort].as_bytes(), b"\r\n"]);
        }
        for (name, value) in &request.headers {
            put(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
        }
        if !has_length && states_length(request) {
            // Writing to memory cannot fail.
            let _ = write!(out.writer(), "content-length: {}\r\n", request.body.len());
        }
        out.put_slice(b"\r\n");
        if request.body.len() <= INLINE_BODY {
            out.put_slice(&request.body);
        } else {
            self.large_body = request.body.clone();
        }
        self.flushed = false;
    }

    /// Reads more, and goes on writing meanwhile: a server may reply before it has read the whole request.
    async fn fill(&mut self) -> io::Result<usize> {
        poll_fn(|context| {
            if !self.flushed {
                // A failed write is not the outcome. The server may have said why it hung up, and reading tells.
                self.flushed = matches!(self.poll_write(context), Poll::Ready(Ok(())));
            }
            self.poll_read(context)
        })
        .await
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut unsent = (&mut self.outgoing).chain(&mut self.large_body);
        while unsent.has_remaining() {
            let mut pieces = [IoSlice::new(&[]); 2];
            let count = unsent.chunks_vectored(&mut pieces);
            match ready!(Pin::new(&mut self.stream).poll_write_vectored(context, &pieces[..count]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => unsent.advance(written),
            }
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.incoming.capacity() - self.incoming.len() < self.read_size / 2 {
            self.incoming.reserve(self.read_size);
        }
        let read = ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), context, &mut self.incoming));
        if self.incoming.capacity() == self.incoming.len() {
            self.read_size = (4 * self.read_size).min(LARGEST_READ);
        }
        Poll::Ready(match read {
            // Many TLS servers close without close_notify. The framing says whether anything is missing.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        })
    }
}

/// Methods that expect content say so even when there is none; some servers answer 411 otherwise.
pub fn states_length(request: &Request) -> bool {
    !request.body.is_empty() || matches!(request.method, Method::POST | Method::PUT | Method::PATCH)
}

fn asks_to_close(request: &Request) -> bool {
    request.headers.iter().any(|(name, value)| name == header::CONNECTION && head::has_token(value.as_bytes(), "close"))
}
