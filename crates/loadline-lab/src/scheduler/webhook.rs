//! The callback on the wire: its body and signature, where it may go, and the connections that carry it.

use std::{
    collections::VecDeque,
    convert::Infallible,
    error::Error,
    net::{IpAddr, SocketAddr},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::body::Body;
use futures_util::stream;
use hmac::{Hmac, KeyInit, Mac};
use http::{Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use sha2::Sha256;
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use url::{Host, Position, Url};

/// A reply's body is read only so that its connection can be used again.
const MAX_REPLY: usize = 64 << 10;
const REPLY_PATIENCE: Duration = Duration::from_millis(250);
/// Shorter than servers' keep-alive times, so that a callback does not race with a close.
const MAX_IDLE: Duration = Duration::from_millis(900);

#[derive(Serialize)]
pub struct Payload<'a> {
    pub job_id: &'a str,
    pub job_name: &'a str,
    pub execution_id: String,
    #[serde(serialize_with = "whole_seconds")]
    pub scheduled_at: Timestamp,
    #[serde(serialize_with = "whole_seconds")]
    pub fired_at: Timestamp,
}

fn whole_seconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.0}"))
}

impl Payload<'_> {
    /// With Go's escapes, which catch a receiver that verifies the JSON that it has encoded again.
    fn encode(&self) -> serde_json::Result<String> {
        let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
        Ok(['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(serde_json::to_string(self)?, escape))
    }
}

fn sign(secret: &str, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    hex::encode(mac.chain_update(body).finalize().into_bytes())
}

pub struct Callback<'a> {
    pub url: &'a str,
    pub secret: &'a str,
    pub timeout: Duration,
    pub execution_id: String,
    pub attempt_id: String,
    pub payload: Payload<'a>,
    /// Past this, another instance may be about to own the execution.
    pub send_by: Instant,
    pub body_delay: Duration,
}

impl Callback<'_> {
    fn request(&self, url: &Url) -> Result<Request<Body>, Failure> {
        let (body, delay) = (self.payload.encode()?, self.body_delay);
        let request = Request::post(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, authority(url))
            .header(header::USER_AGENT, "Go-http-client/1.1")
            .header(header::CONTENT_LENGTH, body.len())
            .header(header::CONTENT_TYPE, "application/json")
            .header("x-cronlite-event-id", &self.attempt_id)
            .header("x-cronlite-execution-id", &self.execution_id)
            .header("x-cronlite-signature", sign(self.secret, &body))
            .header(header::ACCEPT_ENCODING, "gzip");
        if delay.is_zero() {
            return Ok(request.body(body.into())?);
        }
        Ok(request.body(Body::from_stream(stream::once(async move {
            sleep(delay).await;
            Ok::<_, Infallible>(body)
        })))?)
    }
}

#[derive(Debug)]
pub enum Answer {
    Status(u16),
    Timeout,
    Broken(String),
    /// The host has no address that may be called.
    Forbidden,
}

impl Answer {
    pub fn code_and_error(self) -> (u16, String) {
        match self {
            Self::Status(code) => (code, String::new()),
            Self::Timeout => (0, "timeout".into()),
            Self::Broken(cause) => (0, cause),
            Self::Forbidden => (0, ONLY_LOCAL.into()),
        }
    }
}

const ONLY_LOCAL: &str = "callbacks go only to loopback and private addresses";

fn may_call(address: IpAddr) -> bool {
    // A cloud metadata service, which unlike the others is not link-local.
    const METADATA: [u16; 8] = [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254];
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_private(),
        IpAddr::V6(v6) => v6.is_loopback() || (v6.is_unique_local() && v6.segments() != METADATA),
    }
}

/// What can be told from the text. A name's addresses are checked at each connection.
pub fn check_url(text: &str) -> Result<(), &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.as_str().parse::<Uri>().is_ok());
    let url = url.ok_or("the webhook URL must be a valid http:// URL")?;
    match url.host() {
        _ if !url.username().is_empty() || url.password().is_some() => Err("the webhook URL must hold no credentials"),
        Some(Host::Ipv4(v4)) if !may_call(v4.into()) => Err(ONLY_LOCAL),
        Some(Host::Ipv6(v6)) if !may_call(v6.into()) => Err(ONLY_LOCAL),
        _ => Ok(()),
    }
}

fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

type Failure = Box<dyn Error + Send + Sync>;

struct Idle {
    authority: String,
    sender: SendRequest<Body>,
    since: Instant,
}

