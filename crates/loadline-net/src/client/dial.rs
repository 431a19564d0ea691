//! Opens connections to one origin, spread over its current addresses.

use std::{
    cell::{Cell, RefCell},
    io,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use loadline_core::{failure, tally::Miss};
use rustix::io::Errno;
use rustls::pki_types::ServerName;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use url::Url;

use super::socket::Socket;
use crate::{Failure, HttpVersion, Network, NetworkError, Trace, descriptors, network::ADDRESS_LIFETIME};

/// How much of a body is encrypted for one write.
const TLS_WRITE: usize = 256 << 10;

pub type Stream = Either<Socket, Box<TlsStream<Socket>>>;

pub struct Dialed {
    pub stream: Stream,
    pub address: SocketAddr,
    pub is_http2: bool,
}

pub struct Dialer {
    pub network: Arc<Network>,
    pub url: Url,
    addresses: RefCell<Vec<SocketAddr>>,
    resolved_at: Cell<Instant>,
    /// The address of the latest connection. Its family is tried first, from the address after it.
    latest: Cell<Option<SocketAddr>>,
    turn: Cell<usize>,
}

impl Dialer {
    pub fn new(network: Arc<Network>, url: &Url, now: Instant) -> Self {
        let (url, resolved_at) = (url.clone(), Cell::new(now));
        Self { network, url, addresses: RefCell::default(), resolved_at, latest: Cell::new(None), turn: Cell::new(0) }
    }

    /// Whether the name still has this address.
    pub fn is_current(&self, address: SocketAddr) -> bool {
        self.addresses.borrow().contains(&address)
    }

    /// Resolves the name again when that is due, off the path of any request. A failure keeps the old addresses.
    pub fn refresh(self: &Rc<Self>, now: Instant) {
        if now - self.resolved_at.get() > ADDRESS_LIFETIME {
            self.resolved_at.set(now);
            let dialer = self.clone();
            tokio::task::spawn_local(async move {
                if let Ok(addresses) = dialer.network.resolve(&dialer.url).await {
                    dialer.addresses.replace(addresses);
                }
            });
        }
    }

    pub async fn dial(&self, trace: &Trace) -> Result<Dialed, Failure> {
        if self.addresses.borrow().is_empty() {
            let addresses = self.network.resolve(&self.url).await.map_err(unusable)?;
            self.addresses.replace(addresses);
        }
        let started = Instant::now();
        let (socket, address) = self.connect().await?;
        let connected = Instant::now();
        trace.connected(connected - started);
        let prior_knowledge = self.network.settings.version == HttpVersion::Http2;
        let (stream, is_http2) = if self.url.scheme() == "https" {
            let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(|error| Failure::because(failure::TLS, error))?;
            let connector = TlsConnector::from(self.network.tls().map_err(unusable)?);
            let mut stream =
                connector.connect(name, socket).await.map_err(|error| Failure::because(failure::TLS, error))?;
            stream.get_mut().1.set_buffer_limit(Some(TLS_WRITE));
            trace.secured(connected.elapsed());
            let agreed = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Either::Right(Box::new(stream)), agreed || prior_knowledge)
        } else {
            (Either::Left(socket), prior_knowledge)
        };
        self.network.connected(address, if is_http2 { "HTTP/2" } else { "HTTP/1.1" });
        Ok(Dialed { stream, address, is_http2 })
    }

    async fn connect(&self) -> Result<(Socket, SocketAddr), Failure> {
        let mut failure = None;
        for address in self.candidates() {
            match connect_to(address).await {
                Ok(socket) => {
                    self.latest.set(Some(address));
                    return Ok((Socket::new(socket), address));
                }
                Err(error) => match self.classify(&error, address) {
                    missed @ Failure::Missed(_) => return Err(missed),
                    failed => drop(failure.get_or_insert(failed)),
                },
            }
        }
        Err(failure.unwrap_or(Failure::because(failure::DNS, "the name has no address")))
    }

    /// The addresses of one family in turn, then the other family's. `localhost` often has one of each, and
    /// a server on only one of them.
    fn candidates(&self) -> Vec<SocketAddr> {
        let prefers_v6 = self.latest.get().is_some_and(|latest| latest.is_ipv6());
        let (mut first, rest): (Vec<_>, Vec<_>) =
            self.addresses.borrow().iter().partition(|address| address.is_ipv6() == prefers_v6);
        let turn = self.turn.replace(self.turn.get() + 1) % first.len().max(1);
        first.rotate_left(turn);
        [first, rest].concat()
    }

    fn classify(&self, error: &io::Error, address: SocketAddr) -> Failure {
        // A machine without IPv6 also says that no address is available, but from the first attempt on.
        let family_works = self.latest.get().map_or(address.is_ipv4(), |latest| latest.is_ipv4() == address.is_ipv4());
        match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE) => Failure::Missed(Miss::Descriptors),
            Some(Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) if family_works => Failure::Missed(Miss::Ports),
            Some(Errno::CONNREFUSED) => {
                Failure::because(failure::CONNECTION_REFUSED, format_args!("nothing listens on {address}"))
            }
            _ => Failure::because(failure::CONNECT, format_args!("{address}: {error}")),
        }
    }
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if descriptors::is_reserved(&socket) {
        return Err(Errno::MFILE.into());
    }
    socket.set_nodelay(true)?;
    socket.connect(address).await
}

fn unusable(error: NetworkError) -> Failure {
    let class = match &error {
        NetworkError::Unresolved { .. } => failure::DNS,
        NetworkError::Refused { .. } => failure::ADDRESS_REFUSED,
        NetworkError::Tls(_) => failure::TLS,
    };
    Failure::because(class, error)
}
