use std::{cell::Cell, rc::Rc};

use bytes::Bytes;
use http::Method;
use loadline_net::{Connections, HttpVersion, Request};
use tokio::{net::TcpStream, task::spawn_local};

use crate::{client, fetch, request, run, server::*};

fn http2(cap: Option<u32>) -> Connections {
    Connections { version: HttpVersion::Http2, cap, ..Connections::default() }
}

/// Echoes bodies, and sends GOAWAY after `retire_after` requests.
async fn echo(stream: TcpStream, streams: u32, retire_after: usize, served: Rc<Cell<usize>>) -> Result<(), h2::Error> {
    let mut connection =
        h2::server::Builder::new().max_concurrent_streams(streams).handshake::<_, Bytes>(stream).await?;
    let mut accepted = 0;
    while let Some((request, mut reply)) = connection.accept().await.transpose()? {
        served.update(|served| served + 1);
        spawn_local(async move {
            let body = request.into_body().data().await.transpose()?.unwrap_or_default();
            reply.send_response(http::Response::new(()), false)?.send_data(body, true)
        });
        accepted += 1;
        if accepted == retire_after {
            connection.graceful_shutdown();
        }
    }
    Ok(())
}

/// Posts 1,000 distinct bodies, 50 at a time, and returns how many connections that took.
async fn post_many(settings: Connections, streams: u32, retire_after: usize) -> usize {
    let served = Rc::new(Cell::new(0));
    let count = served.clone();
    let server = listen(move |stream, _| echo(stream, streams, retire_after, count.clone())).await;
    let client = Rc::new(client(settings));
    let workers = (0..50).map(|worker| {
        let (client, url) = (client.clone(), server.url.clone());
        spawn_local(async move {
            for number in 0..20 {
                let body = format!("{worker}-{number}");
                let request = Request { body: body.clone().into(), ..request(Method::POST, &url) };
                assert_eq!(fetch(&client, &request).await, Ok(body));
            }
        })
    });
    for worker in workers.collect::<Vec<_>>() {
        worker.await.expect("every post is echoed");
    }
    assert_eq!(served.get(), 1000, "each post is processed once");
    server.connections.get()
}

#[test]
fn streams_share_one_connection() {
    run(async { assert_eq!(post_many(http2(None), 100, usize::MAX).await, 1) });
}

#[test]
fn goaway_loses_and_repeats_nothing() {
    run(async { assert!(post_many(http2(None), 100, 100).await >= 5) });
}

#[test]
fn a_stream_limit_opens_more_connections_unless_capped() {
    run(async {
        assert!(post_many(http2(None), 5, usize::MAX).await > 1);
        assert_eq!(post_many(http2(Some(1)), 5, usize::MAX).await, 1);
    });
}

#[test]
fn connection_fields_are_left_out_and_host_becomes_the_authority() {
    run(async {
        let server = listen(|stream, _| describe(stream)).await;
        let mut request = Request { body: vec![0; 1 << 20].into(), ..request(Method::POST, &server.url) };
        request.headers.insert("host", "shop.test".parse().unwrap());
        request.headers.insert("connection", "keep-alive".parse().unwrap());
        assert_eq!(fetch(&client(http2(None)), &request).await.unwrap(), "HTTP/2.0 shop.test 1048576");
    });
}
