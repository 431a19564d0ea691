//! A request whose response is a stream of server-sent events, and where that stream ends.

use std::{num::NonZero, time::Duration};

use loadline_core::units::parse_positive_duration;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    http::RequestTemplate,
    template::Scope,
    yaml::{Fault, Text},
};

#[derive(Debug, Clone)]
pub struct SseStream {
    pub request: RequestTemplate,
    pub until: Until,
}

/// The first of these to be met ends the stream. With none, the server ends it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Until {
    pub events: Option<NonZero<u64>>,
    /// Counted from the first event.
    pub duration: Option<Duration>,
    /// The data or the name of an event that is not itself counted.
    pub marker: Option<String>,
}

/// Where an `sse` stream ends: at the first of these to be met. By default, where the server ends it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct UntilSpec {
    /// After this many events.
    events: Option<Text>,
    /// This long after the first event.
    duration: Option<Text>,
    /// At the event with this data or this name, such as "[DONE]".
    marker: Option<Text>,
}

impl UntilSpec {
    pub fn compile(&self, scope: &Scope) -> Result<Until, Fault> {
        Ok(Until {
            events: scope.setting(&self.events, parse_count)?,
            duration: scope.setting(&self.duration, parse_positive_duration)?,
            marker: scope.setting(&self.marker, parse_marker)?,
        })
    }
}

pub(crate) fn parse_count(text: &str) -> Result<NonZero<u64>, &'static str> {
    text.parse().map_err(|_| "give a whole number of events, 1 or more")
}

pub(crate) fn parse_marker(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("give the data or the name of the last event, such as [DONE]") } else { Ok(text.into()) }
}

impl SseStream {
    pub fn new(request: RequestTemplate, until: Until) -> Self {
        Self { request: request.accepting("text/event-stream"), until }
    }
}