/// Keeps its own connections, so that the lease can be checked between connecting and sending.
pub struct Courier {
    idle: Mutex<VecDeque<Idle>>,
    max_idle: usize,
}

impl Courier {
    pub fn new(max_idle: usize) -> Self {
        Self { idle: Mutex::default(), max_idle }
    }

    /// `None` if it was too late to send.
    pub async fn send(&self, callback: Callback<'_>) -> Option<Answer> {
        let exchange = async {
            let url = Url::parse(callback.url)?;
            let request = callback.request(&url)?;
            let Some(mut sender) = self.connection(&url).await? else { return Ok(Err(Some(Answer::Forbidden))) };
            if Instant::now() >= callback.send_by {
                return Ok(Err(None));
            }
            Ok::<_, Failure>(Ok((sender.send_request(request).await?, sender, url)))
        };
        let (response, mut sender, url) = match timeout(callback.timeout, exchange).await {
            Ok(Ok(Ok(answered))) => answered,
            Ok(Ok(Err(unsent))) => return unsent,
            Ok(Err(cause)) => return Some(Answer::Broken(cause.to_string())),
            Err(_) => return Some(Answer::Timeout),
        };
        let status = response.status().as_u16();
        let reusable =
            async { Limited::new(response, MAX_REPLY).collect().await.is_ok() && sender.ready().await.is_ok() };
        if timeout(REPLY_PATIENCE, reusable).await == Ok(true) {
            let mut idle = self.idle();
            idle.truncate(self.max_idle - 1);
            idle.push_front(Idle { authority: authority(&url).into(), sender, since: Instant::now() });
        }
        Some(Answer::Status(status))
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<Idle>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reuse(&self, url: &Url) -> Option<SendRequest<Body>> {
        let mut idle = self.idle();
        while idle.pop_back_if(|oldest| oldest.since.elapsed() > MAX_IDLE).is_some() {}
        let found = idle.iter().position(|idle| idle.authority == authority(url) && idle.sender.is_ready())?;
        idle.remove(found).map(|idle| idle.sender)
    }

    /// `None` if the host has no address that may be called.
    async fn connection(&self, url: &Url) -> Result<Option<SendRequest<Body>>, Failure> {
        if let Some(sender) = self.reuse(url) {
            return Ok(Some(sender));
        }
        let host = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        let allowed: Vec<SocketAddr> = lookup_host(host).await?.filter(|address| may_call(address.ip())).collect();
        if allowed.is_empty() {
            return Ok(None);
        }
        let stream = TcpStream::connect(&*allowed).await?;
        stream.set_nodelay(true)?;
        let (sender, driver) = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Some(sender))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_and_signature_are_those_of_a_real_cronlite() {
        let time = "2027-01-02T06:47:50.927409Z".parse().unwrap();
        let mut payload = Payload {
            job_id: "dabd4f96-c73b-4019-9d79-4abe6d7a1edf",
            job_name: "demo",
            execution_id: "46629c50-357e-464c-ab69-8ef9f8272783".into(),
            scheduled_at: time,
            fired_at: time,
        };
        let signature = sign("s3cret", &payload.encode().unwrap());
        assert_eq!(signature, "745b801f67c47b0474cdf5a863939e8dadf52396260fd3c169ecc87d9ea78bbf");
        payload.job_name = "<&";
        assert!(payload.encode().unwrap().contains(r#""job_name":"\u003c\u0026""#));
    }

    #[test]
    fn only_loopback_and_private_addresses_may_be_called() {
        for host in ["127.0.0.1", "10.1.2.3", "172.17.0.1", "[::1]", "[fd12::1]", "[::ffff:127.0.0.1]", "receiver"] {
            assert_eq!(check_url(&format!("http://{host}:9090/hook")), Ok(()), "{host}");
        }
        let link_local = ["169.254.1.1", "0xa9fe0101", "[fe80::1]", "[::ffff:169.254.1.1]"];
        for host in link_local.into_iter().chain(["192.0.2.1", "0.0.0.0", "224.0.0.1", "[::]", "[fd00:ec2::254]"]) {
            assert_eq!(check_url(&format!("http://{host}/")), Err(ONLY_LOCAL), "{host}");
        }
        for url in ["", "ftp://receiver/", "https://receiver/", "http://user:word@receiver/"] {
            assert!(check_url(url).is_err(), "{url}");
        }
    }
}
