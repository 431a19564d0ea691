//! A small HTTP/1.1 client: one connection for each request.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use loadline_lab::Running;
use serde_json::Value;
use tokio::net::TcpStream;

pub fn start(words: &str) -> Running {
    Running::start(&words.split(' ').collect::<Vec<_>>()).unwrap()
}

pub async fn open(server: &Running, request: http::request::Builder, body: String) -> Response<Incoming> {
    open_at(server.address(), request, body).await
}

pub async fn open_at(address: SocketAddr, request: http::request::Builder, body: String) -> Response<Incoming> {
    let stream = TcpStream::connect(address).await.unwrap();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let request = request.header("host", address.to_string()).body(Full::new(Bytes::from(body)));
    sender.send_request(request.unwrap()).await.unwrap()
}

pub struct Reply {
    pub status: u16,
    pub text: String,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Self {
        let status = response.status().as_u16();
        Self { status, text: String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{} {}", self.status, self.text))
    }
}

pub async fn get(server: &Running, path: &str) -> Reply {
    Reply::read(open(server, Request::get(path), String::new()).await).await
}

pub async fn post(server: &Running, path: &str, body: Value) -> Reply {
    let request = Request::post(path).header("content-type", "application/json");
    Reply::read(open(server, request, body.to_string()).await).await
}

/// Serves `router` on a free loopback port for as long as the test's runtime lives, and gives its URL.
pub async fn mock(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

/// A loopback port that no one should connect to.
pub struct Tripwire(std::net::TcpListener);

impl Tripwire {
    pub fn new() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.0.local_addr().unwrap())
    }

    pub fn tripped(&self) -> bool {
        self.0.accept().is_ok()
    }
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.expect("the condition never held");
}
