//! What all load threads share: connection settings, name resolution, the address guard and TLS.
//!
//! Connections are always direct. Proxy variables are ignored, since a proxy's limit would pass for the target's.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    net::{SocketAddr, ToSocketAddrs, UdpSocket},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::{Duration, Instant},
};

use rustls::ClientConfig;
use url::{Host, Url};

use crate::{Connections, Reach, Refusal, guard::is_this_machine, lock, tls};

/// A name is resolved again after this long, so that load follows a service's addresses.
pub(crate) const ADDRESS_LIFETIME: Duration = Duration::from_secs(5);
const DEFAULT_MAX_BODY: u64 = 64 << 20;
/// Redirects can lead to any number of addresses; the report lists this many.
const MOST_LISTED: usize = 64;

type Lookup = dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync;

#[derive(Debug, thiserror::Error)]
pub enum NetworkError {
    #[error(
        "cannot resolve `{host}` ({cause}); check the name, or give its address with --resolve {host}:{port}:ADDRESS"
    )]
    Unresolved { host: String, port: u16, cause: io::Error },
    #[error("refusing `{host}`: {refusal}")]
    Refused { host: String, refusal: Refusal },
    #[error("{0}")]
    Tls(String),
}

pub struct Network {
    pub settings: Connections,
    reach: Reach,
    /// False on a generator whose loopback is not that of the user's machine.
    shares_loopback: bool,
    lookup: Arc<Lookup>,
    /// Loading the system's roots takes longer than the rest of start-up, so it waits for an `https` URL.
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    names: HashMap<(String, u16), (Instant, Vec<SocketAddr>)>,
    addresses: BTreeSet<SocketAddr>,
    protocols: BTreeSet<&'static str>,
}

impl Network {
    /// `local` is how far requests may go unless the settings allow non-local addresses.
    pub fn new(settings: Connections, local: Reach) -> Self {
        Self {
            reach: if settings.allow_non_local { Reach::Anywhere } else { local },
            shares_loopback: true,
            settings,
            lookup: Arc::new(|host, port| Ok((host, port).to_socket_addrs()?.collect())),
            tls: OnceLock::new(),
            seen: Mutex::default(),
        }
    }

    pub fn sharing_loopback(self, shares_loopback: bool) -> Self {
        Self { shares_loopback, ..self }
    }

    /// Replaces the system's resolver.
    pub fn with_lookup(
        self,
        lookup: impl Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        Self { lookup: Arc::new(lookup), ..self }
    }

    /// Refuses, before anything is sent, a URL that no request could be sent to. Returns its addresses.
    pub async fn vet(&self, url: &Url) -> Result<Vec<SocketAddr>, NetworkError> {
        if url.scheme() == "https" {
            self.tls()?;
        }
        self.resolve(url).await
    }

    /// The only source of addresses to connect to, so every connection has passed the guard.
    pub async fn resolve(&self, url: &Url) -> Result<Vec<SocketAddr>, NetworkError> {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        let pinned = self.settings.resolve.iter().find(|pin| pin.port == port && (pin.host == host || pin.host == "*"));
        let mut addresses = match (pinned, url.host()) {
            (Some(pin), _) => pin.addresses.iter().map(|&address| SocketAddr::new(address, port)).collect(),
            (None, Some(Host::Ipv4(address))) => vec![(address, port).into()],
            (None, Some(Host::Ipv6(address))) => vec![(address, port).into()],
            (None, _) => self.look_up(host, port).await.map_err(|cause| NetworkError::Unresolved {
                host: host.to_owned(),
                port,
                cause,
            })?,
        };
        for address in &addresses {
            match Self::is_loopback(*address) && !self.shares_loopback {
                true => Err(Refusal::ForeignLoopback(address.ip())),
                false => self.reach.admit(address.ip()),
            }
            .map_err(|refusal| NetworkError::Refused { host: host.to_owned(), refusal })?;
        }
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    async fn look_up(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let key = (host.to_owned(), port);
        if let Some((_, addresses)) = self.seen().names.get(&key).filter(|(at, _)| at.elapsed() < ADDRESS_LIFETIME) {
            return Ok(addresses.clone());
        }
        let (lookup, name) = (self.lookup.clone(), key.0.clone());
        let addresses = tokio::task::spawn_blocking(move || lookup(&name, port)).await??;
        let mut seen = self.seen();
        seen.names.retain(|_, (at, _)| at.elapsed() < ADDRESS_LIFETIME);
        seen.names.insert(key, (Instant::now(), addresses.clone()));
        Ok(addresses)
    }

    pub fn tls(&self) -> Result<Arc<ClientConfig>, NetworkError> {
        let config = self.tls.get_or_init(|| tls::configure(&self.settings.tls, self.settings.version));
        config.clone().map_err(NetworkError::Tls)
    }

    pub fn max_body(&self) -> u64 {
        self.settings.max_body.unwrap_or(DEFAULT_MAX_BODY)
    }

    pub(crate) fn connected(&self, address: SocketAddr, protocol: &'static str) {
        let mut seen = self.seen();
        if seen.addresses.len() < MOST_LISTED {
            seen.addresses.insert(address);
        }
        seen.protocols.insert(protocol);
    }

    /// The addresses that connections have been made to.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.seen().addresses.iter().copied().collect()
    }

    pub fn protocols(&self) -> Vec<&'static str> {
        self.seen().protocols.iter().copied().collect()
    }

    pub fn is_loopback(address: SocketAddr) -> bool {
        is_this_machine(address.ip())
    }

    /// Whether it belongs to any interface of this machine. Nothing is sent.
    pub fn is_own(address: SocketAddr) -> bool {
        Self::is_loopback(address) || UdpSocket::bind((address.ip(), 0)).is_ok()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.seen)
    }
}
