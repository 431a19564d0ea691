//! Streamable HTTP, in both eras: each request is a POST, answered by one JSON object or by a stream.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use http::{HeaderValue, Method};
use loadline_core::failure;
use loadline_net::{Client, Failure, Request, Response, Trace};
use tokio::time::sleep;

use super::{
    message::{Incoming, ReplyKind, RpcReply, RpcRequest, invalid},
    session::{McpSession, Route, SessionTransport, with_body, without_body},
};
use crate::protocol::sse::{self, Events};

/// The wait before a stream is opened again, unless the server names its own.
const RECONNECT: Duration = Duration::from_secs(1);

/// What a server does with the GET that opens a stream for its own messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamSupport {
    Refuses,
    Answers,
    /// It sends no headers until it has a message, so there is nothing to wait for.
    StaysSilent,
}

impl SessionTransport {
    pub async fn request_streamable(
        self: &Rc<Self>,
        post: &RefCell<Request>,
        client: &Client,
        call: &RpcRequest,
        trace: &Trace,
    ) -> Result<RpcReply, Failure> {
        let request = self.post(post, call);
        let mut response = client.send(&request, trace).await?;
        if call.is_initialize() {
            self.take_session_id(post, &response);
        }
        let admitted = self.admit(&request, response.status());
        if admitted.is_ok() && sse::is_event_stream(&response) {
            let events = Events::read(response, self.background.max_message)?;
            return self.reply_from_stream(post, events, call, trace).await;
        }
        let body = response.bytes(trace).await?;
        match (Incoming::read(body, trace.last_byte().unwrap_or_else(Instant::now)), admitted) {
            (Incoming::Reply(reply), Ok(())) if reply.answers(call) => Ok(reply),
            // The stateless revision gives protocol errors these statuses.
            (
                Incoming::Reply(reply @ RpcReply { verdict: ReplyKind::Error(_), .. }),
                Err(Failure::Status(400 | 404)),
            ) => Ok(reply),
            (_, Err(Failure::Status(status @ 300..400))) => {
                let location = String::from_utf8_lossy(response.header("location").unwrap_or_default());
                Err(Failure::because(failure::REDIRECT, format_args!("status {status} to {location}; use that URL")))
            }
            (_, Err(failure)) => Err(failure),
            (Incoming::Reply(_), Ok(())) => Err(invalid("the reply has another request's id")),
            (_, Ok(())) => Err(invalid(format_args!("status {} came with no JSON-RPC reply", response.status()))),
        }
    }

    fn post(&self, post: &RefCell<Request>, call: &RpcRequest) -> Request {
        let mut request = with_body(post, call.body.clone());
        if self.revision.get().is_stateless() {
            request.headers.insert("mcp-method", HeaderValue::from_static(call.method));
            request.headers.extend(call.mirrored.iter().cloned());
        }
        request
    }

    /// From here on the server holds state for us, so a DELETE is owed however the session ends.
    fn take_session_id(self: &Rc<Self>, post: &RefCell<Request>, response: &Response) {
        let Some(id) = response.header("mcp-session-id").and_then(|id| HeaderValue::from_bytes(id).ok()) else {
            return;
        };
        post.borrow_mut().headers.insert("mcp-session-id", id);
        let link = self.clone();
        self.farewell.set(Some(self.background.spawn(async move {
            link.ended.cancelled().await;
            if let Route::Streamable(post) = &link.route {
                link.background.deliver(&without_body(post, Method::DELETE)).await;
            }
        })));
    }

    async fn reply_from_stream(
        self: &Rc<Self>,
        post: &RefCell<Request>,
        mut events: Events,
        call: &RpcRequest,
        trace: &Trace,
    ) -> Result<RpcReply, Failure> {
        loop {
            let Some(event) = events.next(trace).await.map_err(sse::broken)? else {
                events = Box::pin(self.resume(post, events)).await?;
                continue;
            };
            if event.name == "endpoint" {
                return Err(invalid("the server speaks the legacy HTTP+SSE transport"));
            }
            match Incoming::read(event.data, events.read_at()) {
                Incoming::Reply(reply) if reply.answers(call) => {
                    events.into_response().release();
                    return Ok(reply);
                }
                Incoming::Answer(answer) if !self.revision.get().is_stateless() => self.tell(answer),
                _ => {}
            }
        }
    }

