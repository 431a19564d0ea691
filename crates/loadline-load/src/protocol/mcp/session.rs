//! One session, over any transport: its handshake, its calls and its end.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use loadline_net::{Client, Failure, Request, Trace};
use serde::Deserialize;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    background::Background,
    inbox::Inbox,
    message::{self, RpcReply, RpcRequest, invalid},
    stdio::Process,
};
use crate::protocol::{
    mcp::{Revision, Transport},
    sse,
};

/// Dropping it ends the session, and tells the server so.
pub struct McpSession(pub(super) Rc<SessionTransport>);

/// What a session shares with its background tasks.
pub(super) struct SessionTransport {
    pub background: Rc<Background>,
    pub route: Route,
    pub revision: Cell<Revision>,
    /// Cancelled when either side has ended the session.
    pub ended: CancellationToken,
    /// Its reason for closing is also why the server's side ended.
    pub inbox: Inbox,
    /// The task that will send the DELETE.
    pub farewell: Cell<Option<JoinHandle<()>>>,
}

pub(super) enum Route {
    /// Each holds the POST that carries a message, without its body.
    Streamable(RefCell<Request>),
    Legacy(RefCell<Request>),
    Stdio(Arc<Process>),
}

/// What a server says of itself in the handshake.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Greeting {
    protocol_version: String,
    #[serde(default)]
    pub server_info: serde_json::Value,
    #[serde(default)]
    pub capabilities: serde_json::Value,
}

impl McpSession {
    /// Connects, short of the handshake. `base` has the URL and the user's own headers.
    pub async fn over_http(
        background: &Rc<Background>,
        transport: Transport,
        base: &Request,
        revision: Revision,
    ) -> Result<Self, Failure> {
        let mut post = Request { method: Method::POST, ..base.clone() };
        post.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        post.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        post.headers.remove(header::ACCEPT_ENCODING);
        let route = if transport == Transport::Sse { Route::Legacy } else { Route::Streamable };
        let session = Self::new(background, route(RefCell::new(post)), revision);
        match &session.0.route {
            Route::Legacy(post) => Box::pin(session.0.connect_legacy(post)).await?,
            _ if revision.is_stateless() => session.0.adopt(revision),
            _ => {}
        }
        Ok(session)
    }

    pub fn over_stdio(background: &Rc<Background>, process: Arc<Process>, revision: Revision) -> Self {
        Self::new(background, Route::Stdio(process), revision)
    }

    fn new(background: &Rc<Background>, route: Route, revision: Revision) -> Self {
        Self(Rc::new(SessionTransport {
            background: background.clone(),
            route,
            revision: Cell::new(revision),
            ended: background.closing.child_token(),
            inbox: Inbox::default(),
            farewell: Cell::new(None),
        }))
    }

    pub fn revision(&self) -> Revision {
        self.0.revision.get()
    }

    /// The handshake. The session takes the revision that the server answers with.
    pub async fn initialize(&self, client: &Client, trace: &Trace) -> Result<Greeting, Failure> {
        let greeting: Greeting =
            self.request(client, &RpcRequest::initialize(self.revision()), trace).await?.parse()?;
        let revision = greeting.protocol_version.parse().ok().filter(|revision: &Revision| !revision.is_stateless());
        let unknown =
            || invalid(format_args!("the server chose the unknown revision {:.40}", greeting.protocol_version));
        self.0.adopt(revision.ok_or_else(unknown)?);
        match &self.0.route {
            Route::Stdio(process) => process.send(message::INITIALIZED).await?,
            Route::Streamable(post) | Route::Legacy(post) => {
                let request = with_body(post, message::INITIALIZED);
                let mut response = client.send(&request, trace).await?;
                response.discard(trace).await?;
                self.0.admit(&request, response.status())?;
            }
        }
        Ok(greeting)
    }

    /// Stops the clock at the reply. Dropping it before then cancels the call.
    pub async fn request(&self, client: &Client, call: &RpcRequest, trace: &Trace) -> Result<RpcReply, Failure> {
        let mut unanswered = Unanswered { link: &self.0, id: Some(call.id).filter(|_| !call.is_initialize()) };
        let reply = match &self.0.route {
            Route::Streamable(post) => self.0.request_streamable(post, client, call, trace).await,
            Route::Legacy(post) => Box::pin(self.0.request_legacy(post, client, call, trace)).await,
            Route::Stdio(process) => process.request(call, trace).await,
        };
        unanswered.id = None;
        reply.inspect(|reply| trace.stop(reply.read_at))
    }

