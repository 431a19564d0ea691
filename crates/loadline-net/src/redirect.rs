//! The request that a redirect leads to (RFC 9110 §15.4).

use bytes::Bytes;
use http::{Method, header};
use loadline_core::failure;

use crate::{Failure, Request};

pub const MOST_REDIRECTS: u32 = 10;

pub fn is_redirect(status: u16) -> bool {
    matches!(status, 301 | 302 | 303 | 307 | 308)
}

pub fn follow(request: &Request, status: u16, location: Option<&[u8]>) -> Result<Request, Failure> {
    let mut url = location
        .and_then(|location| request.url.join(&String::from_utf8_lossy(location)).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none())
        .ok_or_else(|| {
            Failure::because(failure::PROTOCOL, "a redirect has no http or https Location that can be followed")
        })?;
    url.set_fragment(None);
    let mut next = Request { url, ..request.clone() };
    if (status == 303 && request.method != Method::HEAD) || (status < 303 && request.method == Method::POST) {
        (next.method, next.body) = (Method::GET, Bytes::new());
        for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH, header::CONTENT_ENCODING] {
            next.headers.remove(name);
        }
    }
    if next.url.origin() != request.url.origin() {
        for name in [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, header::HOST] {
            next.headers.remove(name);
        }
    }
    Ok(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post() -> Request {
        let mut request = Request::new(Method::POST, "http://localhost:1/a/b".parse().unwrap());
        request.headers.insert(header::AUTHORIZATION, "secret".parse().unwrap());
        Request { body: "data".into(), ..request }
    }

    #[test]
    fn only_307_and_308_repeat_a_post() {
        for (status, method, body) in [(301, "GET", ""), (302, "GET", ""), (303, "GET", ""), (307, "POST", "data")] {
            let next = follow(&post(), status, Some(b"c?d#e")).unwrap();
            assert_eq!((next.method.as_str(), &next.body[..]), (method, body.as_bytes()));
            assert_eq!(next.url.as_str(), "http://localhost:1/a/c?d");
            assert!(next.headers.contains_key(header::AUTHORIZATION));
        }
    }

    #[test]
    fn credentials_stay_with_their_origin() {
        assert!(follow(&post(), 307, Some(b"http://localhost:2/")).unwrap().headers.is_empty());
        assert!(follow(&post(), 307, Some(b"file:///etc/passwd")).is_err());
        assert!(follow(&post(), 307, None).is_err());
    }
}
