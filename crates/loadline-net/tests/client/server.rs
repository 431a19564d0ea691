//! Servers for the tests. They live as long as the test's runtime.

use std::{cell::Cell, net::SocketAddr, rc::Rc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::spawn_local,
};

pub struct Server {
    pub address: SocketAddr,
    pub url: String,
    pub connections: Rc<Cell<usize>>,
}

/// `serve` is given each connection and its number, from 0.
pub async fn listen_on<F: Future + 'static>(address: &str, serve: impl Fn(TcpStream, usize) -> F + 'static) -> Server {
    let listener = TcpListener::bind(address).await.expect("a loopback port");
    let address = listener.local_addr().expect("its address");
    let connections = Rc::new(Cell::new(0));
    let count = connections.clone();
    spawn_local(async move {
        while let Ok((stream, _)) = listener.accept().await {
            spawn_local(serve(stream, count.replace(count.get() + 1)));
        }
    });
    Server { address, url: format!("http://{address}/"), connections }
}

pub async fn listen<F: Future + 'static>(serve: impl Fn(TcpStream, usize) -> F + 'static) -> Server {
    listen_on("127.0.0.1:0", serve).await
}

/// Answers over either protocol with the version, the host and the length of the body.
pub async fn describe(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let service = service_fn(async |request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        let host = head.uri.host().map(str::as_bytes).or(head.headers.get("host").map(|host| host.as_bytes()));
        let host = String::from_utf8_lossy(host.unwrap_or_default()).split(':').next().unwrap_or_default().to_owned();
        let text = format!("{:?} {host} {}", head.version, body.collect().await?.to_bytes().len());
        Ok::<_, hyper::Error>(http::Response::new(Full::new(Bytes::from(text))))
    });
    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
}

/// Answers over either protocol with the request's own body.
pub async fn mirror(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let service = service_fn(async |request: http::Request<Incoming>| {
        Ok::<_, hyper::Error>(http::Response::new(Full::new(request.into_body().collect().await?.to_bytes())))
    });
    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
}

/// Reads a request's head. False if the client has closed the connection.
pub async fn read_head(stream: &mut TcpStream) -> bool {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let Ok(byte) = stream.read_u8().await else { return false };
        head.push(byte);
    }
    true
}
