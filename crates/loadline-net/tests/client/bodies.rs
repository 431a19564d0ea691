use std::io::Write;

use http::Method;
use loadline_net::{Connections, Request, Trace};
use tokio::io::AsyncWriteExt;

use crate::{client, fetch, get, request, run, server::*};

async fn encoded(coding: &'static str, body: Vec<u8>) -> Server {
    listen(move |mut stream, _| {
        let head = format!("HTTP/1.1 200 OK\r\ncontent-encoding: {coding}\r\ncontent-length: {}\r\n\r\n", body.len());
        let reply = [head.as_bytes(), &body].concat();
        async move { read_head(&mut stream).await && stream.write_all(&reply).await.is_ok() }
    })
    .await
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory")
}

#[test]
fn checks_see_decoded_bytes() {
    // One uncompressed meta-block of five bytes, then an empty last one (RFC 7932 §9.2).
    let brotli = b"\x0b\x02\x80hello\x03".to_vec();
    run(async {
        let unlimited = client(Connections { max_body: Some(u64::MAX), ..Connections::default() });
        let long = "a".repeat(1 << 20);
        assert!(get(&unlimited, &encoded("gzip", gzip(long.as_bytes())).await.url).await == Ok(long));
        for (coding, body) in [
            ("gzip", gzip(b"hello")),
            ("br", brotli.clone()),
            ("br, GZIP", gzip(&brotli)),
            ("br\r\ncontent-encoding: gzip", gzip(&brotli)),
            ("identity", b"hello".to_vec()),
        ] {
            assert_eq!(get(&client(Connections::default()), &encoded(coding, body).await.url).await.unwrap(), "hello");
        }
        for coding in ["gzip", "zstd"] {
            let server = encoded(coding, b"hello".to_vec()).await;
            assert_eq!(get(&client(Connections::default()), &server.url).await.unwrap_err(), "decode");
        }
    });
}

#[test]
fn the_clock_stops_before_decoding_and_decoding_has_a_limit() {
    run(async {
        let sent = gzip(&vec![b'a'; 2 << 20]);
        let server = encoded("gzip", sent.clone()).await;
        let (request, trace) = (request(Method::GET, &server.url), Trace::default());
        let mut response = client(Connections::default()).send(&request, &trace).await.unwrap();
        assert_eq!(response.bytes(&trace).await.unwrap().len(), 2 << 20);
        assert_eq!(trace.body_bytes(), sent.len() as u64);

        let (strict, trace) =
            (client(Connections { max_body: Some(1 << 20), ..Connections::default() }), Trace::default());
        let failure = strict.send(&request, &trace).await.unwrap().bytes(&trace).await.unwrap_err();
        assert_eq!(failure.class().as_str(), "response_too_large");
        assert!(trace.last_byte().is_some(), "the clock was still running while the body was decoded");
    });
}

#[test]
fn an_endless_body_is_cut() {
    run(async {
        let server = listen(async |mut stream, _| {
            read_head(&mut stream).await;
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            while stream.write_all(&[0; 65536]).await.is_ok() {}
        })
        .await;
        let trace = Trace::default();
        let mut response =
            client(Connections::default()).send(&request(Method::GET, &server.url), &trace).await.unwrap();
        assert!(response.discard(&trace).await.unwrap_err().to_string().contains("64 MiB"));
    });
}

#[test]
fn a_large_upload_arrives_whole_and_an_early_refusal_is_heard() {
    run(async {
        let upload = |url| Request { body: vec![7; 16 << 20].into(), ..request(Method::PUT, url) };
        let reader = listen(|stream, _| describe(stream)).await;
        let client = client(Connections::default());
        assert_eq!(fetch(&client, &upload(&reader.url)).await.unwrap(), "HTTP/1.1 127.0.0.1 16777216");

        let refuser = listen(async |mut stream, _| {
            read_head(&mut stream).await;
            stream.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno").await.unwrap();
            std::future::pending::<()>().await;
        })
        .await;
        for _ in 0..2 {
            assert_eq!(fetch(&client, &upload(&refuser.url)).await.unwrap(), "no");
        }
        assert_eq!(refuser.connections.get(), 2, "a connection with half a request on it was reused");
    });
}
