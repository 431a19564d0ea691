//! An SSE step, from the head of its response on.

use std::{
    cell::RefCell,
    fmt::Write,
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_config::check::Reply;
use loadline_core::{
    tally::{Counter, OperationTally, Timing},
    units::show_duration,
};
use loadline_net::{Failure, Response, Trace, too_large};
use serde::de::IgnoredAny;
use tokio::time::timeout_at;

use crate::{
    Step,
    executor::{Executor, OperationRun, Recorder},
    generator::ThreadStats,
    protocol::{
        http::checked_headers,
        sse::{self, Events, SseEvent, StreamEnd},
    },
};

/// Unless the limit on a body is set. Thousands of streams may each hold this much.
const MAX_EVENT: u64 = 1 << 20;
/// A probe keeps about this much of a stream to show.
const LOGGED_BYTES: usize = 16 << 10;

/// What has been read of one stream.
struct Reading {
    count: u64,
    latest: Instant,
    /// For checks: the events' data, as the items of a JSON array that is not closed yet.
    items: Option<Vec<u8>>,
    max_items: u64,
    /// For a probe: a line for each event.
    log: String,
}

/// While a stream is listened to for a set time, the target owes it nothing, so it is no backlog.
struct Listening<'a>(&'a RefCell<ThreadStats>);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().resume();
    }
}

pub(super) async fn read(
    response: Response,
    until: &StreamEnd,
    executor: &Executor,
    step: &Step,
    trace: &Trace,
    run: &mut OperationRun<'_>,
) -> Result<(), Failure> {
    let (headers, network) = (checked_headers(&response, step), &executor.context.network);
    let events = Events::open(response, network.settings.max_body.unwrap_or(MAX_EVENT))?;
    let mut body = Vec::new();
    if executor.is_held(step, run) {
        trace.stop(Instant::now());
        run.held = Some(Box::new(events));
    } else {
        let items = step.needs_body().then(Vec::new);
        let mut reading =
            Reading { count: 0, latest: run.due, items, max_items: network.max_body(), log: String::new() };
        follow(events, until, step.timeout.unwrap_or(executor.timeout), &mut reading, trace, run).await?;
        body = reading.items.map(|items| [items, b"]".into()].concat()).unwrap_or_default();
    }
    Ok(step.examine(Reply { headers: &headers, body: &body }, &mut run.values)?)
}

/// Stops the clock at the stream's end; or at its first event, if how long it lasts is our own choice.
async fn follow(
    mut events: Events,
    until: &StreamEnd,
    timeout: Duration,
    reading: &mut Reading,
    trace: &Trace,
    run: &mut OperationRun<'_>,
) -> Result<(), Failure> {
    let mut deadline = until.duration.map(|_| run.due + timeout);
    let mut _listening = None;
    loop {
        let next = match deadline {
            None => events.next(trace).await,
            Some(deadline) => match timeout_at(deadline.into(), events.next(trace)).await {
                Ok(next) => next,
                Err(_) if reading.count > 0 => return Ok(()),
                Err(_) => {
                    trace.stop(Instant::now());
                    return Err(Failure::Timeout);
                }
            },
        };
        let is_marker =
            |event: &SseEvent| until.marker.as_ref().is_some_and(|end| event.data == *end || event.name == *end);
        let event = match next.map_err(sse::broken)? {
            None if *until == StreamEnd::default() || reading.count == 0 => break,
            None => {
                return Err(Failure::because(
                    super::STREAM_ENDED_EARLY,
                    format_args!("after {} events", reading.count),
                ));
            }
            Some(event) if is_marker(&event) => break,
            Some(event) if event.is_heartbeat() => continue,
            Some(event) => event,
        };
        reading.take(&event, events.read_at(), run)?;
        if let (1, Some(duration)) = (reading.count, until.duration) {
            trace.stop(reading.latest);
            deadline = Some(reading.latest + duration);
            if let Recorder::Stats(stats, _) = run.recorder {
                stats.borrow_mut().pause();
                _listening = Some(Listening(stats));
            }
        }
        if until.events.is_some_and(|enough| reading.count == enough.get()) {
            break;
        }
    }
    if until.duration.is_none() {
        trace.stop(Instant::now());
    }
    events.into_response().release();
    if reading.count == 0 { Err(Failure::from(super::NO_EVENTS)) } else { Ok(()) }
}

impl Reading {
    fn take(&mut self, event: &SseEvent, at: Instant, run: &mut OperationRun<'_>) -> Result<(), Failure> {
        if let Recorder::Stats(stats, operation) = run.recorder {
            let mut stats = stats.borrow_mut();
            let OperationTally { tally, steps, .. } = stats.operation(operation);
            for tally in steps.get_mut(run.step).map(|step| &mut step.tally).into_iter().chain([tally]) {
                tally.time(if self.count == 0 { Timing::FirstEvent } else { Timing::EventGap }, at - self.latest);
                tally.add(Counter::Events, 1);
            }
        }
        let elapsed = at - run.due;
        if let Some(exchange) = run.log().and_then(|log| log.last_mut()).filter(|_| self.log.len() < LOGGED_BYTES) {
            let [name, data] = [&event.name, &event.data].map(|text| String::from_utf8_lossy(text));
            let _ = writeln!(self.log, "[{}] {name}: {data}", show_duration(elapsed));
            // At once, so that a stream which times out is still shown.
            exchange.body = Bytes::from(self.log.clone());
        }
        if let Some(items) = &mut self.items {
            items.push(if self.count == 0 { b'[' } else { b',' });
            let text = String::from_utf8_lossy(&event.data);
            match serde_json::from_str::<IgnoredAny>(&text) {
                Ok(_) => items.extend_from_slice(text.as_bytes()),
                Err(_) => serde_json::to_writer(&mut *items, &text).expect("text is always JSON"),
            }
            if items.len() as u64 > self.max_items {
                return Err(too_large(self.max_items));
            }
        }
        (self.count, self.latest) = (self.count + 1, at);
        Ok(())
    }
}
