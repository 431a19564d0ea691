//! The cookies of one run of an operation (RFC 6265).

use cookie_store::CookieStore;
use http::{HeaderValue, header};
use loadline_net::{Request, Response};
use url::Url;

#[derive(Default)]
pub struct Jar(CookieStore);

impl Jar {
    pub fn store(&mut self, response: &Response, url: &Url) {
        for value in response.values("set-cookie") {
            // A malformed cookie, or one for another site, is ignored, as a browser would.
            let _ = self.0.parse(&String::from_utf8_lossy(value), url);
        }
    }

    /// The request with its cookies, if any apply. A cookie that the plan sets itself is kept, unless the
    /// server has replaced it.
    pub fn attach(&self, request: &Request) -> Option<Box<Request>> {
        let mut cookies = Some(self.0.matches(&request.url)).filter(|cookies| !cookies.is_empty())?;
        cookies.sort_by_key(|cookie| (std::cmp::Reverse(cookie.path.len()), cookie.name()));
        let own =
            request.headers.get_all(header::COOKIE).iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
        let own = own.flat_map(|value| value.split(';')).map(str::trim);
        let own = own.filter(|pair| cookies.iter().all(|cookie| pair.split('=').next() != Some(cookie.name())));
        let given = cookies.iter().map(|cookie| format!("{}={}", cookie.name(), cookie.value()));
        let pairs: Vec<_> = own.map(String::from).chain(given).collect();
        let mut request = Box::new(request.clone());
        request.headers.insert(header::COOKIE, HeaderValue::try_from(pairs.join("; ")).ok()?);
        Some(request)
    }
}
