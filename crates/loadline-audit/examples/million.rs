//! Sends a million signed callbacks through the receiver, judges them, and prints what each step cost.
//!
//!     cargo run --release -p loadline-audit --example million [COUNT]

use std::{
    error::Error,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::{Duration, Instant},
};

use loadline_audit::{Clock, Hook, Receiver, Verifier};
use loadline_history::{Case, Execution, History, Scripted, State, Status, Trigger, TriggerOutcome, judge};
use loadline_plan::sender::{Inputs, SenderFile, Timings};
use ring::hmac;

const CONNECTIONS: usize = 64;

fn id(kind: u32, number: usize) -> String {
    format!("{kind:08x}-0000-4000-8000-{number:012x}")
}

fn request(key: &hmac::Key, address: SocketAddr, number: usize) -> String {
    let (job, execution, attempt, at) = (id(0, 0), id(1, number), id(2, number), "2027-01-02T06:47:50Z");
    let body = format!(
        r#"{{"job_id":"{job}","job_name":"demo","execution_id":"{execution}","scheduled_at":"{at}","fired_at":"{at}"}}"#
    );
    let signature = hex::encode(hmac::sign(key, body.as_bytes()));
    format!(
        "POST /hook/token HTTP/1.1\r\nHost: {address}\r\nUser-Agent: Go-http-client/1.1\r\nContent-Length: {}\r\n\
         Content-Type: application/json\r\nX-Cronlite-Event-Id: {attempt}\r\nX-Cronlite-Execution-Id: {execution}\r\n\
         X-Cronlite-Signature: {signature}\r\nAccept-Encoding: gzip\r\n\r\n{body}",
        body.len()
    )
}

fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = std::env::args().nth(1).map_or(Ok(1_000_000), |count| count.parse())?;
    let timings = &Timings { timeout: Duration::from_secs(45), ..Timings::default() };
    let inputs = Inputs { base_urls: &[], api_key: Some("key"), secrets: Vec::new(), timings, environment: &|_| None };
    let sender = SenderFile::load("cronlite")?.compile(&inputs)?;
    let verifier = sender.callback.scheme.as_ref().map(|scheme| Verifier::new(scheme, &sender.secrets)).transpose()?;
    let (clock, script) = (Clock::start(), vec![Scripted::ACCEPT]);
    let receiver = Receiver::start(([127, 0, 0, 1], 0).into(), sender.callback, clock)?;
    receiver.open(Some("token"), Arc::new(Hook { case: 0, script: script.clone(), verifier }));

    let key = hmac::Key::new(hmac::HMAC_SHA256, sender.secrets[0].as_bytes());
    let mut streams =
        (0..CONNECTIONS).map(|_| TcpStream::connect(receiver.address())).collect::<Result<Vec<_>, _>>()?;
    let mut history = History { cases: vec![Case { script, ..Case::default() }], ..History::default() };
    for first in (0..count).step_by(CONNECTIONS) {
        let (numbers, started_at) = (first..count.min(first + CONNECTIONS), clock.now());
        for (number, stream) in numbers.clone().zip(&mut streams) {
            stream.write_all(request(&key, receiver.address(), number).as_bytes())?;
        }
        for (number, stream) in numbers.zip(&mut streams) {
            let mut reply = [0; 256];
            let length = stream.read(&mut reply)?;
            assert!(reply[..length].starts_with(b"HTTP/1.1 204") && reply[..length].ends_with(b"\r\n\r\n"));
            let (outcome, state, seen_at) = (TriggerOutcome::Accepted, State::Delivered, clock.now());
            history.executions.push(Execution {
                correlation_id: Some(id(3, number).into()),
                id: Some(id(1, number).into()),
                trigger: Some(Trigger { started_at, ended_at: seen_at, outcome, status_code: Some(201), error: None }),
                status: Some(Status { state, text: "delivered".into(), seen_at, pending_at: None, polled: false }),
                ..Execution::default()
            });
        }
    }
    let received = receiver.finish();
    println!("receiver: {:.0} callbacks per CPU-second", count as f64 / received.cpu.as_secs_f64());

    (history.callbacks, history.watched_until) = (received.callbacks, received.until);
    let began = Instant::now();
    let judgement = judge(&history, &sender.promises);
    let (took, counts) = (began.elapsed(), judgement.summaries[0].counts);
    assert_eq!((counts.delivered, counts.bad_signatures, judgement.findings.len()), (count as u64, 0, 0));
    println!("checker: {count} executions judged in {:.2} s, with no finding", took.as_secs_f64());
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!(
        "peak memory: {}",
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim()
    );
    Ok(())
}
