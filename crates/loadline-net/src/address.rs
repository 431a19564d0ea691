//! URLs as people type them, and the credentials that they may hold.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use url::Url;

/// A URL that can be sent, and the `user:password` that was written in it.
#[derive(Clone)]
pub struct Address {
    pub url: Url,
    pub credentials: Option<Vec<u8>>,
}

impl Address {
    /// A missing scheme means `http://`. Errors do not repeat the text, which may hold secrets.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = if has_scheme(text) { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let not_a_url = |why: &dyn std::fmt::Display| format!("{why}; write a URL such as http://localhost:8080/path");
        if text.starts_with(['/', '.']) {
            return Err(not_a_url(&"the host is missing"));
        }
        let mut url = parsed.map_err(|error| not_a_url(&error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("the scheme `{}` is not supported; use http:// or https://", url.scheme()));
        }
        if url.port() == Some(0) {
            return Err("nothing can listen on port 0; give the port of the service".into());
        }
        let credentials = (!url.username().is_empty() || url.password().is_some()).then(|| {
            percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or_default())).collect()
        });
        if credentials.is_some() {
            url.set_username("").and(url.set_password(None)).map_err(|()| not_a_url(&"the host is missing"))?;
        }
        url.set_fragment(None);
        Ok(Self { url, credentials })
    }
}

pub fn has_scheme(text: &str) -> bool {
    let is_scheme = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// The host and any port: the part of a URL that a report may show.
pub fn authority(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

pub fn basic_auth(credentials: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(credentials))
}
