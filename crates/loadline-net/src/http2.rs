//! HTTP/2 over one connection, on the `h2` crate.

mod cork;

use std::{cell::Cell, future::poll_fn, pin::Pin, rc::Rc};

use bytes::Bytes;
use cork::Corked;
use h2::{
    Reason, RecvStream,
    client::{ResponseFuture, SendRequest},
};
use http::{HeaderName, Uri, header};
use loadline_core::failure::{self, Class};
use tokio::io::{AsyncRead, AsyncWrite};
use url::Position;

use crate::{Failure, Request, http1::states_length};

/// Wide enough that our flow control never sets the target's pace.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;
/// Assumed until the server states its own limit; RFC 9113 recommends no fewer.
const INITIAL_STREAMS: usize = 100;

/// Fields that belong to an HTTP/1.1 connection and are illegal here.
const CONNECTION_FIELDS: [HeaderName; 6] = [
    header::HOST,
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

pub struct Connection {
    sender: SendRequest<Bytes>,
    /// Set once the server takes no new streams.
    retired: Rc<Cell<bool>>,
    has_answered: Cell<bool>,
}

pub enum SendError {
    /// The server says that it never began the request, so any method may be sent again.
    Unprocessed(Failure),
    Failed(Failure),
}

impl Connection {
    pub async fn handshake(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Result<Self, Failure> {
        let stream = Corked::new(stream);
        let (sender, mut driver) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(INITIAL_STREAMS)
            .max_header_list_size(64 << 10)
            .enable_push(false)
            .handshake(stream.clone())
            .await
            .map_err(|error| failure(&error, failure::CONNECTION_CLOSED))?;
        let retired = Rc::new(Cell::new(false));
        let ended = retired.clone();
        tokio::task::spawn_local(async move {
            let turns = poll_fn(|context| {
                let turn = Pin::new(&mut driver).poll(context);
                // A write fails only on a connection that has gone, which reading finds out.
                let _ = stream.poll_uncork(context);
                turn
            });
            // Its error reaches each open stream, which is where it is counted.
            let _ = turns.await;
            ended.set(true);
        });
        Ok(Self { sender, retired, has_answered: Cell::new(false) })
    }

    pub fn is_open(&self) -> bool {
        !self.retired.get()
    }

    pub fn max_streams(&self) -> usize {
        self.sender.current_max_send_streams()
    }

    /// Queues the request. It is not async, so that what waits for the reply is small.
    fn begin(&self, request: &Request) -> Result<ResponseFuture, SendError> {
        let head = head(request).map_err(|error| SendError::Failed(Failure::because(failure::PROTOCOL, error)))?;
        // A new handle has no stream waiting to open, so it is always ready.
        let (reply, mut body) = self.sender.clone().send_request(head, request.body.is_empty()).map_err(|error| {
            self.retired.set(true);
            SendError::Unprocessed(failure(&error, failure::CONNECTION_CLOSED))
        })?;
        if !request.body.is_empty() {
            // If the stream has already ended, the reply says how.
            let _ = body.send_data(request.body.clone(), true);
        }
        Ok(reply)
    }

    pub async fn send(&self, request: &Request) -> Result<http::Response<RecvStream>, SendError> {
        let (reply, reused) = (self.begin(request)?, self.has_answered.get());
        let reply = reply.await.map_err(|error| {
            self.retired.set(self.retired.get() || !error.is_reset());
            let failed = failure(&error, failure::CONNECTION_CLOSED);
            match error.reason() {
                Some(Reason::NO_ERROR) if error.is_go_away() && error.is_remote() => SendError::Unprocessed(failed),
                Some(Reason::REFUSED_STREAM) if error.is_remote() => SendError::Unprocessed(failed),
                _ if error.is_io() && reused => SendError::Failed(Failure::STALE),
                _ => SendError::Failed(failed),
            }
        })?;
        self.has_answered.set(true);
        Ok(reply)
    }
}

/// The next piece of the body, or `None` at its end.
pub async fn chunk(body: &mut RecvStream) -> Result<Option<Bytes>, Failure> {
    let Some(data) = body.data().await else { return Ok(None) };
    let data = data.and_then(|data| body.flow_control().release_capacity(data.len()).map(|()| data));
    data.map(Some).map_err(|error| failure(&error, failure::TRUNCATED_BODY))
}

fn head(request: &Request) -> Result<http::Request<()>, http::Error> {
    let url = &request.url;
    let mut head = http::Request::new(());
    *head.method_mut() = request.method.clone();
    *head.uri_mut() = match request.headers.get(header::HOST) {
        None => url[..Position::AfterQuery].parse()?,
        Some(host) => {
            let path = &url[Position::BeforePath..Position::AfterQuery];
            Uri::builder().scheme(url.scheme()).authority(host.as_bytes()).path_and_query(path).build()?
        }
    };
    let fields = head.headers_mut();
    fields.reserve(request.headers.len() + 1);
    for (name, value) in &request.headers {
        if !CONNECTION_FIELDS.contains(name) && (name != header::TE || value == "trailers") {
            fields.append(name, value.clone());
        }
    }
    if states_length(request) {
        fields.insert(header::CONTENT_LENGTH, request.body.len().into());
    }
    Ok(head)
}

/// `lost` is the class for a connection that simply went away.
fn failure(error: &h2::Error, lost: Class) -> Failure {
    let class = match error.get_io() {
        Some(io) if io.kind() == std::io::ErrorKind::InvalidData => failure::TLS,
        Some(_) => lost,
        None if error.is_reset() && error.is_remote() => failure::STREAM_RESET,
        None => failure::PROTOCOL,
    };
    Failure::because(class, error)
}
