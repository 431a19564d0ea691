use axum::{Json, Router, routing};
use loadline_lab::{Running, TEXT_MARKER};
use serde_json::{Value, json};

use crate::client::{Tripwire, get, mock, post, start};

/// A fixture, and a gateway that uses it as its worker too.
pub fn isolated(fixture_flags: &str, gateway_flags: &str) -> (Running, Running) {
    let fixture = start(format!("fixture {fixture_flags}").trim());
    let gateway = start(format!("gateway --fixture {0} --worker {0} {gateway_flags}", fixture.url()).trim());
    (fixture, gateway)
}

#[tokio::test]
async fn a_search_result_can_be_fetched_through_a_worker() {
    let fixture = start("fixture");
    let worker = start(&format!("worker --fixture {}", fixture.url()));
    let gateway = start(&format!("gateway --fixture {} --worker {}", fixture.url(), worker.url()));
    assert_eq!(get(&gateway, "/api/v1/healthz").await.text, "OK");

    let hits = post(&gateway, "/api/v1/search", json!({"query": "q-medium", "limit": 3})).await.json();
    assert!(hits[2]["snippet"].as_str().unwrap().starts_with(TEXT_MARKER));
    assert_eq!(hits[2]["url"], format!("{}/site/medium", fixture.url()));

    let page = post(&gateway, "/api/v1/fetch", json!({"url": hits[2]["url"]})).await.json();
    assert_eq!((&page["url"], &page["title"], &page["snippet"]), (&hits[2]["url"], &json!(""), &json!("")));
    assert!(page["markdown"].as_str().unwrap().starts_with(&format!("# Fixture page\n\n{TEXT_MARKER}")));
}

#[tokio::test]
async fn bad_requests_and_failing_upstreams_have_their_statuses() {
    let (fixture, gateway) = isolated("--failure-percent 100", "");
    let elsewhere = Tripwire::new();
    for (route, body, status) in [
        ("search", json!({}), 400),
        ("search", json!({"query": 7}), 400),
        ("search", json!({"query": "q"}), 502),
        ("fetch", json!({"url": ""}), 400),
        ("fetch", json!({"url": elsewhere.url()}), 403),
        ("fetch", json!({"url": fixture.url()}), 500),
    ] {
        let reply = post(&gateway, &format!("/api/v1/{route}"), body.clone()).await;
        assert!(reply.status == status && reply.json()["error"].is_string(), "{body}: {}", reply.status);
    }
    assert!(!elsewhere.tripped());
}

#[tokio::test]
async fn a_workers_failures_become_categories() {
    let fail_as_asked = async |Json(page): Json<Value>| {
        Json(json!({"success": false, "error": page["url"].as_str().unwrap().rsplit('/').next()}))
    };
    let worker = mock(Router::new().route("/extract", routing::post(fail_as_asked))).await;
    let gateway = start(&format!("gateway --fixture {worker} --worker {worker}"));
    for (error, status) in [
        ("not_found", 404),
        ("forbidden", 403),
        ("robots_denied", 403),
        ("rate_limited", 429),
        ("timeout", 504),
        ("unreachable", 502),
        ("upstream_error", 502),
        ("free-text", 500),
    ] {
        let reply = post(&gateway, "/api/v1/fetch", json!({"url": format!("{worker}/{error}")})).await;
        let category = if status == 500 { "extraction_failed" } else { error };
        assert_eq!((reply.status, reply.json()), (status, json!({"error": category})));
    }
}

#[tokio::test]
async fn a_fetch_has_a_deadline() {
    let (fixture, gateway) = isolated("--latency 1h", "--timeout 50ms");
    assert_eq!(post(&gateway, "/api/v1/fetch", json!({"url": fixture.url()})).await.status, 504);
}

#[tokio::test]
async fn upstream_connections_are_reused() {
    let counter = start("queue --service-time 0");
    let gateway = start(&format!("gateway --fixture {0} --worker {0}", counter.url()));
    for _ in 0..20 {
        post(&gateway, "/api/v1/search", json!({"query": "q"})).await;
    }
    let stats = get(&counter, "/stats").await.json();
    assert!(stats["requests"] == 20 && stats["connections"].as_u64().unwrap() < 10, "{stats}");
}
