//! `serve worker`: a stand-in for Searchbase's workers, which turn a page into Markdown.

mod process_tree;
mod renderer;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    routing::{get, post},
};
use bytes::Bytes;
use clap::value_parser;
use futures_util::future::BoxFuture;
use htmd::HtmlToMarkdown;
use http::{StatusCode, header::LOCATION};
use loadline_core::units::parse_positive_duration;
use serde_json::json;
use tokio::{sync::Semaphore, time::timeout};
use url::Url;

use crate::{
    Listen,
    extraction::{Extraction, Failure, PageRequest},
    listen::Listener,
    upstream::{Client, Upstream},
};
pub use renderer::find_browser;
use renderer::{Choice, Renderer};

const MAX_REQUEST: usize = 32 << 10;
const MAX_REDIRECTS: usize = 5;
/// Bounds the memory in pages, and the connections to the fixture, when no browser is asked for.
const MAX_PLAIN_FETCHES: usize = 64;

#[derive(Debug, Clone, clap::Args)]
pub struct WorkerArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// The fixture: the only site that may be fetched
    #[arg(long, value_name = "URL", env = "FIXTURE_PUBLIC_URL", default_value = "http://127.0.0.1:8081")]
    fixture: Upstream,
    /// What runs JavaScript: `auto` (Chromium, if it is on PATH), `none`, or a command that prints the page's HTML,
    /// such as 'lightpanda fetch --dump html {url}'
    #[arg(long, value_name = "COMMAND", default_value = "auto")]
    renderer: Choice,
    /// Run Chromium without its sandbox, as is always done for root; most containers need this
    #[arg(long)]
    no_sandbox: bool,
    /// How many renderers run at once; other requests wait their turn
    #[arg(long, value_name = "N", env = "LIGHTPANDA_WORKER_CONCURRENCY", default_value_t = 4)]
    #[arg(value_parser = value_parser!(u8).range(1..=128))]
    concurrency: u8,
    /// The deadline for a request, its wait included
    #[arg(long, value_name = "D", default_value = "30s", value_parser = parse_positive_duration)]
    timeout: Duration,
}

struct Worker {
    client: Client,
    fixture: Upstream,
    renderer: Option<Renderer>,
    converter: HtmlToMarkdown,
    renders: Semaphore,
    plain_fetches: Semaphore,
    deadline: Duration,
}

pub(crate) fn start(args: WorkerArgs, listener: Listener) -> BoxFuture<'static, ()> {
    let renderer = Renderer::new(args.renderer, &args.fixture, args.no_sandbox);
    let health = Json(json!({"status": "ok", "renderer": renderer.is_some()}));
    let worker = Worker {
        client: Client::new(),
        fixture: args.fixture,
        renderer,
        converter: HtmlToMarkdown::builder().skip_tags(vec!["head", "script", "style"]).build(),
        renders: Semaphore::new(args.concurrency.into()),
        plain_fetches: Semaphore::new(MAX_PLAIN_FETCHES),
        deadline: args.timeout,
    };
    let router = Router::new().route("/extract", post(extract)).route("/healthz", get(health));
    listener.route(router.with_state(Arc::new(worker)))
}

async fn extract(State(worker): State<Arc<Worker>>, body: Body) -> (StatusCode, Json<Extraction>) {
    let body = to_bytes(body, MAX_REQUEST).await.unwrap_or_default();
    let Some(page) = serde_json::from_slice(&body).ok().filter(|page: &PageRequest| !page.url.is_empty()) else {
        return (Failure::InvalidRequest.status(), Json(Err(Failure::InvalidRequest).into()));
    };
    let result = timeout(worker.deadline, worker.markdown(&page)).await.unwrap_or(Err(Failure::Timeout));
    (StatusCode::OK, Json(result.into()))
}

impl Worker {
    async fn markdown(&self, page: &PageRequest) -> Result<String, Failure> {
        let url = self.fixture.admit(None, &page.url)?;
        let html = if page.js_render {
            let renderer = self.renderer.as_ref().ok_or(Failure::NoRenderer)?;
            let _turn = self.renders.acquire().await;
            // A renderer reports no status and may follow any redirect, so it is given only a page known to be good.
            let (url, _) = self.download(url).await?;
            renderer.render(&url).await?.into()
        } else {
            let _turn = self.plain_fetches.acquire().await;
            self.download(url).await?.1
        };
        let markdown = self.converter.convert(&*String::from_utf8_lossy(&html));
        markdown.ok().filter(|markdown| !markdown.trim().is_empty()).ok_or(Failure::Extraction)
    }

    /// Gives the page and the URL that the redirects ended at.
    async fn download(&self, mut url: Url) -> Result<(Url, Bytes), Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.client.get(&url).await?;
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            match (response.status().as_u16(), location) {
                (200..=299, _) => return Ok((url, response.into_body())),
                (301..=303 | 307 | 308, Some(location)) => url = self.fixture.admit(Some(&url), location)?,
                (401 | 403, _) => return Err(Failure::Forbidden),
                (404 | 410, _) => return Err(Failure::NotFound),
                (429, _) => return Err(Failure::RateLimited),
                _ => break,
            }
        }
        Err(Failure::Upstream)
    }
}
