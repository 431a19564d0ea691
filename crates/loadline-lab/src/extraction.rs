//! The `POST /extract` exchange between a gateway and a worker.

use http::StatusCode;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct PageRequest {
    pub url: String,
    #[serde(default)]
    pub js_render: bool,
}

/// Sent with status 200 whether or not it succeeded.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extraction {
    markdown: String,
    success: bool,
    error: Option<String>,
}

impl From<Result<String, Failure>> for Extraction {
    fn from(result: Result<String, Failure>) -> Self {
        match result {
            Ok(markdown) => Self { markdown, success: true, error: Some(String::new()) },
            Err(failure) => Self { markdown: String::new(), success: false, error: Some(failure.name().into()) },
        }
    }
}

impl Extraction {
    /// A worker's free text may hold the URL, so all that is not a category becomes `Extraction`.
    pub fn into_markdown(self) -> Result<String, Failure> {
        if self.success {
            return Ok(self.markdown);
        }
        let named = Failure::CATEGORIES.into_iter().find(|failure| self.error.as_deref() == Some(failure.name()));
        Err(named.unwrap_or(Failure::Extraction))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    NotFound,
    Forbidden,
    RobotsDenied,
    RateLimited,
    Timeout,
    Unreachable,
    Upstream,
    Extraction,
    /// The worker's own; a gateway passes on neither.
    NoRenderer,
    InvalidRequest,
}

impl Failure {
    const CATEGORIES: [Self; 7] = [
        Self::NotFound,
        Self::Forbidden,
        Self::RobotsDenied,
        Self::RateLimited,
        Self::Timeout,
        Self::Unreachable,
        Self::Upstream,
    ];

    pub fn name(self) -> &'static str {
        self.on_the_wire().0
    }

    /// What a gateway answers with.
    pub fn status(self) -> StatusCode {
        self.on_the_wire().1
    }

    fn on_the_wire(self) -> (&'static str, StatusCode) {
        match self {
            Self::NotFound => ("not_found", StatusCode::NOT_FOUND),
            Self::Forbidden => ("forbidden", StatusCode::FORBIDDEN),
            Self::RobotsDenied => ("robots_denied", StatusCode::FORBIDDEN),
            Self::RateLimited => ("rate_limited", StatusCode::TOO_MANY_REQUESTS),
            Self::Timeout => ("timeout", StatusCode::GATEWAY_TIMEOUT),
            Self::Unreachable => ("unreachable", StatusCode::BAD_GATEWAY),
            Self::Upstream => ("upstream_error", StatusCode::BAD_GATEWAY),
            Self::Extraction => ("extraction_failed", StatusCode::INTERNAL_SERVER_ERROR),
            Self::NoRenderer => ("no renderer", StatusCode::INTERNAL_SERVER_ERROR),
            Self::InvalidRequest => ("invalid request", StatusCode::BAD_REQUEST),
        }
    }
}
