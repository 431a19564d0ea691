//! `serve gateway`: a stand-in for Searchbase's gateway. One backend, behind REST and two MCP transports.

mod backend;
mod legacy_sse;
mod streamable;
mod tools;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use clap::{builder::BoolishValueParser, value_parser};
use futures_util::future::BoxFuture;
use http::StatusCode;
use loadline_core::units::parse_positive_duration;
use serde_json::json;

use crate::{Listen, extraction::PageRequest, fixture::refuse, listen::Listener, upstream::Upstream};
use backend::{Backend, Search};

const MAX_REQUEST: usize = 1 << 20;

#[derive(Debug, Clone, clap::Args)]
pub struct GatewayArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// The fixture: the search provider, and the only site that may be fetched
    #[arg(long, value_name = "URL", env = "SEARCHBASE_DDGS_PROVIDER_ADDRESS", default_value = "http://127.0.0.1:8081")]
    fixture: Upstream,
    /// The worker; give the fixture's address to measure the gateway alone
    #[arg(long, value_name = "URL", env = "SEARCHBASE_CRAWL_WORKER_ADDRESS", default_value = "http://127.0.0.1:8000")]
    worker: Upstream,
    /// The kind of search provider
    #[arg(long, env = "SEARCHBASE_SEARCH_PROVIDER", default_value = "ddgs", value_parser = ["ddgs"], hide = true)]
    search_provider: String,
    /// The deadline for a search or a fetch
    #[arg(long, value_name = "D", default_value = "30s", value_parser = parse_positive_duration)]
    timeout: Duration,
    /// Announce the legacy SSE message endpoint as an absolute URL on this base
    #[arg(long, value_name = "URL", env = "SEARCHBASE_ADDRESS", value_parser = parse_base)]
    public_url: Option<String>,
    /// Send a JSON-RPC ping on every legacy SSE stream at each interval
    #[arg(long, env = "SEARCHBASE_MCP_HEARTBEAT_ENABLED", value_parser = BoolishValueParser::new())]
    heartbeat: bool,
    /// Seconds between heartbeats
    #[arg(long, value_name = "SECONDS", env = "SEARCHBASE_MCP_HEARTBEAT_INTERVAL", default_value_t = 60)]
    #[arg(value_parser = value_parser!(u64).range(1..=86_400))]
    heartbeat_interval: u64,
}

/// Empty is the variable's way to say "none".
fn parse_base(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { text.parse().map(|base: Upstream| base.to_string()) }
}

pub(crate) fn start(args: GatewayArgs, listener: Listener) -> BoxFuture<'static, ()> {
    let backend = Arc::new(Backend::new(args.fixture, &args.worker, args.timeout));
    let heartbeat = args.heartbeat.then_some(Duration::from_secs(args.heartbeat_interval));
    let router = Router::new()
        .route("/api/v1/search", post(search))
        .route("/api/v1/fetch", post(fetch))
        .route("/api/v1/healthz", get("OK"))
        .route("/healthz", get("OK"))
        .with_state(backend.clone())
        .merge(streamable::routes(backend.clone(), listener.address))
        .merge(legacy_sse::routes(backend, args.public_url.unwrap_or_default(), heartbeat))
        .layer(DefaultBodyLimit::max(MAX_REQUEST));
    listener.route(router)
}

async fn search(State(backend): State<Arc<Backend>>, body: Bytes) -> Response {
    let Some(search) = serde_json::from_slice(&body).ok().filter(|search: &Search| !search.query.is_empty()) else {
        return refuse(StatusCode::BAD_REQUEST, "send a JSON object with a query");
    };
    match backend.search(search).await {
        Ok(hits) => Json(hits).into_response(),
        Err(_) => refuse(StatusCode::BAD_GATEWAY, "search provider failed"),
    }
}

async fn fetch(State(backend): State<Arc<Backend>>, body: Bytes) -> Response {
    let Some(page) = serde_json::from_slice(&body).ok().filter(|page: &PageRequest| !page.url.is_empty()) else {
        return refuse(StatusCode::BAD_REQUEST, "send a JSON object with a url");
    };
    match backend.fetch(&page).await {
        Ok(markdown) => {
            let mut reply = json!({"title": "", "url": page.url, "snippet": ""});
            if !markdown.is_empty() {
                reply["markdown"] = markdown.into();
            }
            Json(reply).into_response()
        }
        Err(failure) => refuse(failure.status(), failure.name()),
    }
}
