//! A request whose response is a stream of server-sent events, and where that stream ends.

mod events;
mod parser;
mod reading;

use std::{num::NonZero, time::Duration};

use loadline_config::{
    http::{HttpSpec, RequestTemplate},
    template::Scope,
    yaml::{At, Short, Text, YamlError},
};
use loadline_core::{failure::Described, failure_classes, record::Unit, tally::Timing, units::parse_positive_duration};
use loadline_net::{Failure, Trace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::parser::{Parser, SseEvent};
use super::{
    FromSpec, Protocol,
    http::{self, Body},
};
use crate::{
    Step,
    executor::{Executor, OperationRun},
};

pub(super) use self::events::{Events, MEDIA_TYPE, broken, is_event_stream};

failure_classes! {
    NOT_EVENT_STREAM = "not_event_stream":
        "the response was not text/event-stream; check the URL, and ask the service to stream";
    EVENT_TOO_LARGE = "event_too_large": "an event passed the size limit or never ended; --max-body sets that limit";
    NO_EVENTS = "no_events": "the stream ended without an event; heartbeats do not count";
    STREAM_ENDED_EARLY = "stream_ended_early":
        "the stream closed before its reply or its stated end; look for a crash or a proxy's timeout";
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SseStream {
    pub request: RequestTemplate,
    pub until: StreamEnd,
}

/// The first of these to be met ends the stream. With none, the server ends it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamEnd {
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
    pub fn compile(&self, scope: &Scope) -> Result<StreamEnd, YamlError> {
        Ok(StreamEnd {
            events: scope.setting(&self.events, parse_count)?,
            duration: scope.setting(&self.duration, parse_positive_duration)?,
            marker: scope.setting(&self.marker, parse_marker)?,
        })
    }
}

pub fn parse_count(text: &str) -> Result<NonZero<u64>, &'static str> {
    text.parse().map_err(|_| "give a whole number of events, 1 or more")
}

pub fn parse_marker(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("give the data or the name of the last event, such as [DONE]") } else { Ok(text.into()) }
}

impl SseStream {
    pub fn new(request: RequestTemplate, until: StreamEnd) -> Self {
        Self { request: request.accepting(MEDIA_TYPE), until }
    }
}

impl FromSpec for SseStream {
    type Spec = Short<HttpSpec>;

    fn from_spec(spec: &At<Self::Spec>, scope: &Scope) -> Result<Self, YamlError> {
        Ok(Self::new(RequestTemplate::compile(spec, scope)?, StreamEnd::default()))
    }
}

impl Protocol for SseStream {
    type Shared = ();
    type Local = ();

    const UNIT: Unit = Unit::Streams;
    const CLASSES: Described = CLASSES;
    const TIMINGS: &[Timing] = &[Timing::FirstEvent, Timing::EventGap];

    fn request(&self) -> Option<&RequestTemplate> {
        Some(&self.request)
    }

    async fn run(
        &self,
        executor: &Executor,
        step: &Step,
        trace: &Trace,
        run: &mut OperationRun<'_>,
    ) -> Result<(), Failure> {
        let (response, _) = http::exchange(&self.request, Body::LeftUnread, executor, step, trace, run).await?;
        // Boxed, so that a plain request does not carry a stream's state.
        Box::pin(reading::read(response, &self.until, executor, step, trace, run)).await
    }

    fn listening_time(&self) -> Option<Duration> {
        self.until.duration
    }

    fn check_can_idle(&self) -> Result<(), &'static str> {
        (self.until == StreamEnd::default())
            .then_some(())
            .ok_or("an idle stream is held to the end of its stage; remove `until`")
    }
}
