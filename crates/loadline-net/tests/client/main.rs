//! The HTTP client against real servers on loopback.

mod addresses;
mod against_hyper;
mod bodies;
mod http2;
mod readers;
mod reuse;
mod server;
mod tls;

use std::sync::Arc;

use http::Method;
use loadline_net::{Client, Connections, Failure, Network, Reach, Request, Trace};

fn run(test: impl Future<Output = ()>) {
    let bounded = async { tokio::time::timeout(std::time::Duration::from_secs(60), test).await };
    loadline_net::local_runtime().expect("a runtime").block_on(bounded).expect("the test ends");
}

fn client(settings: Connections) -> Client {
    Client::new(Arc::new(Network::new(settings, Reach::Loopback)))
}

fn request(method: Method, url: &str) -> Request {
    Request::new(method, url.parse().expect("a URL"))
}

/// The body as text, or the failure's class.
async fn fetch(client: &Client, request: &Request) -> Result<String, String> {
    let trace = Trace::default();
    let body = async { client.send(request, &trace).await?.bytes(&trace).await };
    body.await
        .map(|body| String::from_utf8_lossy(&body).into_owned())
        .map_err(|failure: Failure| failure.class().to_string())
}

async fn get(client: &Client, url: &str) -> Result<String, String> {
    fetch(client, &request(Method::GET, url)).await
}
