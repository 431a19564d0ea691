//! `serve queue`: a target whose capacity is known, so that a measurement of it can be checked.

mod admission;
mod slots;

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use clap::{builder::ArgPredicate, value_parser};
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use loadline_core::units::{Rate, parse_duration, parse_positive_duration};

use crate::{Listen, ServeError, listen::Listener};
use admission::{Admission, Decision};
use slots::Slots;

/// How much longer a sick server takes to answer.
const SICK_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, clap::Args)]
pub struct QueueArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// How many requests are served at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub slots: u32,
    /// How long each request holds a slot; 0 answers at once, and is the default with --rate-limit
    #[arg(long, value_name = "D", default_value = "10ms", value_parser = parse_duration)]
    #[arg(default_value_if("rate_limit", ArgPredicate::IsPresent, "0"))]
    pub service_time: Duration,
    /// What a slot does for the service time
    #[arg(long, value_enum, default_value_t = Work::Sleep)]
    pub work: Work,
    /// Refuse at once, with 503, when this many requests are waiting for a slot
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(..=1_000_000))]
    pub queue_limit: u32,
    /// Refuse at once, with 429, what arrives faster than this
    #[arg(long, value_name = "RATE")]
    pub rate_limit: Option<Rate>,
    /// How many requests --rate-limit lets through together [default: 50 ms of the rate, at least 2]
    #[arg(long, value_name = "N", requires = "rate_limit", value_parser = value_parser!(u32).range(1..))]
    pub burst: Option<u32>,
    /// After an overload, answer slowly and with 503 until this long after it ended
    #[arg(long, value_name = "D", value_parser = parse_positive_duration)]
    pub sick_for: Option<Duration>,
    /// Keep this many bytes of resident memory for every request served
    #[arg(long, value_name = "BYTES", value_parser = parse_leak)]
    pub leak: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Work {
    /// Wait, using no CPU
    Sleep,
    /// Burn CPU time, on a thread for each slot
    Cpu,
}

impl QueueArgs {
    /// Slots ÷ service time, or the rate limit if that is lower. CPU-bound slots reach it only with a core each.
    pub fn capacity(&self) -> Rate {
        let slots = Rate::clamped(f64::from(self.slots) / self.service_time.as_secs_f64());
        self.rate_limit.map_or(slots, |limit| limit.min(slots))
    }
}

fn parse_leak(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|bytes| (1..=1 << 30).contains(bytes))
        .ok_or("give a number of bytes from 1 to 1073741824, such as 4096")
}

pub(crate) fn start(args: &QueueArgs, listener: Listener) -> Result<BoxFuture<'static, ()>, ServeError> {
    let state = State { admission: Admission::new(args, Instant::now()), slots: Slots::new(args)?, leaked: Vec::new() };
    let queue =
        Arc::new(Queue { state: Mutex::new(state), leak: args.leak, requests: 0.into(), connections: 0.into() });
    Ok(listener.serve(move || {
        let connection = Arc::new(Connection { queue: queue.clone(), requests: 0.into() });
        service_fn(move |request| connection.clone().answer(request))
    }))
}

struct Queue {
    state: Mutex<State>,
    leak: Option<usize>,
    requests: AtomicU64,
    /// Only those that carried a counted request, so that reading `/stats` changes nothing.
    connections: AtomicU64,
}

struct State {
    admission: Admission,
    slots: Slots,
    leaked: Vec<Vec<u8>>,
}

struct Connection {
    queue: Arc<Queue>,
    requests: AtomicU64,
}

impl Connection {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let queue = &self.queue;
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/healthz") => return Ok(reply(StatusCode::OK, r#"{"status":"ok"}"#)),
            (&Method::GET, "/stats") => return Ok(reply(StatusCode::OK, queue.stats())),
            _ => {}
        }
        queue.requests.fetch_add(1, Relaxed);
        if self.requests.fetch_add(1, Relaxed) == 0 {
            queue.connections.fetch_add(1, Relaxed);
        }
        // An unread body would cost the client its connection.
        let mut body = request.into_body();
        while let Some(Ok(_)) = body.frame().await {}
        let (status, text) = queue.serve().await;
        Ok(reply(status, text))
    }
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stats(&self) -> String {
        let (requests, connections) = (self.requests.load(Relaxed), self.connections.load(Relaxed));
        serde_json::json!({"requests": requests, "connections": connections}).to_string()
    }

    async fn serve(&self) -> (StatusCode, &'static str) {
        let (turn, sick) = {
            let mut state = self.state();
            let now = Instant::now();
            let present = state.slots.present(now);
            let sick = match state.admission.decide(now, present) {
                Decision::TooFast => return (StatusCode::TOO_MANY_REQUESTS, r#"{"error":"rate limit exceeded"}"#),
                Decision::Full => return (StatusCode::SERVICE_UNAVAILABLE, r#"{"error":"queue full"}"#),
                Decision::Admit { sick } => sick,
            };
            // Not zeros, which the kernel would not have to keep resident.
            state.leaked.extend(self.leak.map(|bytes| vec![1; bytes]));
            (state.slots.join(now), sick)
        };
        turn.finished().await;
        if sick {
            tokio::time::sleep(SICK_DELAY).await;
            return (StatusCode::SERVICE_UNAVAILABLE, r#"{"error":"recovering from an overload"}"#);
        }
        (StatusCode::OK, r#"{"ok":true}"#)
    }
}

fn reply(status: StatusCode, json: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(json.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, clap::Parser)]
    struct Flags {
        #[command(flatten)]
        args: QueueArgs,
    }

    fn parse(flags: &str) -> Result<QueueArgs, clap::Error> {
        <Flags as clap::Parser>::try_parse_from(["queue"].into_iter().chain(flags.split(' '))).map(|flags| flags.args)
    }

    pub fn args(flags: &str) -> QueueArgs {
        parse(flags).unwrap()
    }

    #[test]
    fn capacity_is_the_lower_of_the_slots_and_the_rate_limit() {
        for (flags, capacity) in [
            ("--slots 4 --service-time 1s", 4.0),
            ("--slots 10 --service-time 500us", 20_000.0),
            ("--rate-limit 5000", 5000.0),
            ("--rate-limit 5000 --slots 2 --service-time 4ms", 500.0),
        ] {
            assert_eq!(args(flags).capacity().get(), capacity, "{flags}");
        }
    }

    #[test]
    fn bad_values_are_refused_with_a_remedy() {
        for (flags, remedy) in [
            ("--slots 0", "1..=1000000"),
            ("--service-time 10", "with a unit"),
            ("--burst 5", "--rate-limit"),
            ("--leak lots", "such as 4096"),
            ("--listen 8080", "such as 127.0.0.1:8080"),
        ] {
            let message = parse(flags).unwrap_err().to_string();
            assert!(message.contains(remedy), "{message}");
        }
    }
}
