//! Searching and fetching, whichever protocol asked.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{
    extraction::{Extraction, Failure, PageRequest},
    upstream::{Client, Upstream},
};

/// Read under the gateway's field names, and written under the provider's.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Search {
    pub query: String,
    #[serde(rename(serialize = "max_results"), skip_serializing_if = "is_unset")]
    limit: u32,
    #[serde(rename(serialize = "backend"), skip_serializing_if = "is_unset")]
    engine: String,
    #[serde(skip_serializing_if = "is_unset")]
    region: String,
    #[serde(skip_serializing_if = "is_unset")]
    timelimit: String,
    safesearch: String,
    #[serde(skip_serializing_if = "is_unset")]
    page: u32,
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Search {
    fn normalized(mut self) -> Self {
        if self.safesearch.is_empty() {
            self.safesearch = "moderate".into();
        }
        let known = ["d", "w", "m", "y", "day", "week", "month", "year"].contains(&self.timelimit.as_str());
        self.timelimit.truncate(usize::from(known));
        self
    }
}

/// Read under the provider's field names, and written under the gateway's.
#[derive(Debug, Deserialize, Serialize)]
pub struct Hit {
    pub title: String,
    #[serde(rename(deserialize = "href"))]
    pub url: String,
    #[serde(rename(deserialize = "body"))]
    pub snippet: String,
}

pub struct Backend {
    client: Client,
    fixture: Upstream,
    search_url: String,
    extract_url: String,
    deadline: Duration,
}

impl Backend {
    pub fn new(fixture: Upstream, worker: &Upstream, deadline: Duration) -> Self {
        let (search_url, extract_url) = (format!("{fixture}/search/text"), format!("{worker}/extract"));
        Self { client: Client::new(), fixture, search_url, extract_url, deadline }
    }

    pub async fn search(&self, search: Search) -> Result<Vec<Hit>, Failure> {
        #[derive(Deserialize)]
        struct Reply {
            results: Vec<Hit>,
        }
        let reply = timeout(self.deadline, self.client.post::<Reply>(&self.search_url, &search.normalized())).await;
        Ok(reply.map_err(|_| Failure::Timeout)??.results)
    }

    pub async fn fetch(&self, page: &PageRequest) -> Result<String, Failure> {
        // The worker gets the URL as it was checked, so that a parser of another make cannot read another host in it.
        let page = PageRequest { url: self.fixture.admit(None, &page.url)?.into(), js_render: page.js_render };
        let reply = timeout(self.deadline, self.client.post::<Extraction>(&self.extract_url, &page)).await;
        reply.map_err(|_| Failure::Timeout)?.map_err(|_| Failure::Extraction)?.into_markdown()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_search_is_put_in_the_providers_terms() {
        let translate = |search: Value| json!(serde_json::from_value::<Search>(search).unwrap().normalized());
        assert_eq!(
            translate(json!({"query": "q", "limit": 0, "timelimit": "decade"})),
            json!({"query": "q", "safesearch": "moderate"})
        );
        assert_eq!(
            translate(json!({"query": "q", "limit": 3, "engine": "e", "timelimit": "week", "safesearch": "off"})),
            json!({"query": "q", "max_results": 3, "backend": "e", "timelimit": "w", "safesearch": "off"})
        );
    }
}
