//! Server-sent events, read from a response as they arrive.

use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use loadline_core::failure;
use loadline_net::{Failure, Response, Trace};

use super::{Parser, SseEvent};
use crate::protocol::Held;

pub const MEDIA_TYPE: &str = "text/event-stream";

pub fn is_event_stream(response: &Response) -> bool {
    let media_type = response.header("content-type").and_then(|value| value.split(|byte| *byte == b';').next());
    media_type.is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(MEDIA_TYPE.as_bytes()))
}

/// A stream that breaks off has ended early, whichever protocol carried it.
pub fn broken(failure: Failure) -> Failure {
    let is_cut_off = [failure::TRUNCATED_BODY, failure::STREAM_RESET].contains(&failure.class());
    if is_cut_off { Failure::because(super::STREAM_ENDED_EARLY, failure.cause()) } else { failure }
}

pub struct Events {
    response: Response,
    parser: Parser,
    read_at: Instant,
}

impl Events {
    /// `limit` is the most bytes in one event.
    pub fn open(response: Response, limit: u64) -> Result<Self, Failure> {
        if is_event_stream(&response) {
            return Self::read(response, limit);
        }
        let found = String::from_utf8_lossy(response.header("content-type").unwrap_or(b"missing"));
        Err(Failure::because(super::NOT_EVENT_STREAM, format_args!("the content-type is {found}, not {MEDIA_TYPE}")))
    }

    /// For a response that is already known to be an event stream.
    pub fn read(response: Response, limit: u64) -> Result<Self, Failure> {
        if !response.codings().is_empty() {
            return Err(Failure::because(
                failure::DECODE,
                "a compressed event stream is not read; send no accept-encoding",
            ));
        }
        Ok(Self { response, parser: Parser::new(limit), read_at: Instant::now() })
    }

    /// `None` when the server has ended the stream. Safe to cancel.
    pub async fn next(&mut self, trace: &Trace) -> Result<Option<SseEvent>, Failure> {
        loop {
            if let Some(event) = self.parser.next_event()? {
                return Ok(Some(event));
            }
            let Some(chunk) = self.response.chunk(trace).await? else { return Ok(None) };
            self.read_at = Instant::now();
            self.parser.feed(chunk);
        }
    }

    /// When the latest event's last byte was read.
    pub fn read_at(&self) -> Instant {
        self.read_at
    }

    /// The id to resume from, and how long the server asks to be left alone first.
    pub fn resumption(&self) -> Option<(&[u8], Option<Duration>)> {
        Some((self.parser.last_id()?, self.parser.retry()))
    }

    /// Reads until the stream ends or breaks, and says how it did.
    pub async fn exhaust(&mut self) -> Failure {
        loop {
            match self.response.chunk(&Trace::default()).await {
                Ok(Some(_)) => {}
                Ok(None) => return Failure::because(super::STREAM_ENDED_EARLY, "the server ended the stream"),
                Err(failure) => return failure,
            }
        }
    }

    pub fn into_response(self) -> Response {
        self.response
    }
}

impl Held for Events {
    fn lost(&mut self) -> LocalBoxFuture<'_, Failure> {
        Box::pin(self.exhaust())
    }
}