    /// Uses this token from now on.
    pub fn authorize(&self, bearer: HeaderValue) {
        if let Route::Streamable(post) | Route::Legacy(post) = &self.0.route {
            post.borrow_mut().headers.insert(header::AUTHORIZATION, bearer);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    /// Waits for the server to end the session, and says how it did.
    pub async fn lost(&self) -> Failure {
        self.0.ended.cancelled().await;
        self.0.inbox.closed().unwrap_or(Failure::from(super::SESSION_LOST))
    }

    /// Like dropping it, but waits until the server has been told.
    pub async fn close(self) {
        self.0.ended.cancel();
        if let Some(farewell) = self.0.farewell.take() {
            let _ = farewell.await;
        }
    }
}

impl Drop for McpSession {
    fn drop(&mut self) {
        self.0.ended.cancel();
    }
}

impl SessionTransport {
    fn adopt(&self, revision: Revision) {
        self.revision.set(revision);
        if let Route::Streamable(post) = &self.route {
            post.borrow_mut().headers.insert("mcp-protocol-version", HeaderValue::from_static(revision.name()));
        }
    }

    pub fn lose(&self, why: impl std::fmt::Display) -> Failure {
        let failure = Failure::because(super::SESSION_LOST, why);
        self.inbox.close(failure.clone());
        self.ended.cancel();
        failure
    }

    /// Judges the status of a request of this session.
    pub fn admit(&self, request: &Request, status: u16) -> Result<(), Failure> {
        let names_session = matches!(self.route, Route::Legacy(_)) || request.headers.contains_key("mcp-session-id");
        match status {
            200..300 => Ok(()),
            404 if names_session => Err(self.lose("the server answered 404 to the session's id")),
            _ => Err(Failure::Status(status)),
        }
    }

    /// Sends a message that gets no reply, without waiting.
    pub fn tell(self: &Rc<Self>, message: Bytes) {
        let link = self.clone();
        self.background.spawn(async move {
            match &link.route {
                Route::Stdio(process) => {
                    drop(tokio::time::timeout(link.background.timeout, process.send(message)).await)
                }
                Route::Streamable(post) | Route::Legacy(post) => {
                    link.background.deliver(&with_body(post, message)).await
                }
            }
        });
    }

    /// Passes a stream's messages on, until it ends. Returns how it did.
    pub async fn relay(self: &Rc<Self>, mut events: sse::Events) -> Failure {
        loop {
            match events.next(&Trace::default()).await {
                Ok(Some(event)) => {
                    self.inbox.receive(event.data, events.read_at()).into_iter().for_each(|answer| self.tell(answer))
                }
                Ok(None) => return Failure::because(sse::STREAM_ENDED_EARLY, "the server ended the stream"),
                Err(failure) => return failure,
            }
        }
    }

    /// Relays a stream that the session cannot outlive.
    pub fn depend_on(self: &Rc<Self>, events: sse::Events) {
        let link = self.clone();
        self.background.spawn(async move {
            if let Some(failure) = link.ended.run_until_cancelled(link.relay(events)).await {
                link.lose(failure.cause());
            }
        });
    }

    /// Opens an event stream with a GET, outside the connection cap.
    pub async fn get(&self, post: &RefCell<Request>, from: Option<HeaderValue>) -> Result<sse::Events, Failure> {
        let mut request = without_body(post, Method::GET);
        request.headers.insert(header::ACCEPT, HeaderValue::from_static(sse::MEDIA_TYPE));
        request.headers.extend(from.map(|id| (header::HeaderName::from_static("last-event-id"), id)));
        let response = self.background.client.send(&request, &Trace::default()).await?;
        match response.status() {
            200 => sse::Events::open(response, self.background.max_message),
            status => Err(Failure::Status(status)),
        }
    }
}

pub(super) fn with_body(post: &RefCell<Request>, body: Bytes) -> Request {
    Request { body, ..post.borrow().clone() }
}

pub(super) fn without_body(post: &RefCell<Request>, method: Method) -> Request {
    let mut request = Request { method, ..post.borrow().clone() };
    request.headers.remove(header::CONTENT_TYPE);
    request
}

/// Tells the server that no one waits for a call any more.
struct Unanswered<'a> {
    link: &'a Rc<SessionTransport>,
    id: Option<u64>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        // Over stateless HTTP, closing the response is the cancellation.
        let is_implied = self.link.revision.get().is_stateless() && matches!(self.link.route, Route::Streamable(_));
        if !is_implied && !self.link.ended.is_cancelled() {
            self.link.tell(message::cancellation(id));
        }
    }
}
