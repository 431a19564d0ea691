//! The MCP tools, which both transports offer.

use rmcp::{
    ErrorData,
    model::{JsonObject, Tool},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::backend::{Backend, Hit, Search};
use crate::extraction::PageRequest;

pub const SERVER_NAME: &str = "loadline-gateway";
pub const SERVER_VERSION: &str = env!("CARGO_PKG_VERSION");

/// A tool's one text item. `Err` is a result with `isError`, not a JSON-RPC error.
pub type Text = Result<String, String>;

pub fn list() -> Vec<Tool> {
    let (text, count) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 0}));
    let search = json!({
        "query": text, "limit": count, "engine": text, "region": text, "timelimit": text, "safesearch": text,
        "page": count,
    });
    let fetch = json!({"url": text, "js_render": {"type": "boolean"}});
    vec![
        Tool::new("web_search", "Search the fixture", schema(search, "query")),
        Tool::new("fetch_url", "Fetch one of the fixture's pages as Markdown", schema(fetch, "url")),
    ]
}

fn schema(properties: Value, required: &str) -> JsonObject {
    let fields = [("type", json!("object")), ("properties", properties), ("required", json!([required]))];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub async fn call(backend: &Backend, name: &str, arguments: Option<JsonObject>) -> Result<Text, ErrorData> {
    match name {
        "web_search" => match read::<Search>(arguments) {
            Ok(search) if search.query.is_empty() => Ok(Err("query is required".into())),
            Ok(search) => match backend.search(search).await {
                Ok(hits) => Ok(Ok(hits.iter().map(show_hit).collect())),
                Err(_) => Err(ErrorData::internal_error("search provider failed", None)),
            },
            Err(invalid) => Ok(Err(invalid)),
        },
        "fetch_url" => Ok(fetch(backend, arguments).await),
        _ => Err(ErrorData::invalid_params("no such tool; there are web_search and fetch_url", None)),
    }
}

async fn fetch(backend: &Backend, arguments: Option<JsonObject>) -> Text {
    let page: PageRequest = read(arguments)?;
    let markdown = backend.fetch(&page).await.map_err(|failure| format!("Failed to fetch URL: {}", failure.name()))?;
    Ok(format!("## Content from {}\n\n{markdown}", page.url))
}

fn read<T: DeserializeOwned>(arguments: Option<JsonObject>) -> Result<T, String> {
    serde_json::from_value(arguments.unwrap_or_default().into()).map_err(|error| format!("invalid arguments: {error}"))
}

fn show_hit(Hit { title, url, snippet }: &Hit) -> String {
    format!("## {title}\n**URL:** {url}\n**Snippet:** {snippet}\n---\n\n")
}
