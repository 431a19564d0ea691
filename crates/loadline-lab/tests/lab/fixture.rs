use std::time::{Duration, Instant};

use loadline_lab::{SCRIPT_MARKER, TEXT_MARKER};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::client::{get, post, start};

#[tokio::test]
async fn searches_and_pages_come_in_three_sizes() {
    let fixture = start("fixture --public-url http://fixture:8081/");
    for (size, bytes) in [("small", 128), ("medium", 4096), ("large", 65_536)] {
        let reply = post(&fixture, "/search/text", json!({"query": format!("load-test-query-{size}")})).await.json();
        let hits = reply["results"].as_array().unwrap();
        assert_eq!(hits.len(), 3);
        assert_eq!(hits[2]["href"], format!("http://fixture:8081/site/{size}"));
        let snippet = hits[2]["body"].as_str().unwrap();
        assert!(snippet.starts_with(TEXT_MARKER) && (bytes..bytes * 11 / 10).contains(&snippet.len()), "{size}");

        for suffix in ["", "-js"] {
            let page = get(&fixture, &format!("/site/{size}{suffix}")).await.text;
            assert!(page.len() > bytes && page.contains(TEXT_MARKER) && !page.contains(SCRIPT_MARKER));
        }
    }
}

#[tokio::test]
async fn only_its_own_routes_are_served() {
    let fixture = start("fixture");
    for (path, status) in [
        ("/healthz", 200),
        ("/robots.txt", 200),
        ("/", 404),
        ("/site/huge", 404),
        ("/site/small/", 404),
        ("/search/text", 405),
    ] {
        assert_eq!(get(&fixture, path).await.status, status, "{path}");
    }
    for body in [json!("text"), json!({"query": "x".repeat(4096)})] {
        assert_eq!(post(&fixture, "/search/text", body).await.status, 400);
    }
}

#[tokio::test]
async fn controlled_failures_fail_as_named() {
    let fixture = start("fixture");
    assert_eq!(get(&fixture, "/failure/status").await.status, 503);
    assert_eq!(get(&fixture, "/failure/invalid-json").await.text, "{");
    assert!(tokio::time::timeout(Duration::from_millis(250), get(&fixture, "/failure/timeout")).await.is_err());

    let mut stream = TcpStream::connect(fixture.address()).await.unwrap();
    stream.write_all(b"GET /failure/disconnect HTTP/1.1\r\nhost: fixture\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "");
}

#[tokio::test]
async fn latency_and_failures_touch_only_search_and_extraction() {
    let fixture = start("fixture --failure-percent 2 --latency 30ms");
    assert_eq!(get(&fixture, "/site/small").await.status, 200);
    for (path, status) in [("/search/text", 503), ("/extract", 503), ("/search/text", 200), ("/extract", 200)] {
        let began = Instant::now();
        assert_eq!(post(&fixture, path, json!({"query": "q"})).await.status, status);
        assert!(began.elapsed() >= Duration::from_millis(30));
    }
}
