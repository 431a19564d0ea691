use http::{Request, Response, request::Builder};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use loadline_lab::{Running, TEXT_MARKER};
use serde_json::{Value, json};

use crate::{
    client::{Reply, open, post, until},
    gateway::isolated,
};

struct Events {
    body: Incoming,
    unread: String,
}

impl Events {
    fn new(response: Response<Incoming>) -> Self {
        Self { body: response.into_body(), unread: String::new() }
    }

    async fn data(&mut self) -> String {
        loop {
            while let Some(end) = self.unread.find('\n') {
                let line: String = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix("data:").map(str::trim).filter(|data| !data.is_empty()) {
                    return data.into();
                }
            }
            let chunk = self.body.frame().await.unwrap().unwrap().into_data().unwrap();
            self.unread.push_str(str::from_utf8(&chunk).unwrap());
        }
    }

    async fn message(&mut self) -> Value {
        serde_json::from_str(&self.data().await).unwrap()
    }
}

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

fn initialize(revision: &str) -> Value {
    let client = json!({"name": "test", "version": "1"});
    request("initialize", json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client}))
}

fn initialized() -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
}

fn streamable() -> Builder {
    Request::post("/mcp/http")
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
}

/// The fixture must fail its first call and no other.
async fn check_tools(fixture: &Running, mut ask: impl AsyncFnMut(&str, Value) -> Value) {
    let tools = ask("tools/list", json!({})).await["result"]["tools"].take();
    assert_eq!([&tools[0]["name"], &tools[1]["name"]], ["web_search", "fetch_url"]);

    let mut call = async |name: &str, arguments| ask("tools/call", json!({"name": name, "arguments": arguments})).await;
    assert_eq!(call("web_search", json!({"query": "q"})).await["error"]["code"], -32603);
    assert_eq!(call("other", json!({})).await["error"]["code"], -32602);

    let page = format!("{}/site/small", fixture.url());
    let first_hit = format!("## Fixture result 1\n**URL:** {page}\n**Snippet:** {TEXT_MARKER}");
    for (tool, arguments, is_error, opening) in [
        ("web_search", json!({"query": "q"}), false, first_hit),
        ("web_search", json!({"query": ""}), true, "query is required".into()),
        ("fetch_url", json!({"url": page}), false, format!("## Content from {page}\n\n# Fixture page")),
        ("fetch_url", json!({"url": "about:blank"}), true, "Failed to fetch URL: forbidden".into()),
        ("fetch_url", json!({}), true, "invalid arguments".into()),
    ] {
        let reply = call(tool, arguments).await;
        assert_eq!((&reply["id"], &reply["result"]["isError"]), (&json!(7), &json!(is_error)), "{reply}");
        assert!(reply["result"]["content"][0]["text"].as_str().unwrap().starts_with(&opening), "{reply}");
    }
}

#[tokio::test]
async fn streamable_http_serves_a_session() {
    let (fixture, gateway) = isolated("--failure-percent 1", "");
    let response = open(&gateway, streamable(), initialize("2025-03-26").to_string()).await;
    let session = response.headers()["mcp-session-id"].clone();
    assert_eq!(Events::new(response).message().await["result"]["protocolVersion"], "2025-03-26");

    let send = async |message: Value| {
        open(&gateway, streamable().header("mcp-session-id", &session), message.to_string()).await
    };
    assert_eq!(send(initialized()).await.status(), 202);
    check_tools(&fixture, async |method, params| Events::new(send(request(method, params)).await).message().await)
        .await;

    let delete = Request::delete("/mcp/http").header("mcp-session-id", &session);
    assert!(open(&gateway, delete, String::new()).await.status().is_success());
    assert_eq!(send(request("ping", json!({}))).await.status(), 404);
}

#[tokio::test]
async fn streamable_http_serves_stateless_requests() {
    let (fixture, gateway) = isolated("--failure-percent 1", "");
    let send = async |method: &str, mut params: Value| {
        let mut head = streamable().header("mcp-protocol-version", "2026-07-28").header("mcp-method", method);
        if let Some(name) = params["name"].as_str() {
            head = head.header("mcp-name", name);
        }
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        open(&gateway, head, request(method, params).to_string()).await
    };
    check_tools(&fixture, async |method, params| Reply::read(send(method, params).await).await.json()).await;

    let idle = send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}})).await;
    assert_eq!(Events::new(idle).message().await["method"], "notifications/subscriptions/acknowledged");
}

async fn open_legacy(gateway: &Running) -> (String, Events) {
    let mut events = Events::new(open(gateway, Request::get("/mcp/sse"), String::new()).await);
    (events.data().await, events)
}

#[tokio::test]
async fn legacy_sse_replies_on_the_stream_until_it_closes() {
    let (fixture, gateway) = isolated("--failure-percent 1", "");
    let (endpoint, mut events) = open_legacy(&gateway).await;
    assert_eq!(post(&gateway, &endpoint, json!([])).await.status, 400);
    for (asked, given) in [("1999-01-01", "2025-11-25"), ("2024-11-05", "2024-11-05")] {
        assert_eq!(post(&gateway, &endpoint, initialize(asked)).await.status, 202);
        assert_eq!(events.message().await["result"]["protocolVersion"], given);
    }
    assert_eq!(post(&gateway, &endpoint, initialized()).await.status, 202);
    check_tools(&fixture, async |method, params| {
        assert_eq!(post(&gateway, &endpoint, request(method, params)).await.status, 202);
        events.message().await
    })
    .await;

    drop(events);
    until(async || post(&gateway, &endpoint, initialized()).await.status == 400).await;
}

#[tokio::test]
async fn legacy_sse_can_announce_a_public_url_and_ping() {
    let (_fixture, gateway) = isolated("", "--public-url http://gateway:8080 --heartbeat --heartbeat-interval 1");
    let (endpoint, mut events) = open_legacy(&gateway).await;
    assert!(endpoint.starts_with("http://gateway:8080/mcp/message?sessionId="), "{endpoint}");
    assert_eq!(events.message().await, json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}));
}
