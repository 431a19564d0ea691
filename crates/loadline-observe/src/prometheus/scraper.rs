//! Fetches pages through the guarded client: bounded in time and size, and once per period however many read them.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, header};
use jiff::Timestamp;
use loadline_core::failure;
use loadline_net::{Address, Client, Connections, Failure, Network, NetworkError, Reach, Request, Trace, basic_auth};
use tokio::{sync::Mutex, time::timeout};
use url::Url;

use super::page::Page;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MIB: u64 = 32;

/// Holds nothing that the exporter said, since it ends up in reports.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum ScrapeError {
    #[error("it answered with HTTP status {0}; check the URL and that the service is running")]
    Status(u16),
    #[error("it gave no whole answer in {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("its page is larger than {MAX_MIB} MiB")]
    TooLarge,
    #[error("the request failed ({0}); check the URL and that it is running")]
    Failed(String),
}

impl From<Failure> for ScrapeError {
    fn from(failure: Failure) -> Self {
        match failure.class() {
            class if class == failure::RESPONSE_TOO_LARGE => Self::TooLarge,
            _ if matches!(failure, Failure::Missed(_)) => Self::Failed(failure.to_string()),
            class => Self::Failed(class.to_string()),
        }
    }
}

impl From<ScrapeError> for String {
    fn from(error: ScrapeError) -> Self {
        error.to_string()
    }
}

/// The latest scrape of a URL, and how long after the epoch it began.
type Latest = Mutex<Option<(Duration, Result<Rc<Page>, ScrapeError>)>>;

pub(crate) struct Scraper {
    network: Arc<Network>,
    client: Client,
    /// Scrape times count from here, so that a step of the wall clock changes no rate.
    epoch: (Instant, Timestamp),
    latest: RefCell<HashMap<Url, Rc<Latest>>>,
}

impl Scraper {
    /// Takes over how hosts are found, trusted and guarded, but not how the load shapes its connections.
    pub fn new(connections: Connections) -> Self {
        let Connections { tls, resolve, allow_non_local, .. } = connections;
        let settings =
            Connections { tls, resolve, allow_non_local, max_body: Some(MAX_MIB << 20), ..Connections::default() };
        let network = Arc::new(Network::new(settings, Reach::Private));
        let client = Client::new(Arc::clone(&network));
        Self { network, client, epoch: (Instant::now(), Timestamp::now()), latest: RefCell::default() }
    }

    /// Refuses a URL that no scrape could go to.
    pub async fn vet(&self, url: &Url) -> Result<(), NetworkError> {
        self.network.vet(url).await.map(drop)
    }

    /// The page as scraped in the current period.
    pub async fn page(&self, url: &Url, period: Duration) -> Result<Rc<Page>, ScrapeError> {
        timeout(TIMEOUT, self.shared(url, period)).await.unwrap_or(Err(ScrapeError::Timeout))
    }

    async fn shared(&self, url: &Url, period: Duration) -> Result<Rc<Page>, ScrapeError> {
        let tick = |time: Duration| time.as_nanos() / period.as_nanos();
        let asked = self.epoch.0.elapsed();
        let latest = Rc::clone(self.latest.borrow_mut().entry(url.clone()).or_default());
        let mut latest = latest.lock().await;
        if let Some((_, page)) = latest.as_ref().filter(|(began, _)| tick(*began) >= tick(asked)) {
            return page.clone();
        }
        let began = self.epoch.0.elapsed();
        let page = self.fetch(url).await.map(Rc::new);
        *latest = Some((began, page.clone()));
        page
    }

    async fn fetch(&self, url: &Url) -> Result<Page, ScrapeError> {
        let Address { url, credentials } = Address::parse(url.as_str()).map_err(ScrapeError::Failed)?;
        let mut request = Request::new(Method::GET, url);
        request.headers.insert(header::ACCEPT, HeaderValue::from_static("text/plain; version=0.0.4, */*; q=0.1"));
        let authorization = credentials.and_then(|credentials| basic_auth(&credentials).parse::<HeaderValue>().ok());
        request.headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let trace = Trace::default();
        let mut response = self.client.send(&request, &trace).await?;
        if response.status() != 200 {
            return Err(ScrapeError::Status(response.status()));
        }
        let scraped_at = self.epoch.1 + self.epoch.0.elapsed();
        Ok(Page { text: String::from_utf8_lossy(&response.bytes(&trace).await?).into_owned(), scraped_at })
    }
}