    /// A server whose events have ids may end a stream on purpose, and send the rest to a later GET.
    async fn resume(&self, post: &RefCell<Request>, ended: Events) -> Result<Events, Failure> {
        let early = || Failure::because(sse::STREAM_ENDED_EARLY, "the server ended the stream before the reply");
        let (id, wait) = ended.resumption().filter(|_| !self.revision.get().is_stateless()).ok_or_else(early)?;
        sleep(wait.unwrap_or(RECONNECT)).await;
        self.get(post, HeaderValue::from_bytes(id).ok()).await.map_err(|failure| match failure {
            Failure::Missed(_) => failure,
            _ => early(),
        })
    }
}

impl McpSession {
    fn streamable(&self) -> Option<&RefCell<Request>> {
        match &self.0.route {
            Route::Streamable(post) => Some(post),
            Route::Legacy(_) | Route::Stdio(_) => None,
        }
    }

    /// Tries the GET once.
    pub async fn offer(&self) -> StreamSupport {
        let Some(post) = self.streamable().filter(|_| !self.revision().is_stateless()) else {
            return StreamSupport::Refuses;
        };
        match tokio::time::timeout(RECONNECT, self.0.get(post, None)).await {
            Ok(Ok(_)) => StreamSupport::Answers,
            Ok(Err(_)) => StreamSupport::Refuses,
            Err(_) => StreamSupport::StaysSilent,
        }
    }

    /// Keeps the GET stream open. Some servers send a tool's pings there alone, and wait for the answer.
    pub async fn listen(&self, offer: StreamSupport) -> Result<(), Failure> {
        let mut events = match (self.streamable(), offer) {
            (None, _) | (_, StreamSupport::Refuses) => return Ok(()),
            (Some(post), StreamSupport::Answers) => Some(self.0.get(post, None).await?),
            (Some(_), StreamSupport::StaysSilent) => None,
        };
        let link = self.0.clone();
        self.0.background.spawn(async move {
            let Route::Streamable(post) = &link.route else { return };
            let listening = async {
                loop {
                    let opened = match events.take() {
                        Some(events) => Ok(events),
                        None => Box::pin(link.get(post, None)).await,
                    };
                    match opened {
                        Ok(events) => drop(link.relay(events).await),
                        // Finding out that the session has gone is left to a call, where it is counted.
                        Err(Failure::Status(400 | 404 | 405)) => return,
                        Err(_) => {}
                    }
                    sleep(RECONNECT).await;
                }
            };
            link.ended.run_until_cancelled(listening).await;
        });
        Ok(())
    }

    /// Opens the stream that an idle client holds, and makes the session end with it.
    pub async fn idle(&self, trace: &Trace) -> Result<(), Failure> {
        // A legacy session is its stream.
        let Some(post) = self.streamable() else { return Ok(()) };
        if !self.revision().is_stateless() {
            self.0.depend_on(self.0.get(post, None).await?);
            return Ok(());
        }
        let call = RpcRequest::new(
            self.revision(),
            "subscriptions/listen",
            &[br#""notifications":{"toolsListChanged":true}"#],
        );
        let response = self.0.background.client.send(&self.0.post(post, &call), trace).await?;
        let mut events = match response.status() {
            200 => Events::open(response, self.0.background.max_message)?,
            status => return Err(Failure::Status(status)),
        };
        while let Some(event) = events.next(trace).await.map_err(sse::broken)? {
            match Incoming::read(event.data, events.read_at()) {
                Incoming::Acknowledged => {
                    self.0.depend_on(events);
                    return Ok(());
                }
                Incoming::Reply(reply) => reply.succeeded()?,
                Incoming::Answer(_) | Incoming::Other => {}
            }
        }
        Err(Failure::because(sse::STREAM_ENDED_EARLY, "the server ended the subscription without acknowledging it"))
    }
}
