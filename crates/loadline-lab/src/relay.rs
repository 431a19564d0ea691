//! `serve relay`: forwards fixed TCP ports. It is the only way into a Compose stack that has no route out.

use std::{net::SocketAddr, str::FromStr, sync::Arc};

use axum::{Router, routing::get};
use futures_util::future::{BoxFuture, join_all};
use tokio::{io::copy_bidirectional_with_sizes, net::TcpStream};

use crate::{Listen, ServeError, listen::Listener};

const BUFFER: usize = 16 << 10;

#[derive(Debug, Clone, clap::Args)]
pub struct RelayArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// Forward this port, on the listening address, to a host and port
    #[arg(long = "route", value_name = "PORT=HOST:PORT", required = true)]
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone)]
pub struct Route {
    port: u16,
    to: Arc<str>,
}

impl FromStr for Route {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let route = text.split_once('=').and_then(|(port, to)| Some(Self { port: port.parse().ok()?, to: to.into() }));
        route.ok_or("write it as 10000=api:8080")
    }
}

pub(crate) fn start(args: RelayArgs, listener: Listener) -> Result<BoxFuture<'static, ()>, ServeError> {
    let mut serving = Vec::new();
    for Route { port, to } in args.routes {
        let entrance = Listener::bind(SocketAddr::new(listener.address.ip(), port))?;
        serving.push(entrance.accept(move |stream| drop(tokio::spawn(forward(stream, to.clone())))));
    }
    serving.push(listener.route(Router::new().route("/healthz", get(""))));
    Ok(Box::pin(async { drop(join_all(serving).await) }))
}

async fn forward(mut client: TcpStream, to: Arc<str>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(&*to).await?;
    server.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.map(drop)
}
