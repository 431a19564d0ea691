use std::rc::Rc;

use http::Method;
use loadline_core::tally::Timing;
use loadline_net::{Connections, Trace};
use tokio::{io::AsyncWriteExt, sync::Notify, task::spawn_local};

use crate::{client, fetch, get, request, run, server::*};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

#[test]
fn connections_are_reused_up_to_their_limit_of_requests() {
    run(async {
        for (max_requests, connections) in [(None, 1), (Some(4), 3)] {
            let server = listen(|stream, _| describe(stream)).await;
            let client = client(Connections { max_requests, ..Connections::default() });
            for _ in 0..10 {
                assert_eq!(get(&client, &server.url).await.unwrap(), "HTTP/1.1 127.0.0.1 0");
            }
            assert_eq!(server.connections.get(), connections);
        }
    });
}

#[test]
fn the_cap_queues_requests_rather_than_open_more() {
    run(async {
        let server = listen(|stream, _| describe(stream)).await;
        let client = Rc::new(client(Connections { cap: Some(3), ..Connections::default() }));
        let tasks = [(); 40].map(|()| {
            let (client, url) = (client.clone(), server.url.clone());
            spawn_local(async move { get(&client, &url).await })
        });
        for task in tasks {
            task.await.unwrap().unwrap();
        }
        assert_eq!(server.connections.get(), 3);
    });
}

#[test]
fn connections_that_a_burst_left_behind_are_closed_and_those_in_use_are_kept() {
    run(async {
        let server = listen(|stream, _| describe(stream)).await;
        let client = client(Connections::default());
        let burst = |count| futures_util::future::try_join_all((0..count).map(|_| get(&client, &server.url)));
        let mut left = Vec::new();
        for count in [20, 3, 3, 0] {
            burst(count).await.unwrap();
            client.close_unused();
            left.push(client.idle_connections());
        }
        assert_eq!((left, server.connections.get()), (vec![20, 3, 3, 1], 20));
    });
}

#[test]
fn a_connection_closed_while_idle_leaves_the_pool() {
    run(async {
        let closed = Rc::new(Notify::new());
        let tell = closed.clone();
        let server = listen(move |mut stream, _| {
            let tell = tell.clone();
            async move {
                read_head(&mut stream).await;
                stream.write_all(OK).await.unwrap();
                stream.shutdown().await.unwrap();
                tell.notify_one();
            }
        })
        .await;
        let client = client(Connections::default());
        for _ in 0..3 {
            assert_eq!(fetch(&client, &request(Method::POST, &server.url)).await.unwrap(), "ok");
            closed.notified().await;
            // Lets the runtime hear of the close.
            tokio::task::yield_now().await;
        }
    });
}

#[test]
fn a_lost_race_is_resent_only_if_idempotent() {
    run(async {
        for (method, outcome, connections) in [(Method::GET, Ok("ok"), 2), (Method::POST, Err("stale_connection"), 1)] {
            // Hangs up on each connection's second request.
            let server = listen(async |mut stream, _| {
                read_head(&mut stream).await;
                stream.write_all(OK).await.unwrap();
                read_head(&mut stream).await;
            })
            .await;
            let (client, request) = (client(Connections::default()), request(method, &server.url));
            fetch(&client, &request).await.unwrap();
            // A POST takes no connection that the server may still be about to close.
            tokio::time::sleep(std::time::Duration::from_millis(25)).await;
            assert_eq!(fetch(&client, &request).await.as_deref().map_err(String::as_str), outcome);
            assert_eq!(server.connections.get(), connections);
        }
    });
}

#[test]
fn phases_never_reached_are_absent() {
    run(async {
        let server = listen(async |mut stream, _| read_head(&mut stream).await).await;
        let trace = Trace::default();
        let failure =
            client(Connections::default()).send(&request(Method::GET, &server.url), &trace).await.err().unwrap();
        assert_eq!((failure.class().as_str(), server.connections.get()), ("connection_closed", 1));
        assert_eq!(trace.timings().map(|(timing, _)| timing).collect::<Vec<_>>(), [Timing::Connect]);
    });
}
