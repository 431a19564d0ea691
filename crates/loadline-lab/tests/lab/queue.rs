use std::time::{Duration, Instant};

use futures_util::future::join_all;
use loadline_lab::{Running, ServeError};
use serde_json::json;

use crate::client::{get, post, start};

async fn statuses_of_a_burst(server: &Running, size: usize) -> Vec<u16> {
    let mut statuses = join_all((0..size).map(|_| async { get(server, "/").await.status })).await;
    statuses.sort();
    statuses
}

#[tokio::test]
async fn any_request_is_served_and_counted() {
    let queue = start("queue --leak 4096");
    assert_eq!(get(&queue, "/a?b=c").await.json(), json!({"ok": true}));
    assert_eq!(post(&queue, "/stats", json!("x".repeat(200_000))).await.status, 200);
    assert_eq!(get(&queue, "/healthz").await.status, 200);
    assert_eq!(get(&queue, "/stats").await.json(), json!({"requests": 2, "connections": 2}));
}

#[tokio::test]
async fn requests_wait_for_a_slot() {
    for work in ["sleep", "cpu"] {
        let queue = start(&format!("queue --slots 2 --service-time 20ms --work {work}"));
        let began = Instant::now();
        assert_eq!(statuses_of_a_burst(&queue, 6).await, [200; 6]);
        assert!(began.elapsed() >= Duration::from_millis(60), "{work}");
    }
}

#[tokio::test]
async fn limits_refuse_the_excess() {
    let limited = start("queue --rate-limit 0.001 --burst 2");
    assert_eq!(statuses_of_a_burst(&limited, 4).await, [200, 200, 429, 429]);
    for work in ["sleep", "cpu"] {
        let short = start(&format!("queue --slots 1 --service-time 1h --queue-limit 1 --work {work}"));
        let burst = (0..3).map(|_| Box::pin(get(&short, "/")));
        assert_eq!(futures_util::future::select_all(burst).await.0.status, 503);
        assert_eq!(get(&short, "/stats").await.json()["requests"], 3);
    }
}

#[tokio::test]
async fn an_overload_leaves_the_server_sick() {
    let queue = start("queue --slots 1 --service-time 30ms --sick-for 1h");
    assert_eq!(get(&queue, "/").await.status, 200);
    statuses_of_a_burst(&queue, 30).await;
    assert_eq!(get(&queue, "/").await.status, 503);
}

#[test]
fn a_port_is_taken_until_its_role_is_dropped() {
    let first = start("queue");
    let words = ["queue", "--listen", &first.address().to_string()];
    assert!(matches!(Running::start(&words), Err(ServeError::PortTaken(address)) if address == first.address()));
    drop(first);
    Running::start(&words).unwrap();
}
