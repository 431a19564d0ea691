//! MCP over the HTTP+SSE transport of revision 2024-11-05, which the official SDK no longer has.
//!
//! A session is its stream. An idle one costs a connection and a channel, and no task of its own.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use rmcp::{
    ErrorData,
    model::{ErrorCode, JsonObject},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};
use uuid::Uuid;

use super::{backend::Backend, tools};

/// Newest first.
const REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// Calls in progress plus replies not yet read, in one session.
const MAX_PENDING: usize = 4096;

struct Transport {
    backend: Arc<Backend>,
    base_url: String,
    heartbeat: Option<Duration>,
    sessions: Mutex<HashMap<String, mpsc::Sender<Bytes>>>,
}

pub fn routes(backend: Arc<Backend>, base_url: String, heartbeat: Option<Duration>) -> Router {
    let transport = Arc::new(Transport { backend, base_url, heartbeat, sessions: Mutex::default() });
    Router::new().route("/mcp/sse", get(open)).route("/mcp/message", post(receive)).with_state(transport)
}

impl Transport {
    fn sessions(&self) -> MutexGuard<'_, HashMap<String, mpsc::Sender<Bytes>>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Session {
    id: String,
    transport: Arc<Transport>,
    replies: mpsc::Receiver<Bytes>,
    opened: Instant,
    pings: u32,
}

impl Session {
    async fn next_event(&mut self) -> Option<Bytes> {
        let Some(interval) = self.transport.heartbeat else { return self.replies.recv().await };
        timeout_at(self.opened + interval * (self.pings + 1), self.replies.recv()).await.unwrap_or_else(|_| {
            self.pings += 1;
            Some(event("message", json!({"jsonrpc": "2.0", "id": self.pings, "method": "ping"})))
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.transport.sessions().remove(&self.id);
    }
}

/// `data` is a URL or compact JSON, so it holds no line break.
fn event(name: &str, data: impl std::fmt::Display) -> Bytes {
    format!("event: {name}\ndata: {data}\n\n").into()
}

async fn open(State(transport): State<Arc<Transport>>) -> Response {
    let id = Uuid::new_v4().to_string();
    let endpoint = event("endpoint", format_args!("{}/mcp/message?sessionId={id}", transport.base_url));
    let (sender, replies) = mpsc::channel(MAX_PENDING);
    transport.sessions().insert(id.clone(), sender);
    let session = Session { id, transport, replies, opened: Instant::now(), pings: 0 };
    let later = stream::unfold(session, async |mut session| Some((session.next_event().await?, session)));
    let events = Body::from_stream(stream::iter([endpoint]).chain(later).map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], events).into_response()
}

#[derive(Deserialize)]
struct Address {
    #[serde(rename = "sessionId", default)]
    session: String,
}

async fn receive(State(transport): State<Arc<Transport>>, Query(address): Query<Address>, body: Bytes) -> Response {
    let refuse = |status, error| (status, Json(reply(Value::Null, Err(error)))).into_response();
    let Some(stream) = transport.sessions().get(&address.session).cloned() else {
        return refuse(StatusCode::BAD_REQUEST, ErrorData::invalid_params("no such session; open /mcp/sse", None));
    };
    let Ok(mut message) = serde_json::from_slice::<JsonObject>(&body) else {
        return refuse(StatusCode::BAD_REQUEST, ErrorData::parse_error("send one JSON-RPC message", None));
    };
    // Notifications, and the client's answers to pings, need no reply.
    let (Some(id), Some(Value::String(method))) = (message.remove("id"), message.remove("method")) else {
        return StatusCode::ACCEPTED.into_response();
    };
    let Ok(place) = stream.clone().try_reserve_owned() else {
        return refuse(StatusCode::TOO_MANY_REQUESTS, ErrorData::internal_error("too many pending replies", None));
    };
    let params = message.remove("params").unwrap_or_default();
    tokio::spawn(async move {
        tokio::select! {
            result = dispatch(&transport.backend, &method, params) => drop(place.send(event("message", reply(id, result)))),
            () = stream.closed() => {}
        }
    });
    StatusCode::ACCEPTED.into_response()
}

fn reply(id: Value, result: Result<Value, ErrorData>) -> Value {
    match result {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

async fn dispatch(backend: &Backend, method: &str, params: Value) -> Result<Value, ErrorData> {
    #[derive(Deserialize)]
    struct Call {
        name: String,
        arguments: Option<JsonObject>,
    }
    match method {
        "initialize" => {
            let asked = REVISIONS.into_iter().find(|revision| params["protocolVersion"] == *revision);
            Ok(json!({
                "protocolVersion": asked.unwrap_or(REVISIONS[0]),
                "capabilities": {"tools": {"listChanged": true}},
                "serverInfo": {"name": tools::SERVER_NAME, "version": tools::SERVER_VERSION},
            }))
        }
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({"tools": tools::list()})),
        "tools/call" => {
            let call: Call =
                serde_json::from_value(params).map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
            let text = tools::call(backend, &call.name, call.arguments).await?;
            let (Ok(content) | Err(content)) = &text;
            Ok(json!({"content": [{"type": "text", "text": content}], "isError": text.is_err()}))
        }
        _ => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "no such method", None)),
    }
}
