//! The listening socket and accept loop that every role shares.

use std::{
    convert::Infallible,
    error::Error,
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use axum::Router;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::{
    body::{Body, Incoming},
    service::Service,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::ServeError;

/// The kernel lowers this to its own maximum.
const BACKLOG: u32 = i32::MAX as u32;
const MAX_HTTP2_STREAMS: u32 = 10_000;

/// Where a role listens, and how long it lives.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Listen {
    /// Address and port to listen on, such as 0.0.0.0:8080 [default: 127.0.0.1 and the role's usual port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// Port to listen on, on loopback; 0 picks a free one
    #[arg(long, value_name = "N", conflicts_with = "listen")]
    pub port: Option<u16>,
    /// Exit when standard input ends, as it does when the parent that holds the pipe dies
    #[arg(long, hide = true)]
    pub exit_on_stdin_close: bool,
}

impl Listen {
    pub(crate) fn address(&self, default_port: u16) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, self.port.unwrap_or(default_port)).into())
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:8080 or [::1]:8080")
}

pub(crate) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self, ServeError> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => ServeError::PortTaken(address),
            _ => ServeError::Listen { address, cause },
        })
    }

    pub fn route(self, router: Router) -> BoxFuture<'static, ()> {
        // Otherwise axum builds each handler's service again for every request.
        let router = router.with_state(());
        self.serve(move || TowerToHyperService::new(router.clone()))
    }

    /// Serves HTTP/1.1 and cleartext HTTP/2, with a service from `connected` for each connection.
    pub fn serve<S, B>(self, connected: impl Fn() -> S + Send + 'static) -> BoxFuture<'static, ()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send> + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http2().max_concurrent_streams(MAX_HTTP2_STREAMS);
        self.accept(move |stream| {
            drop(tokio::spawn(http.serve_connection(TokioIo::new(stream), connected()).into_owned()))
        })
    }

    pub fn accept(self, connected: impl Fn(TcpStream) + Send + 'static) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                match self.socket.accept().await {
                    Ok((stream, _)) => {
                        // This fails only for a peer that has already gone, which the first read also finds.
                        let _ = stream.set_nodelay(true);
                        connected(stream);
                    }
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    // Out of descriptors or memory: the backlog holds newcomers until some connection closes.
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        })
    }
}
