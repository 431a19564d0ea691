//! How the gateway and the worker call other servers, and which ones they may call.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use serde::{Serialize, de::DeserializeOwned};
use url::{Host, Url};

use crate::extraction::Failure;

/// The most that is read of any page, reply or renderer output.
pub const MAX_BODY: usize = 8 << 20;

/// The base URL of a configured server.
#[derive(Debug, Clone)]
pub struct Upstream(Url);

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The host goes into the browser's resolver rules, where `*` and `,` have meanings.
        let plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        Url::parse(text)
            .ok()
            .filter(|url| url.scheme() == "http" && url.domain().is_none_or(plain) && !has_credentials(url))
            .filter(|url| url.query().is_none() && url.fragment().is_none())
            .map(Self)
            .ok_or("give a plain http:// address, such as http://127.0.0.1:8081")
    }
}

/// With no slash at the end, so that a path can follow.
impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl Upstream {
    /// Resolves `reference`, against `base` if there is one, and refuses all that is not on this server.
    pub fn admit(&self, base: Option<&Url>, reference: &str) -> Result<Url, Failure> {
        let url = Url::options().base_url(base).parse(reference).ok();
        // The scheme is checked too because a `blob:` URL has the origin of the URL inside it.
        url.filter(|url| url.scheme() == "http" && url.origin() == self.0.origin() && !has_credentials(url))
            .ok_or(Failure::Forbidden)
    }

    pub fn host_and_port(&self) -> (Host<&str>, u16) {
        (self.0.host().unwrap_or(Host::Domain("")), self.0.port().unwrap_or(80))
    }
}

fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Pools its connections, follows no redirect and obeys no proxy variable.
pub struct Client(legacy::Client<HttpConnector, Full<Bytes>>);

impl Client {
    pub fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
    }

    pub async fn get(&self, url: &Url) -> Result<Response<Bytes>, Failure> {
        self.send(Request::get(url.as_str()).body(Full::default())).await
    }

    /// Needs status 200 and JSON of the expected shape.
    pub async fn post<T: DeserializeOwned>(&self, url: &str, body: &impl Serialize) -> Result<T, Failure> {
        let body = serde_json::to_vec(body).map_err(|_| Failure::Upstream)?;
        let response = self.send(Request::post(url).header(CONTENT_TYPE, "application/json").body(body.into())).await?;
        match response.status() {
            StatusCode::OK => serde_json::from_slice(response.body()).map_err(|_| Failure::Upstream),
            _ => Err(Failure::Upstream),
        }
    }

    async fn send(&self, request: http::Result<Request<Full<Bytes>>>) -> Result<Response<Bytes>, Failure> {
        let request = request.map_err(|_| Failure::Unreachable)?;
        let (head, body) = self.0.request(request).await.map_err(|_| Failure::Unreachable)?.into_parts();
        match Limited::new(body, MAX_BODY).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(Failure::Extraction),
            Err(_) => Err(Failure::Unreachable),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_configured_origin_is_admitted() {
        let fixture: Upstream = "http://fixture:8081".parse().unwrap();
        let page = fixture.admit(None, "HTTP://Fixture:8081/site/small").unwrap();
        assert_eq!(fixture.admit(Some(&page), "large").unwrap().as_str(), "http://fixture:8081/site/large");
        for url in [
            "http://fixture:8082/",
            "https://fixture:8081/",
            "http://fixture.example:8081/",
            "http://fixture:8081@other.example/",
            "http://user@fixture:8081/",
            "//other.example/",
            "blob:http://fixture:8081/id",
            "file:///page.html",
        ] {
            assert_eq!(fixture.admit(Some(&page), url), Err(Failure::Forbidden), "{url}");
        }
        assert_eq!(fixture.admit(None, "--version"), Err(Failure::Forbidden));
    }

    #[test]
    fn an_upstream_is_a_plain_http_address() {
        assert_eq!("http://[::1]:8000/api/".parse::<Upstream>().unwrap().to_string(), "http://[::1]:8000/api");
        for text in ["fixture:8081", "https://fixture", "http://*", "http://a,b", "http://a/?b", "http://u:p@a", ""] {
            assert!(text.parse::<Upstream>().is_err(), "{text}");
        }
    }
}
